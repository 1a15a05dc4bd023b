package stream

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"
)

// Turn opens the stream, sends input, and yields the input as accepted and then
// its turn, up to the first closing idle after the input was processed. It never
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
	t := &turn{session: s, opts: applyOptions(opts), input: input}
	return func(yield func(Event, error) bool) {
		if err := t.run(ctx, yield); err != nil {
			yield(Event{}, err)
		}
	}
}

// A turn is what the ranges over one call of Turn have in common.
type turn struct {
	session *Session
	opts    options
	input   Input

	ranging sync.Mutex
	last    position // after the last event yielded
	unknown error    // set if the input may have been sent, with no event to show for it
	over    bool
}

func (t *turn) run(ctx context.Context, yield func(Event, error) bool) error {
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
	sent := t.last.session != 0
	if sent && !t.last.progress.is(inTurn) && !t.opts.follow {
		return nil
	}
	from, left := t.last, false
	from.session = sessionSeed(t.session.id)
	l := newLoop(t.session, t.opts, from, func(e Event, _ error) bool {
		t.last = e.after
		left = !yield(e, nil)
		return !left
	})
	if !sent {
		if err := t.input.check(); err != nil {
			return err
		}
		l.outbox = &t.input
		l.progress.flags = inTurn | awaiting
	}
	err := l.run(ctx)
	if t.over = err == nil && !left; errors.Is(err, ErrUnknownOutcome) {
		t.unknown = err
	}
	return err
}

// sendInput sends the turn's input, if that is still to do, and yields it as accepted.
func (l *loop) sendInput() error {
	if l.outbox == nil {
		return nil
	}
	input := *l.outbox
	l.outbox, l.continuous = nil, true
	l.progress.start = time.Now().UnixMicro()
	accepted, err := l.session.Send(l.ctx, input)
	if errors.Is(err, ErrUnknownOutcome) {
		if accepted = l.watchForEcho(input); accepted != nil {
			err = nil
		}
	}
	if err != nil {
		return final{err}
	}

	anchor := &accepted[anchorOf(len(accepted), func(i int) kind { return accepted[i].kind })]
	l.progress.first = anchor.identity()
	if anchor.ID == "" {
		l.progress.flags |= anonymous
	}
	if anchor.kind == kindInterrupt {
		l.progress.flags |= interrupting
	}
	for i := range accepted {
		l.queue.claim(&accepted[i])
		if err := l.emit(&accepted[i]); err != nil {
			return err
		}
	}
	l.heardNow()
	if l.progress.is(interrupting) {
		l.ask.start(interruptGrace)
	}
	return l.receive(l.takeHeld())
}

// anchorOf picks the input whose turn is followed: the last one that makes the agent work.
func anchorOf(n int, kindOf func(int) kind) int {
	for i := n - 1; i >= 0; i-- {
		if k := kindOf(i); k != kindInterrupt && k != kindSystem {
			return i
		}
	}
	return n - 1
}
