package stream

import (
	"context"
	"errors"
	"iter"
	"sync"

	"github.com/agentstream/agentstream/internal/turn"
)

// Turn opens the stream, sends input, and yields the input as accepted and then
// its turn, up to the first closing idle after the input was taken up. It never
// yields an earlier turn. An input sent in mid-turn joins that turn from there on.
//
// Nothing is sent until the result is ranged over, and nothing is sent twice:
// ranging again goes on after the last event yielded. An error before the first
// event is [ErrNotSent] or [ErrUnknownOutcome]: if the POST's reply is lost, Turn
// carries on only if the input shows up on the stream within 20 seconds, or with
// [Once]. If the session stops without taking the input up, it ends with
// [ErrNotProcessed]. An interrupt of an idle session ends with no idle.
//
// Leaving the loop does not interrupt the agent.
func (s *Session) Turn(ctx context.Context, input Input, opts ...Option) iter.Seq2[Event, error] {
	t := &turnCall{opts: applyOptions(opts), input: input}
	return func(yield func(Event, error) bool) {
		report(yield, t.run(ctx, &loop{session: s, opts: t.opts, yield: yield}))
	}
}

// A turnCall is what the ranges over one call of Turn have in common.
type turnCall struct {
	opts  options
	input Input

	ranging sync.Mutex
	reader  *turn.Reader // set once the input has been accepted
	unknown error        // set if the input may have been sent, with no event to show for it
	over    bool
}

func (t *turnCall) run(ctx context.Context, l *loop) error {
	if !t.ranging.TryLock() {
		return errors.New("stream: a Turn is being ranged over twice at once")
	}
	defer t.ranging.Unlock()
	if t.opts.resumes() {
		return notSent(errors.New("stream: After, Before, FromNow and LastTurns are for reading, and cannot go with an input"))
	}
	if t.over || t.unknown != nil {
		return t.unknown
	}
	err := l.run(ctx, func() error {
		if l.reader = t.reader; t.reader != nil {
			return l.resume()
		}
		events, err := l.send(t.input)
		if err != nil {
			return err
		}
		t.reader = l.reader
		return l.read(events)
	})
	if t.over = err == nil && !l.action; t.reader != nil {
		return err
	}
	if errors.Is(err, ErrUnknownOutcome) && t.opts.once == nil {
		t.unknown = err
	}
	return notSent(err)
}
