package chat

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/agentstream/agentstream/internal/exchange"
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
		if err := out.checkUnsent(ctx, req.Prompt); err != nil {
			return err
		}
		if len(req.Answers) > 0 {
			due, err := out.x.Due(req.Answers, cursorOf(req.Bookmark), false)
			if err == nil {
				_, err = out.send(due)
			}
			if err != nil {
				return err
			}
			if len(due) > 0 || req.Bookmark != "" {
				out.flags |= stale // the message's turn leaves out what the answers led to
			}
		}
		return out.follow(ctx, out.x.Turn(message, req.Prompt.ID, stream.OnAction(out.act), stream.OnHealth(out.health))(ctx))
	}
}

// checkUnsent looks at the session's last message. One that the list has yet to show is known by its id.
func (out *response) checkUnsent(ctx context.Context, prompt *Prompt) error {
	if prompt.IfSent == nil {
		return nil
	}
	const turns = 4 // not each has a message
	rounds, err := out.roundsSoFar(ctx, turns)
	for _, round := range slices.Backward(rounds) {
		if !round.Prompted {
			continue
		}
		if strings.TrimSpace(round.Text.String()) == strings.TrimSpace(prompt.text()) {
			return prompt.IfSent
		}
		break
	}
	return err
}

var errAnswered = relay.Failure{Status: http.StatusConflict, Code: "rejected", Message: "The call no longer waits for an answer. Reload the conversation."}

// answer sends those of a request's answers that are due, and goes on with the client's reply.
func (out *response) answer(req Request) play {
	return func(ctx context.Context) error {
		out.seed(req)
		due, err := out.x.Due(req.Answers, out.cursor, !req.Belated)
		if err == nil && out.cursor == "" {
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

// seed puts the run at the place of a client that has made a request.
func (out *response) seed(req Request) {
	out.openAt(req.Bookmark)
	for _, open := range req.Open {
		c := call{Call: open, stage: told}
		if open.Waits == Approval {
			c.stage = asked
		}
		out.addCall(c)
	}
	// One that is not due has been answered before, which another replica's list may not show yet.
	for _, a := range req.Answers {
		switch c := out.findCall(a.CallID); {
		case c == nil:
		case a.Result:
			c.Waits, c.answer = Output, answeredHere
		case c.Waits != Output:
			c.Waits, c.stage, c.answer = Approval, asked, answeredHere
		}
	}
}

// send returns the cursor of the first answer that no other request has sent.
func (out *response) send(due []exchange.Answer) (first stream.Cursor, _ error) {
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
