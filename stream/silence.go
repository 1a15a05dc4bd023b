package stream

import (
	"errors"
	"time"
)

// Healthy turns go 31 s between events, so silence is a reason to check, not to reconnect.
const firstSilence, maxSilence = 20 * time.Second, 2 * time.Minute

var errDeadStream = transient{errors.New("stream: the stream went silent while the log moved on")}

func (l *loop) heardNow() {
	l.lastEvent, l.quietFor = time.Now(), firstSilence
	l.quietAt = l.lastEvent.Add(firstSilence)
}

// silenceAt returns when the next silence check is due, if one is. A hub checks for its viewers.
func (l *loop) silenceAt() time.Time {
	if l.gap.open() || l.sharing() && !l.stuck() {
		return time.Time{}
	}
	return l.quietAt
}

// checkSilence finds out whether a quiet stream has missed anything.
func (l *loop) checkSilence() error {
	if at := l.silenceAt(); at.IsZero() || time.Now().Before(at) {
		return nil
	}
	if wait := l.client.pacer.check(!l.progress.phase.closed()); wait > 0 {
		l.quietAt = time.Now().Add(wait)
		return nil
	}
	if l.hub != nil && l.progress.is(awaiting) {
		return errUnanchored
	}
	l.quietFor = min(2*l.quietFor, maxSilence)
	l.quietAt = time.Now().Add(l.quietFor)

	err := l.probeSilence()
	if retryable(err) && !errors.Is(err, errDeadStream) && l.ctx.Err() == nil {
		// The stream may be healthy, so a list that is down is no reason to leave it.
		l.quietAt = time.Now().Add(firstSilence)
		l.reportFailure(false, err, firstSilence)
		return nil
	}
	return err
}

func (l *loop) probeSilence() error {
	wasAwaiting := l.progress.is(awaiting)
	l.checkingSilence = true
	got, err := l.readLog(time.Now())
	l.checkingSilence = false
	missed := got.recovered > 0 || wasAwaiting && !l.progress.is(awaiting)
	if missed && (err == nil || retryable(err)) {
		return errDeadStream
	}
	if err != nil {
		return err
	}
	if !got.began.Before(l.auditAt) {
		l.auditAt = time.Time{}
	}
	return l.checkStatus(true)
}
