package stream

import (
	"time"

	"github.com/agentstream/agentstream/backfill"
)

// subscribe makes the session's hub the loop's feed.
func (l *loop) subscribe() error {
	sub, err := l.client.shared.join(l)
	if err != nil {
		return err
	}
	covered := false
	if l.outbox != nil {
		if err := sub.seekEnd(l.ctx); err != nil {
			sub.close()
			return err
		}
		l.contact = true
	} else {
		var first backfill.Key
		if l.gated() {
			first = l.progress.first
		}
		covered = sub.seek(l.seen.Mark().Floor, first)
	}
	l.feed = sub
	l.attached(covered)
	return nil
}

// spliceFromMemory closes a gap with the hub's buffer in place of the list. If
// the buffer turns out not to reach the loop's position, the list takes over.
func (l *loop) spliceFromMemory() error {
	l.gap.at = time.Time{}
	if l.resume != nil || l.gated() {
		if err := l.drain(); err != nil {
			return err
		}
		if l.feed.state() == feedBusy && !l.holdFull() {
			return nil
		}
		var t trimmer
		events := l.trim(&t, l.held)
		reached := t.passed || !l.gated()
		if reached && l.resume != nil {
			if err := l.rejoin(events, waitIfUnmatched); err != nil {
				return err
			}
		}
		if !reached || l.resume != nil {
			l.gap.fromMemory, l.gap.at = false, time.Now()
			return nil
		}
		l.held = events
		// A new hub does not know that it follows a drop, so its viewer reports.
		defer func(before int) { l.reportRecovered(l.recovered - before) }(l.recovered)
	}
	l.gap.proven = true
	return l.closeGap()
}

// misjudgedByHub reports whether e is stamped before the viewer's turn, may be part
// of it, and was sorted by a hub that went by the start of another turn.
func (l *loop) misjudgedByHub(e *Event) bool {
	p, hubStart := &l.progress, e.after.progress.start
	if e.stamp >= p.start || e.stamp == 0 || hubStart == 0 || hubStart == p.start {
		return false
	}
	listedByHub := e.origin == fromList || e.origin == fromBefore && e.stamp <= hubStart
	return listedByHub && p.is(fromIdle) && mayOpenTurn(e) && l.gated() && !l.known(e)
}
