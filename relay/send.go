package relay

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/pace"
	"github.com/agentstream/agentstream/stream"
)

// Turn returns a source that sends a message and follows its turn. A message with an id is sent once: a
// repeat follows the first one's turn. One that is still waiting to be sent when [Exchange.Stop] is called is not.
func (x *Exchange) Turn(message stream.Input, id string, opts ...stream.Option) Source {
	return Sending(func(ctx context.Context) iter.Seq2[stream.Event, error] {
		return func(yield func(stream.Event, error) bool) {
			ctx, out := newOutgoing(ctx, x.records())
			defer out.close()
			all := x.loopOptions(opts, stream.BeforeSend(out.check))
			if id != "" {
				all = append(all, stream.Once("relay:"+id))
			}
			first := true
			for event, err := range x.session.Turn(ctx, message, all...) {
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

// afterSend takes the first value of a message's loop, and starts the work that follows from it.
func (x *Exchange) afterSend(message *stream.Event, out *outgoing, err error) error {
	switch stopped, overtaken := out.settle(); {
	case err == nil:
		x.wakeTools(message.Cursor())
		x.announce(message.Cursor())
		if overtaken { // the interrupt may have landed first, and found nothing to stop
			if err := x.send(stream.Interrupt()); err != nil {
				x.report(x.r.Context(), "a turn could not be stopped", err)
			}
		}
	case stopped && !errors.Is(err, stream.ErrUnknownOutcome):
		return stoppedFirst
	case FailureOf(err) == rejected:
		x.wakeTools("") // the session may be waiting for them
	}
	return err
}

// MayRepeat reports whether a message that was first sent a while ago would be known by its id.
// It would not if this process has started since, and the session's Client has no lasting Store.
func (x *Exchange) MayRepeat(age time.Duration) bool {
	return x.session == nil || x.session.Store() != nil || age <= time.Since(x.endpoint.born)
}

// Stop interrupts the session, and stops the messages that are on their way to it through any
// replica that shares the Store. With no session yet it does nothing.
func (x *Exchange) Stop() error {
	if x.session == nil {
		return nil
	}
	x.records().noteStop(x.r.Context())
	return x.send(stream.Interrupt())
}

// Confirm allows or denies a call. The agent sees the reason for a denial.
func (x *Exchange) Confirm(callID string, allow bool, reason string) error {
	if allow {
		return x.answer(stream.Allow(callID))
	}
	return x.answer(stream.Deny(callID, reason))
}

// Result gives the client's result for a custom call. It refuses one for [Options.Tools], and
// all without [Options.ToolResults].
func (x *Exchange) Result(callID, text string, isError bool) error {
	if err := x.vetResult(callID); err != nil {
		return err
	}
	if isError {
		return x.answer(stream.CustomToolError(callID, text))
	}
	return x.answer(stream.CustomToolResult(callID, text))
}

// vetResult makes sure that a call is the client's to answer. Only the list can say, and it may lag.
func (x *Exchange) vetResult(callID string) error {
	o, ctx := &x.endpoint.opts, x.r.Context()
	notYours := BadRequest("This call is not the client's to answer.").With(http.StatusForbidden)
	if !o.ToolResults {
		return notYours
	}
	schedule := backfill.Schedule{Since: time.Now(), Cover: time.Now()}
	for len(o.Tools) > 0 && x.session != nil {
		began := time.Now()
		waiting, err := x.session.Pending(ctx, "")
		switch i := slices.IndexFunc(waiting, func(c stream.ToolCall) bool { return c.ID == callID }); {
		case err != nil:
			return err
		case i >= 0 && o.Tools[waiting[i].Name] != nil:
			return notYours
		case i >= 0:
			return nil
		case began.Sub(schedule.Cover) >= backfill.Lag:
			return rejected
		}
		if err := pace.Sleep(ctx, time.Until(schedule.Next(began, false))); err != nil {
			return err
		}
	}
	return nil
}

func (x *Exchange) answer(input stream.Input) error {
	if x.session == nil {
		return stream.ErrDeleted
	}
	err := x.send(input)
	if !errors.Is(err, stream.ErrNotSent) {
		x.wakeTools("")
	}
	return err
}

// send finishes what it has begun, even if the client leaves.
func (x *Exchange) send(input stream.Input) error {
	ctx, release := outlast(x.r.Context())
	defer release(true)
	_, err := x.session.Send(ctx, input)
	return err
}
