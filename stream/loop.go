package stream

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// errEnd unwinds a loop that saw the real end, or whose consumer left.
var errEnd = errors.New("stream: end of loop")

// A connection proves healthy by lasting, or by lasting briefly and delivering.
const healthyAfter, healthyIfUsefulAfter = 10 * time.Second, time.Second

// A feed is a loop's source of live events: a connection, or a place in a hub.
type feed interface {
	// poll returns what has arrived, valid until the next call, and does not block.
	// It returns an error only when no event is left.
	poll() ([]Event, error)
	// changed is ready when poll or state may have something new.
	changed() <-chan struct{}
	state() feedState
	close()
}

// A feedState says how far a feed that has been drained speaks for the session.
type feedState uint8

const (
	feedBusy     feedState = iota // it is known to be behind
	feedUnproven                  // it may lack what the list does not show yet
	feedLive                      // it is up to date
	feedResting                   // GET session said idle, and nothing has come since
)

// A loop is one range over a session's events. Its parts are in the files named
// below; this one connects and reconnects.
type loop struct {
	session *Session
	client  *Client
	opts    options
	yield   func(Event, error) bool
	hub     *hub // set if this loop feeds a hub rather than a caller
	ctx     context.Context
	timer   *time.Timer

	delivery // deliver.go, resume.go and trim.go: what is new
	splicing // splice.go and catchup.go: joining the list to the stream
	watch    // rest.go, status.go and silence.go: whether it is over
	seeking  // anchor.go and lookback.go: where a turn begins

	outbox  *Input // an input that is still to be sent
	feed    feed
	retry   retrier
	began   time.Time
	contact bool // the API has answered this loop
	dropped bool // a stream has been lost
	useful  bool // the feed has delivered something new
}

func newLoop(s *Session, o options, from position, yield func(Event, error) bool) *loop {
	l := &loop{session: s, client: s.client, opts: o, yield: yield, began: time.Now()}
	l.seed, l.progress = from.session, from.progress
	l.queue.restore(from.queued)
	l.seen.Raise(from.mark.Floor)
	if from.mark.Count > 0 {
		l.resume = &from
	}
	l.heardNow()
	return l
}

