package chat

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"sync"

	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// This file has the runs that begin by sending, and what all runs do once they are under way.

// A play writes a run, and returns why it could not.
type play = func(context.Context) error

func (out *response) stream(play play) error {
	return out.x.Stream(func(ctx context.Context) iter.Seq2[stream.Event, error] {
		return func(yield func(stream.Event, error) bool) {
			if err := cmp.Or(play(ctx), out.flush()); err != nil {
				yield(stream.Event{}, err)
			}
		}
	})
}

// prompt sends a message, after any answers that came with it.
func (out *response) prompt(req Request, message stream.Input) play {
	return func(ctx context.Context) error {
		if len(req.Answers) > 0 {
			due, err := out.seed(req, false)
			if err == nil {
				_, err = out.send(due)
			}
			if err != nil {
				return err
			}
		}
		return out.follow(ctx, out.x.Turn(message, req.Prompt.ID, stream.OnAction(out.act), stream.OnHealth(out.health))(ctx))
	}
}

var errAnswered = relay.Failure{Status: http.StatusConflict, Code: "rejected", Message: "The call no longer waits for an answer. Reload the conversation."}

// answer sends those of a request's answers that are due, and goes on with the client's reply.
func (out *response) answer(req Request) play {
	return func(ctx context.Context) error {
		due, err := out.seed(req, true)
		if out.cursor = req.Cursor; err == nil && out.cursor == "" {
			out.cursor, err = out.send(due)
			due = nil
		}
		switch {
		case err != nil:
			return err
		case out.cursor == "" && out.historian != nil:
			return errAnswered
		case out.cursor == "":
			out.place = place{}
			return out.rejoin(ctx)
		}

		// The answers go once the stream is open, or what follows them would have no preview. Until they
		// have gone there is no frame, so that a client which is cut posts them again.
		loop, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		start := sync.OnceValue(func() error {
			_, err := out.send(due)
			if err != nil {
				fail(err)
				return err
			}
			out.flags |= spoke
			out.begin("")
			return out.flush()
		})
		events := out.x.Events(loop, out.cursor,
			stream.OnAction(func(waiting []stream.ToolCall) bool { return start() == nil && out.act(waiting) }),
			stream.OnHealth(func(trouble error) { _ = start(); out.health(trouble) }))
		return out.follow(ctx, func(yield func(stream.Event, error) bool) {
			for event, err := range events {
				if err == nil || loop.Err() != nil && ctx.Err() == nil {
					err = cmp.Or(start(), err)
				}
				if !yield(event, err) {
					return
				}
			}
			if err := start(); err != nil {
				yield(stream.Event{}, err)
			}
		})
	}
}

// seed gives the run the calls that the client holds, and returns the answers that are due.
func (out *response) seed(req Request, patient bool) ([]relay.Answer, error) {
	due, err := out.x.Due(req.Answers, req.Cursor, patient)
	for _, open := range req.Open {
		c := call{Call: open, stage: told}
		if open.Waits == Approval {
			c.stage = asked
		}
		out.addCall(c)
	}
	for _, a := range req.Answers {
		c := out.findCall(a.CallID)
		switch isDue := slices.Contains(due, a); {
		case c == nil:
		case a.Result && isDue:
			c.Waits, c.answer = Output, answeredHere
		case a.Result: // the client has an output, and nothing more will come of it
			id := c.ID
			out.calls = slices.DeleteFunc(out.calls, func(c call) bool { return c.ID == id })
		case isDue:
			c.Waits, c.stage, c.answer = Approval, asked, answeredHere
		}
	}
	return due, err
}

// send returns the cursor of the first answer that no other request has sent.
func (out *response) send(due []relay.Answer) (first stream.Cursor, _ error) {
	for _, a := range due {
		cursor, err := out.x.Answer(fmt.Sprint("answer ", a.CallID, " ", a.Result), a)
		if err != nil {
			return "", err
		}
		first = cmp.Or(first, cursor)
	}
	return first, nil
}

// resume goes on from the client's place.
func (out *response) resume(ctx context.Context) error {
	out.place = *out.from
	out.flags &^= finished // TanStack AI asks again after a reset, even at the end, until it hears of an end
	if out.cursor == "" && !out.over() && !out.is(rejoining) {
		return stream.ErrCursor
	}
	out.pending = append(out.pending, heartbeat...) // at once, so that the client can tell a dead socket from a quiet agent
	out.settle()
	switch err := out.flush(); {
	case err != nil:
		return err
	case out.is(rejoining):
		return out.rejoin(ctx)
	case out.over():
		return out.conclude(ctx)
	}
	return out.follow(ctx, out.x.Events(ctx, out.cursor, stream.OnAction(out.act), stream.OnHealth(out.health)))
}

// follow tells a loop's events, and concludes.
func (out *response) follow(ctx context.Context, events iter.Seq2[stream.Event, error]) error {
	for event, err := range events {
		if err == nil {
			err = out.Encode(event)
		}
		if err != nil {
			return err
		}
		if out.over() {
			break
		}
	}
	return out.conclude(ctx)
}

// conclude ends a run whose loop has ended.
func (out *response) conclude(ctx context.Context) error {
	if !out.acting {
		out.rest()
	}
	if out.endTexts(true); out.is(stale) && out.historian == nil {
		if err := out.correct(ctx); err != nil {
			return err
		}
	}
	var waiting []Call
	if out.acting {
		waiting = out.ask()
	}
	out.finish(waiting)
	return nil
}
