package stream

import (
	"encoding/json"
	"fmt"
	"time"
)

// An idle session that has not taken up a waiting input in this time is not going
// to. After a halt has flushed inputs, the shorter listLag applies.
const inputPatience = time.Minute

// watch is the state that decides when a loop with nothing to deliver is over.
type watch struct {
	restLive     bool      // the newest status came on the present feed
	contradicted int       // how often GET session has denied that the session rests
	restAt       time.Time // when to consider resting again
	sentFrom     time.Time // the Client's inputs from before this are in the log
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
	status, err := l.session.status(l.ctx)
	switch {
	case err != nil:
		return err
	case status == "terminated":
		return l.finish(nil)
	case status != "idle":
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

// inputWaits reports whether a prompt is known to be on its way to a turn.
func (l *loop) inputWaits() bool {
	halted := l.progress.phase.halted()
	if _, prompt := l.queue.waiting(); prompt && !halted {
		return true
	}
	for _, in := range l.client.sent.since(l.session.id, l.sentFrom) {
		switch shown := in.at.Add(listLag); {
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
	for _, in := range l.client.sent.since(l.session.id, l.sentFrom) {
		if in.kind == kindPrompt && in.stamp == 0 && !in.unsure {
			return true
		}
	}
	return false
}

// stuck reports whether the loop waits for something that may never come.
func (l *loop) stuck() bool {
	p := &l.progress
	return p.is(awaiting) || p.phase == phaseTaken ||
		!l.opts.follow && (p.phase.resting() || p.phase == phasePaused && p.runs == 0)
}

// checkStatus asks for the session's status, and ends a loop that would otherwise
// wait for ever. lagOver says that the list has had time to show all there is.
func (l *loop) checkStatus(lagOver bool) error {
	status, err := l.session.status(l.ctx)
	switch {
	case err != nil:
		return err
	case status == "terminated":
		return l.finish(nil)
	case status != "idle", !l.stuck(), l.outbox != nil:
		return nil
	}
	patience := inputPatience
	if l.sawHalt {
		patience = listLag
	}
	overdue := time.Since(l.lastEvent) >= patience
	if l.progress.is(inTurn) && l.progress.phase != phasePaused {
		return l.judgeInput(lagOver, overdue)
	}
	if lagOver && overdue && !l.opts.follow && len(l.client.sent.since(l.session.id, time.Now().Add(-patience))) == 0 {
		return errEnd
	}
	return nil
}

// judgeInput decides what has become of a turn's input that has led to no work, in an idle session.
func (l *loop) judgeInput(lagOver, overdue bool) error {
	if !l.progress.is(awaiting) {
		if _, err := l.lookBack(lagOver); err != nil {
			return err
		}
	}
	switch {
	case l.progress.is(interrupting):
		if l.tail.resting() && (l.continuous || lagOver) || l.tail == phaseBlocked && lagOver {
			return l.endInterrupt()
		}
	case l.tail.halted() && lagOver:
		return fmt.Errorf("%w: it is idle with %s", ErrNotProcessed, stopReasons[l.tail])
	case l.tail.resting() && lagOver && overdue:
		return fmt.Errorf("%w: it stayed idle for %v", ErrNotProcessed, inputPatience)
	}
	return nil
}

// pollWithoutStream makes what progress it can while the stream is out of use.
func (l *loop) pollWithoutStream(list bool) error {
	l.heardEnd = false
	if l.outbox != nil || !list && !l.stuck() {
		return l.checkStatus(false)
	}
	got, err := l.readLog(l.lastEvent.Add(listLag))
	if err != nil {
		return err
	}
	return l.checkStatus(got.began.Sub(l.lastEvent) >= listLag)
}

// readLog is catchUp for a loop that may have yet to find where its turn begins.
func (l *loop) readLog(deadline time.Time) (listing, error) {
	if l.progress.is(awaiting) {
		began := time.Now()
		if err := l.seek(!began.Before(deadline)); err != nil || l.progress.is(awaiting) {
			return listing{began: began}, err
		}
	}
	return l.catchUp(deadline)
}

// finish delivers the rest of a terminated session, and then the given event. An
// archive adds nothing to the log, so with nil one is made up.
func (l *loop) finish(last *Event) error {
	if l.outbox != nil {
		return fmt.Errorf("%w: it is terminated", ErrNotProcessed)
	}
	deadline := time.Now().Add(listLag)
	for pause := firstRelist; ; pause *= 8 {
		got, err := l.readLog(deadline)
		if err != nil {
			return err
		}
		if !got.began.Before(deadline) || l.restsInLog() {
			break
		}
		if l.hub != nil {
			l.hub.announce(feedUnproven)
		}
		if err := sleep(l.ctx, min(pause, time.Until(deadline))); err != nil {
			return err
		}
	}
	if last == nil {
		const typ = "session.status_terminated"
		last = &Event{Type: typ, Raw: json.RawMessage(`{"type":"` + typ + `"}`), kind: kindTerminated}
	}
	l.progress.flags &^= awaiting
	l.track(last)
	if err := l.emit(last); err != nil {
		return err
	}
	return errEnd
}

// restsInLog reports whether, for a loop that ends at rest, the log as read is complete.
func (l *loop) restsInLog() bool {
	return !l.opts.follow && !l.progress.is(inTurn) && l.progress.phase.resting() && l.heard <= l.newest() && !l.inputWaits()
}
