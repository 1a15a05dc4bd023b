package stream

import (
	"slices"

	"github.com/agentstream/agentstream/backfill"
)

// onMismatch says what to do with an overlap that a cursor does not match.
type onMismatch bool

const (
	waitIfUnmatched   onMismatch = false
	replayIfUnmatched onMismatch = true
)

// appendOverlap collects the events that a cursor can bear on.
func (l *loop) appendOverlap(overlap, events []Event) []Event {
	for i := range events {
		if e := &events[i]; e.stamp == 0 || e.stamp >= l.resume.mark.Floor {
			overlap = append(overlap, *e)
		}
	}
	return overlap
}

// passesCursor reports whether events go beyond the cursor, so that everything
// it has seen must be listed by now.
func (l *loop) passesCursor(events []Event) bool {
	return slices.ContainsFunc(events, func(e Event) bool { return e.stamp > l.resume.mark.Newest && !e.kind.input() })
}

// rejoinAtEnd deals with a list that ended before it passed the cursor, and so may lag.
func (l *loop) rejoinAtEnd(overlap []Event, lagOver bool) error {
	candidates, _ := l.candidates(overlap)
	aboutToEnd := l.progress.phase.resting() && len(candidates) >= int(l.resume.mark.Count)
	if err := l.rejoin(overlap, onMismatch(lagOver || aboutToEnd)); err != nil {
		return err
	}
	if l.resume == nil {
		return l.deliverAll(overlap)
	}
	for i := range overlap {
		if overlap[i].queued() {
			l.queue.note(&overlap[i])
		}
		l.heard = max(l.heard, overlap[i].stamp)
	}
	return nil
}

// candidates returns the events that the cursor may count as delivered: those of
// its turn, and those that are listed before the turn but may have been streamed in it.
func (l *loop) candidates(events []Event) (within, before []*Event) {
	mark := l.resume.mark
	for i := range events {
		switch e := &events[i]; {
		case e.stamp == 0, e.stamp < mark.Floor, e.stamp > mark.Newest, e.kind.input() && l.queue.yielded(e):
		case l.excludes(e):
			before = append(before, e)
		default:
			within = append(within, e)
		}
	}
	return within, before
}

// rejoin rebuilds the window from the events around the cursor, and clears
// l.resume if it could.
func (l *loop) rejoin(events []Event, mismatch onMismatch) error {
	const maxStrays = 64
	within, before := l.candidates(events)
	keys := make([]backfill.Key, len(within))
	for i, e := range within {
		keys[i] = e.key
	}
	undelivered, ok := l.resume.mark.Match(keys)
	for _, stray := range before[max(0, len(before)-maxStrays):] {
		if ok {
			break
		}
		without := l.resume.mark
		without.Count, without.Sum = without.Count-1, without.Sum^stray.key
		if undelivered, ok = without.Match(keys); ok {
			l.seen.Add(stray.key, stray.stamp)
		}
	}
	if !ok && mismatch == waitIfUnmatched {
		return nil
	}
	for i, e := range within {
		if _, skip := slices.BinarySearch(undelivered, i); !skip && !l.seen.Has(e.key) {
			l.seen.Add(e.key, e.stamp)
		}
	}
	from := *l.resume
	l.resume = nil
	if ok {
		return nil
	}
	return l.replay(within, from)
}

// replay yields an overlap of which an unknown part has been delivered. Until
// its last event the cursor stays where it was, so that leaving loses nothing.
func (l *loop) replay(events []*Event, from position) error {
	var status *Event
	for i, e := range events {
		if e.kind.status() {
			status = e
		}
		if i < len(events)-1 {
			out := *e
			out.after = from
			if err := l.hand(&out); err != nil {
				return err
			}
			continue
		}
		// The cursor knows better than an old idle whether work was to follow it.
		over := status != nil && l.progress.phase != phasePaused && l.progress.phase != phaseTaken && l.track(status)
		if err := l.emit(e); err != nil {
			return err
		}
		if over {
			l.endedAt = e.stamp
		}
	}
	return nil
}
