package stream

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

// An idle session that has not taken up a waiting input in this time is not going
// to. After a halt has flushed inputs, the shorter listLag applies.
const inputPatience = time.Minute

// haltPatience is the time that a halted session gets to start a turn, and the list to show it.
const haltPatience = 2 * listLag

// stuck reports whether the loop waits for something that may never come.
func (l *loop) stuck() bool {
	p := &l.progress
	return p.is(awaiting) || p.phase == phaseTaken ||
		!l.opts.follow && (p.phase.resting() || p.phase == phasePaused && p.runs == 0)
}

// askIfIdle asks GET session. If the session has terminated, it finishes the loop.
func (l *loop) askIfIdle() (bool, error) {
	status, err := l.session.status(l.ctx)
	if err == nil && status == "terminated" {
		err = l.finish(nil)
	}
	return err == nil && status == "idle", err
}

// checkStatus asks for the session's status, and ends a loop that would otherwise
// wait for ever. lagOver says that the list has had time to show all there is.
func (l *loop) checkStatus(lagOver bool) error {
	if idle, err := l.askIfIdle(); !idle || !l.stuck() || l.outbox != nil {
		return err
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
	case l.tail.halted() && lagOver && time.Since(l.lastEvent) >= haltPatience:
		return l.giveUpInput("it is idle with " + stopReasons[l.tail])
	case l.tail.resting() && lagOver && overdue:
		return l.giveUpInput("it stayed idle")
	}
	return nil
}

// giveUpInput searches the whole log first: in insertion order, an input is listed
// further back than its stamp.
func (l *loop) giveUpInput(why string) error {
	if l.progress.is(awaiting) {
		l.reach = 0
		if err := l.seek(true); err != nil {
			return err
		}
		if !l.progress.is(awaiting) {
			return errDeadStream
		}
	}
	return fmt.Errorf("%w: %s", ErrNotProcessed, why)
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

// diagnose looks past a stream that will not open or stay open, which is how
// some servers treat a terminated session. It returns the error to act on.
func (l *loop) diagnose(connected bool, err error) error {
	status := statusOf(err)
	opening := !connected || l.sharing() && isA[feedError](err)
	refused := opening && !retryable(err) && status >= 400 && status != http.StatusUnauthorized && status != http.StatusForbidden
	failing := retryable(err) && l.contact && status != http.StatusTooManyRequests && (l.retry.failures >= 2 || l.heardEnd)
	if !refused && !failing {
		return err
	}
	found := l.pollWithoutStream(failing && !connected)
	// A stream can refuse a terminated session before GET session admits to it.
	for pause := time.Second; found == nil && status == http.StatusBadRequest && pause < unreachableAfter; pause *= 3 {
		if found = sleep(l.ctx, pause); found == nil {
			found = l.checkStatus(false)
		}
	}
	if found == nil || failing && retryable(found) || refused && !retryable(found) && statusOf(found) != 0 {
		return err // the stream's own error says more
	}
	return found
}

// endInterrupt ends the turn of an interrupt that found the session idle.
func (l *loop) endInterrupt() error {
	if !l.opts.follow {
		return errEnd
	}
	wasAwaiting := l.progress.is(awaiting)
	if wasAwaiting {
		l.begin([]Event{{stamp: max(l.tailStamp, 1)}}, false)
	}
	l.progress.flags &^= inTurn | interrupting
	l.progress.phase = l.tail
	if wasAwaiting && l.feed != nil {
		l.openGap(listLag)
	}
	return nil
}