// run delivers events to the end, and returns nil only if it is the real one.
func (l *loop) run(ctx context.Context) error {
	if err := l.session.check(); err != nil || l.progress.phase == phaseTerminated {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if l.client.lifetime.Err() != nil {
		return ErrClosed
	}
	defer context.AfterFunc(l.client.lifetime, func() { cancel(ErrClosed) })()
	if l.opts.timeLimit > 0 {
		defer time.AfterFunc(l.opts.timeLimit, func() { cancel(ErrTimeLimit) }).Stop()
	}
	l.ctx, l.timer = ctx, time.NewTimer(time.Hour)
	defer l.timer.Stop()

	err := l.reconnect()
	if errors.Is(err, errEnd) {
		return nil
	}
	if cause := interrupted(ctx); cause != nil && !errors.Is(err, cause) {
		if errors.Is(err, ErrUnknownOutcome) {
			return fmt.Errorf("%w: %w", ErrUnknownOutcome, cause)
		}
		return cause
	}
	return err
}

// reconnect makes attempts until one ends with something other than a passing failure.
func (l *loop) reconnect() error {
	for {
		connected, err := l.attempt()
		if errors.Is(err, errOverrun) {
			continue
		}
		if errors.Is(err, errEnd) || l.ctx.Err() != nil {
			return err
		}
		if l.hub != nil && l.progress.is(awaiting) {
			return l.handBack(connected, err)
		}
		if err = l.diagnose(connected, err); !retryable(err) {
			return err
		}
		delay := l.retry.delay(err)
		if !l.contact && (misconfigured(err) || l.retry.failures >= 3 && time.Since(l.began)+delay > unreachableAfter) {
			return final{fmt.Errorf("%w: %w", ErrUnreachable, err)}
		}
		if !l.sharing() {
			l.reportFailure(connected, err, delay)
		}
		l.dropped = l.dropped || connected
		if err := sleep(l.ctx, delay); err != nil {
			return err
		}
	}
}

// attempt connects once, and delivers events for as long as the connection lasts.
func (l *loop) attempt() (connected bool, err error) {
	if err := l.connect(); err != nil {
		l.contact = l.contact || statusOf(err) != 0
		return false, err
	}
	defer l.disconnect(time.Now())
	if err := l.sendInput(); err != nil {
		return true, err
	}
	for {
		arrived, broken := l.pull()
		if broken != nil && !isA[feedError](broken) {
			return true, broken
		}
		l.announce()
		if err := l.review(); err != nil {
			return true, err
		}
		l.announce()
		if broken != nil {
			return true, broken
		}
		if !arrived {
			if err := l.wait(l.nextReview()); err != nil {
				return true, err
			}
		}
	}
}

func (l *loop) connect() error {
	if l.sharing() {
		return l.subscribe()
	}
	if l.dropped {
		if err := l.client.pacer.reconnect(l.ctx); err != nil {
			return err
		}
	}
	conn, err := l.session.open(l.ctx, l.opts.previews)
	if err != nil {
		return err
	}
	l.feed, l.contact = conn, true
	if l.hub != nil {
		l.hub.markOpen()
	}
	l.attached(false)
	return nil
}

// attached starts on a new feed, which may be known to cover the loop's window.
func (l *loop) attached(covered bool) {
	l.behind = true
	switch {
	case l.outbox != nil, l.hub != nil && l.progress.is(awaiting):
	case l.progress.is(awaiting):
		l.ask.start(0)
	default:
		if l.hub == nil && !l.client.streamsStamped.Load() && l.promptUnseen() {
			l.queue.suspect() // so that cursors carry the doubt
		}
		l.openGap(listLag)
		l.gap.reconnected, l.gap.fromMemory = l.dropped, covered
		if l.progress.is(interrupting) {
			l.ask.start(interruptGrace)
		}
	}
}

func (l *loop) disconnect(since time.Time) {
	l.feed.close()
	if age := time.Since(since); age >= healthyAfter || l.useful && age >= healthyIfUsefulAfter {
		l.retry = retrier{}
	}
	l.feed, l.useful, l.restLive, l.continuous, l.previewing = nil, false, false, false, nil
	l.gap, l.ask = gap{}, probe{}
	l.takeHeld()
	l.announce()
}

// A feedError is the end of a feed, as opposed to the end of the loop.
type feedError struct{ error }

func (f feedError) Unwrap() error { return f.error }

// pull takes one batch from the feed, unless the hold is full.
func (l *loop) pull() (arrived bool, err error) {
	if l.holdFull() {
		return false, nil
	}
	events, err := l.feed.poll()
	if err != nil {
		return false, feedError{err}
	}
	if len(events) == 0 {
		return false, nil
	}
	err = l.receive(events)
	l.contact = true
	l.heardNow()
	return true, err
}

// review makes whichever reads are due, and ends the loop if the session is over.
func (l *loop) review() error {
	for _, step := range [...]func(*loop) error{(*loop).splice, (*loop).askAfterInput, (*loop).considerRest, (*loop).checkSilence} {
		if l.endedAt != 0 && !l.gap.open() {
			break
		}
		if err := step(l); err != nil {
			return err
		}
	}
	if l.endedAt != 0 && !l.gap.open() && l.feed.state() != feedBusy {
		return errEnd
	}
	return nil
}

// nextReview returns when review next has something to do, if no event comes first.
func (l *loop) nextReview() (at time.Time) {
	if l.endedAt != 0 {
		return l.gap.at
	}
	for _, t := range [...]time.Time{l.gap.at, l.ask.at, l.restAt, l.silenceAt()} {
		if !t.IsZero() && (at.IsZero() || t.Before(at)) {
			at = t
		}
	}
	return at
}

// wait blocks until the feed changes, or until a time if it is not zero.
func (l *loop) wait(until time.Time) error {
	var changed <-chan struct{}
	if !l.holdFull() {
		changed = l.feed.changed()
	}
	var due <-chan time.Time
	if !until.IsZero() {
		l.timer.Reset(time.Until(until))
		due = l.timer.C
	}
	select {
	case <-changed:
	case <-due:
	case <-l.ctx.Done():
	}
	return interrupted(l.ctx)
}

func (l *loop) reportFailure(connected bool, err error, delay time.Duration) {
	n := Notice{Kind: Retrying, SessionID: l.session.id, Err: err, Delay: delay}
	if connected {
		n.Kind = Dropped
	}
	l.client.notify(l.ctx, n)
}
