package stream

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/share"
	"github.com/agentstream/agentstream/internal/turn"
)

// Turn opens the stream, sends input, and yields the input as accepted and then
// its turn, up to the first closing idle after the input was taken up. It never
// yields an earlier turn. An input sent in mid-turn joins that turn from there on.
//
// Nothing is sent until the result is ranged over, and nothing is sent twice:
// ranging again goes on after the last event yielded. If the POST's reply is lost,
// Turn carries on if the input shows up on the stream within 20 seconds, and
// otherwise ends with [ErrUnknownOutcome]. If the session stops without taking the
// input up, it ends with [ErrNotProcessed]. An interrupt of an idle session ends
// with no idle.
//
// Leaving the loop does not interrupt the agent.
func (s *Session) Turn(ctx context.Context, input Input, opts ...Option) iter.Seq2[Event, error] {
	t := &turnCall{session: s, opts: applyOptions(opts), input: input}
	return func(yield func(Event, error) bool) { report(yield, t.run(ctx, yield)) }
}

// A turnCall is what the ranges over one call of Turn have in common.
type turnCall struct {
	session *Session
	opts    options
	input   Input

	ranging sync.Mutex
	reader  *turn.Reader // set once the input has been accepted
	unknown error        // set if the input may have been sent, with no event to show for it
	over    bool
}

func (t *turnCall) run(ctx context.Context, yield func(Event, error) bool) error {
	if !t.ranging.TryLock() {
		return errors.New("stream: a Turn is being ranged over twice at once")
	}
	defer t.ranging.Unlock()
	if t.opts.after != "" {
		return errors.New("stream: After is an option of Events, not of Turn")
	}
	if t.over || t.unknown != nil {
		return t.unknown
	}
	l := &loop{session: t.session, opts: t.opts, reader: t.reader, yield: yield}
	err := l.run(ctx, func() error {
		if t.reader != nil {
			return l.resume()
		}
		events, err := l.send(t.input)
		if err != nil {
			return err
		}
		t.reader = l.reader
		return l.read(events)
	})
	if t.over = err == nil; errors.Is(err, ErrUnknownOutcome) {
		t.unknown = err
	}
	return err
}

// send opens the stream, sends the input, and gives the loop a reader for its turn.
// It returns the events that the log gave meanwhile.
func (l *loop) send(input Input) (events []backfill.Event, err error) {
	if err := input.check(); err != nil {
		return nil, err
	}
	if err := l.openNow(); err != nil {
		return nil, err
	}
	sentAt, live := time.Now(), l.state.Live
	accepted, err := l.session.send(l.ctx, input)
	if errors.Is(err, ErrUnknownOutcome) {
		if accepted, events = l.watchForEcho(input); accepted != nil {
			err = nil
		}
	}
	if err != nil {
		return nil, err
	}
	start, _ := turn.Open("", l.session.id)
	l.reader = l.session.newReader(start, l.opts)
	l.reader.Sent(accepted, sentAt, live)
	return events, nil
}

// openNow waits until the log is open, and passes over all that it has so far.
func (l *loop) openNow() (err error) {
	for l.log == nil || l.state.Opened.IsZero() && !l.state.Over {
		if l.log == nil || errors.Is(err, share.ErrReopen) {
			l.open(turn.Start{Start: backfill.Start{Now: true}})
		} else if err != nil {
			return err
		}
		_, l.state, err = l.log.Next(l.ctx, time.Time{})
		if l.state.Status.Terminated {
			return fmt.Errorf("%w: it is terminated", ErrNotProcessed)
		}
	}
	return nil
}
