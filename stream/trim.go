package stream

import (
	"strings"

	"github.com/agentstream/agentstream/backfill"
)

// gated reports whether the window reaches back to before the loop's turn.
func (l *loop) gated() bool {
	return !l.progress.is(awaiting) && l.progress.start != 0 && l.progress.start >= l.seen.Mark().Floor
}

// excludes reports whether e comes before the loop's turn.
func (l *loop) excludes(e *Event) bool {
	p := &l.progress
	if e.stamp > p.start || e.stamp == 0 || !l.gated() {
		return false
	}
	// A hub's listings have not been through this loop's trim.
	return e.origin == fromBefore || e.origin == fromList && e.stamp < p.start && (!p.is(fromIdle) || !mayOpenTurn(e))
}

// skip passes over an event from before the turn. A hub's viewers may want it, though.
func (l *loop) skip(e *Event) error {
	if l.skipped == nil {
		l.skipped = map[backfill.Key]bool{}
	}
	l.skipped[e.key] = true
	if e.kind.input() {
		l.settle(e)
	}
	if l.hub != nil {
		return l.emit(e)
	}
	return nil
}

// A trimmer is the state of one pass over a window that reaches back to before the turn.
type trimmer struct {
	passed bool    // the turn's first event has come
	early  []Event // since the last status: the turn's own, stamped early, if no other status follows
}

// trim returns events with those from before the turn marked fromBefore.
func (l *loop) trim(t *trimmer, events []Event) []Event {
	if !l.gated() {
		return events
	}
	p := &l.progress
	out := make([]Event, 0, len(events))
	for _, e := range events {
		switch {
		case e.key == p.first && e.stamp != 0:
			out, t.early, t.passed = append(out, t.early...), nil, true
		case e.stamp == 0, e.stamp > p.start:
		case t.passed && (e.stamp == p.start || e.origin == fromStream || p.is(fromIdle)):
		case p.is(fromIdle) && mayOpenTurn(&e):
			t.early = append(t.early, e)
			continue
		default:
			if e.kind.status() {
				for _, earlier := range t.early {
					earlier.origin = fromBefore
					out = append(out, earlier)
				}
				t.early = nil
			}
			e.origin = fromBefore
		}
		out = append(out, e)
	}
	return out
}

// mayOpenTurn reports whether an idle session could not have emitted e, nor a turn that was ending.
func mayOpenTurn(e *Event) bool {
	return e.kind == kindThreadRunning || !e.kind.input() && !strings.HasPrefix(e.Type, "session.")
}
