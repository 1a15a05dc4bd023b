package exchange

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"iter"
	"net/http"
	"time"

	"github.com/agentstream/agentstream/internal/serving"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// An Exchange is one request to an [Endpoint]. A format reads its Body, and refuses it if it is malformed.
// Then it calls Resolve, which may create a session, and only then any method that uses the session.
type Exchange struct {
	endpoint *Endpoint
	w        http.ResponseWriter
	r        *http.Request
	format   relay.Format
	began    time.Time
	life     *serving.Life

	body     []byte
	session  *stream.Session // nil if the caller has none yet
	due      []Answer        // what Due has returned
	streamed bool
}

// Body reads the body. It may be as long as a message, and if attached is set, its attachments in base64.
func (x *Exchange) Body(attached bool) (_ []byte, err error) {
	o := &x.endpoint.opts
	limit, tooLong := o.MaxBody, Refuse(http.StatusRequestEntityTooLarge, "The body is over %d bytes.", o.MaxBody)
	if attached && o.MaxAttachments > 0 {
		limit += int64(base64.StdEncoding.EncodedLen(int(o.MaxAttachments)))
		tooLong = Refuse(http.StatusRequestEntityTooLarge, "The body is too long: it may have %d bytes, and %d of attachments.", o.MaxBody, o.MaxAttachments)
	}
	if x.r.ContentLength > limit {
		return nil, tooLong
	}
	if x.body, err = io.ReadAll(http.MaxBytesReader(x.w, x.r.Body, limit)); err == nil {
		return x.body, nil
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLong
	}
	return nil, BadRequest("The body could not be read.")
}

// CheckSize refuses a message that takes too many bytes, apart from its attachments.
func (x *Exchange) CheckSize(size int) error {
	if limit := x.endpoint.opts.MaxBody; int64(size) > limit {
		return Refuse(http.StatusRequestEntityTooLarge, "The message is over %d bytes.", limit)
	}
	return nil
}

// Request returns the request, with its body ready to be read again.
func (x *Exchange) Request() *http.Request {
	if x.body != nil {
		x.r.Body = io.NopCloser(bytes.NewReader(x.body))
	}
	return x.r
}

// Resolve returns the caller's session. That is nil if they have none yet, unless the request needs one.
func (x *Exchange) Resolve(needed bool) (_ *stream.Session, err error) {
	x.r = x.r.WithContext(context.WithValue(x.r.Context(), serving.NeedsKey{}, needed))
	if x.session, err = x.endpoint.resolve(x.Request()); err == nil && x.session == nil && needed {
		err = errors.New("relay: resolve returned no session for a request that needs one")
	}
	if errors.Is(err, stream.ErrUnknownOutcome) { // of creating the session, and not of the input
		err = errors.Join(upstreamDown, errors.New(err.Error()))
	}
	return x.session, err
}

// Stream answers with a source's events, as [relay.Stream] does.
func (x *Exchange) Stream(source relay.Source) error {
	timing := x.endpoint.opts.Timing
	if timing.Segment > 0 {
		// The host's clock has been running since the request came in.
		timing.Segment = max(timing.Segment-time.Since(x.began), timing.Segment/4)
	}
	x.streamed = true
	return relay.Stream(x.w, x.r, x.format, source, timing)
}

// Narrator returns one that keeps back what the endpoint's options do.
func (x *Exchange) Narrator() Narrator {
	return Narrator{CustomInput: x.endpoint.opts.ToolResults, tools: x.endpoint.opts.Tools}
}

// Events is the session's [stream.Session.Events] after a cursor, and sees to it that the endpoint's
// tools are answered. With no session yet it yields nothing, unless a cursor shows that there was one.
func (x *Exchange) Events(ctx context.Context, after stream.Cursor, opts ...stream.Option) iter.Seq2[stream.Event, error] {
	return func(yield func(stream.Event, error) bool) {
		if x.session == nil {
			if after != "" {
				yield(stream.Event{}, stream.ErrDeleted)
			}
			return
		}
		w := x.newWatch()
		if after != "" && after.StopReason() == "" { // a call may be waiting from before it
			w.suspect()
		}
		for event, err := range x.session.Events(ctx, x.loopOptions(opts, stream.After(after))...) {
			if w.see(&event, err); !yield(event, err) {
				return
			}
		}
	}
}

// ThreadEvents is [stream.Thread.Events], for a thread of the caller's session that the client has named.
func (x *Exchange) ThreadEvents(ctx context.Context, id string, after stream.Cursor, opts ...stream.Option) iter.Seq2[stream.Event, error] {
	return func(yield func(stream.Event, error) bool) {
		if x.session == nil {
			yield(stream.Event{}, noThread)
			return
		}
		for event, err := range x.session.Thread(id).Events(ctx, x.loopOptions(opts, stream.After(after))...) {
			if errors.Is(err, stream.ErrDeleted) {
				err = noThread
			}
			if !yield(event, err) {
				return
			}
		}
	}
}

func (x *Exchange) loopOptions(given []stream.Option, own ...stream.Option) []stream.Option {
	return append(x.endpoint.options(append(own, stream.TimeLimit(x.endpoint.opts.TimeLimit))...), given...)
}

// background returns a context with the request's values, which ends with until.
func (x *Exchange) background(until context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(x.r.Context()))
	stop := context.AfterFunc(until, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// report logs why background work has ended, unless that is in the order of things.
func (x *Exchange) report(ctx context.Context, what string, err error) {
	for _, usual := range []error{stream.ErrClosed, stream.ErrDeleted, stream.ErrCursor, stream.ErrNotProcessed} {
		if errors.Is(err, usual) {
			return
		}
	}
	if !interruptedBy(ctx, err) {
		x.endpoint.log(ctx, what, "session", x.session.ID(), "cause", err)
	}
}
