package stream

import (
	"time"
)

// watch is the state that decides when a loop with nothing to deliver is over.
type watch struct {
	restLive     bool      // the newest status came on the present feed
	contradicted int       // how often GET session has denied that the session rests
	restAt       time.Time // when to consider resting again
	sawHalt      bool

	lastEvent       time.Time
	quietFor        time.Duration // the wait before the next silence check
	quietAt         time.Time
	checkingSilence bool
}

// considerRest ends Events if the session rests.
func (l *loop) considerRest() error {
	due := !time.Now().Before(l.restAt)
	if due {
		l.restAt = time.Time{}
	}
	if l.opts.follow || l.progress.is(inTurn) || !l.progress.phase.resting() {
		return nil
	}
	state := l.state()
	if state == feedBusy || state == feedUnproven && l.contradicted > 0 || l.inputWaits() {
		return nil
	}
	if state == feedResting || state == feedLive && l.restLive {
		return errEnd
	}
	if !due {
		return nil
	}
	// An idle found only in the list may be an old one.
	if idle, err := l.askIfIdle(); err != nil {
		return err
	} else if !idle {
		l.restAt = time.Now().Add(min(time.Second<<min(l.contradicted, 10), maxSilence))
		l.contradicted++
		return nil
	}
	if arrived, err := l.pull(); arrived {
		l.restAt = time.Now()
		return err
	}
	if viewer, ok := l.feed.(*subscription); ok {
		viewer.confirmRest()
	}
	return errEnd
}

// state says how far what the loop has delivered speaks for the session.
func (l *loop) state() feedState {
	switch {
	case l.feed == nil:
		return feedBusy
	case !l.gap.open():
		return l.feed.state()
	case l.gap.lists == 0, len(l.held) > 0, l.heard > l.newest():
		return feedBusy
	}
	return min(l.feed.state(), feedUnproven)
}

// newest returns the newest stamp that has been delivered, by this loop or before its cursor.
func (l *loop) newest() int64 {
	if l.resume != nil {
		return l.resume.mark.Newest
	}
	return l.seen.Mark().Newest
}

// recentSends returns the Client's inputs to the session, less those that were
// in the log well before the loop began.
func (l *loop) recentSends() []sentInput {
	return l.client.sent.since(l.session.id, l.began.Add(-3*listLag))
}

// inputWaits reports whether a prompt is known to be on its way to a turn.
func (l *loop) inputWaits() bool {
	halted := l.progress.phase.halted()
	if _, prompt := l.queue.waiting(); prompt && !halted {
		return true
	}
	grace := listLag
	if halted {
		grace = haltPatience
	}
	for _, in := range l.recentSends() {
		switch shown := in.at.Add(grace); {
		case in.kind != kindPrompt, in.stamp != 0 && in.stamp <= l.newest(), l.seen.Has(in.key):
		case in.stamp != 0, !in.unsure && !halted:
			return true
		case time.Now().Before(shown): // it may yet turn out to have started a turn
			l.restAt = shown
			return true
		case l.state() < feedLive && l.feed != nil && l.began.Before(shown):
			return true
		}
	}
	return false
}

// promptUnseen reports whether the Client has sent a prompt that no loop has seen processed.
func (l *loop) promptUnseen() bool {
	for _, in := range l.recentSends() {
		if in.kind == kindPrompt && in.stamp == 0 && !in.unsure {
			return true
		}
	}
	return false
}
