package exchange

import (
	"context"
	"runtime/debug"

	"github.com/agentstream/agentstream/stream"
)

// announce has OnTurn called if the message at a cursor starts a turn. It has a loop of its
// own, since the message can be queued for longer than the browser stays.
func (x *Exchange) announce(message stream.Cursor) {
	if x.endpoint.opts.OnTurn == nil {
		return
	}
	ctx, cancel := x.background(x.life.Aborted)
	x.life.Start(func() {
		defer cancel()
		defer func() {
			if p := recover(); p != nil {
				x.endpoint.log(ctx, "OnTurn panicked", "session", x.session.ID(), "panic", p, "stack", string(debug.Stack()))
			}
		}()
		if first, err := x.claimTurnOf(ctx, message); err != nil {
			x.report(ctx, "OnTurn could not be called", err)
		} else if first {
			x.endpoint.opts.OnTurn(ctx, x.session, message)
		}
	})
}

// claimTurnOf reports whether a message starts a turn that nobody else has claimed. Messages that
// are queued together start the same one, as do a message and its repeat.
func (x *Exchange) claimTurnOf(ctx context.Context, message stream.Cursor) (bool, error) {
	for event, err := range x.session.Events(ctx, x.endpoint.options(stream.After(message), stream.TimeLimit(0))...) {
		if err != nil {
			return false, err
		}
		if event.StartsTurn() {
			return x.records().claimTurn(ctx, event.ID)
		}
	}
	return false, nil
}
