package exchange

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/pace"
	"github.com/agentstream/agentstream/internal/serving"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// Turn returns a source that sends a message and follows its turn. A message with an id is sent once: a
// repeat follows the first one's turn. One that is still waiting to be sent when [Exchange.Stop] is called is
// not, and nor is its repeat. One that the API refuses because calls wait for [relay.Options.Tools] waits for those.
func (x *Exchange) Turn(message stream.Input, id string, opts ...stream.Option) relay.Source {
	return relay.Sending(func(ctx context.Context) iter.Seq2[stream.Event, error] {
		return func(yield func(stream.Event, error) bool) {
			ctx, out := newOutgoing(ctx, x.records(), id)
			defer out.close()
			all := x.loopOptions(opts, stream.BeforeSend(out.check))
			if id != "" {
				all = append(all, stream.Once("relay:"+id))
			}
			first := true
			for event, err := range x.persist(ctx, x.session.Turn(ctx, message, all...)) {
				if first {
					first, err = false, x.afterSend(&event, out, err)
				}
				if !yield(event, err) {
					return
				}
			}
		}
	})
}

// persist ranges over a message's turn again if the API has refused the message, and the cause may have gone.
func (x *Exchange) persist(ctx context.Context, turn iter.Seq2[stream.Event, error]) iter.Seq2[stream.Event, error] {
	const maxRefusals = 3
	return func(yield func(stream.Event, error) bool) {
		for refusals, again := 1, true; again; refusals++ {
			again = false
			for event, err := range turn {
				if errors.Is(err, stream.ErrNotSent) && relay.FailureOf(err) == rejected && refusals < maxRefusals {
					if err = x.unblock(ctx, err); err == nil {
						again = true
						break
					}
				}
				if !yield(event, err) {
					return
				}
			}
		}
	}
}

// unblock returns nil once the endpoint's tools have answered the calls that kept the API from
// taking a message. If it was refused for another reason, it returns what to say of that.
func (x *Exchange) unblock(ctx context.Context, refusal error) error {
	began := time.Now()
	if len(x.due) > 0 { // the session may have yet to take up this request's own answers
		_ = pace.Sleep(ctx, time.Second)
	}
	for blocked := len(x.due) > 0; time.Since(began) < x.endpoint.opts.ToolTimeout; blocked = true {
		asked := time.Now()
		waiting, err := x.session.Pending(ctx, "")
		if slices.ContainsFunc(waiting, x.isServers) {
			x.wakeTools("")
		}
		switch {
		case err != nil, len(waiting) == 0 && !blocked:
			return cmp.Or(ctx.Err(), refusal)
		case len(waiting) == 0:
			return nil
		case slices.ContainsFunc(waiting, func(c stream.ToolCall) bool { return !c.Custom || !x.isServers(c) }):
			return callWaits
		}
		if err := pace.Sleep(ctx, time.Until(backfill.Again(began, asked))); err != nil {
			return err
		}
	}
	return callWaits
}

// afterSend takes the first value of a message's loop, and starts the work that follows from it.
func (x *Exchange) afterSend(message *stream.Event, out *outgoing, err error) error {
	switch stopped, overtaken := out.settle(); {
	case err == nil:
		x.wakeTools(message.Cursor())
		x.announce(message.Cursor())
		if overtaken { // the interrupt may have landed first, and found nothing to stop
			if _, err := x.send(stream.Interrupt()); err != nil {
				x.report(x.r.Context(), "a turn could not be stopped", err)
			}
		}
	case stopped && !errors.Is(err, stream.ErrUnknownOutcome):
		out.records.noteStopped(x.r.Context(), out.id)
		return stoppedFirst
	case relay.FailureOf(err) == rejected:
		x.wakeTools("") // the session may be waiting for a call that the list does not show yet
	}
	return err
}

// CheckRepeat refuses a message that was first sent a while ago, unless it would be known by its id.
// It would not if this process has started since, and the session's Client has no lasting Store.
func (x *Exchange) CheckRepeat(age time.Duration) error {
	if x.session == nil || x.session.Store() != nil || age <= time.Since(x.endpoint.born) {
		return nil
	}
	return unsafeRepeat
}

// Stop interrupts the session, and stops the messages that are on their way to it through any
// replica that shares the Store. With no session yet it does nothing. It acts once for an id that is not empty.
func (x *Exchange) Stop(id string) error {
	if x.session == nil {
		return nil
	}
	return x.records().once(x.r.Context(), id, func() error {
		x.records().noteStop(x.r.Context())
		_, err := x.send(stream.Interrupt())
		return err
	})
}

// send finishes what it has begun, even if the client leaves. It returns a cursor that follows the input's turn.
func (x *Exchange) send(input stream.Input) (stream.Cursor, error) {
	ctx, release := serving.Outlast(x.r.Context())
	defer release(true)
	accepted, err := x.session.Send(ctx, input)
	if len(accepted) == 0 {
		return "", err
	}
	return accepted[0].Cursor(), err
}
