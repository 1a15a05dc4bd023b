package ndjson

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"time"

	"github.com/agentstream/agentstream/stream"
)

var errSegmentOver = errors.New("ndjson: the segment is over")

// Relay writes the whole response to r: the lines of source's events, each flushed
// promptly, heartbeats in the silences, and one closing line.
//
// Relay owns the context that it gives to source. It cancels it when the client
// leaves or stops reading, when the segment is over, and when the server shuts down;
// the last two end the response with segment_end. None of that interrupts the
// agent.
//
// For a POST with no [Options.Cursor], the source is taken to begin by sending, as
// [stream.Session.Turn] does. Cancelling then waits for its first event, for up to 30
// seconds, so that the send is never half done and there is a cursor to resume from.
//
// A failure before the first line gets a real HTTP status, and a later one an error
// line. Either way Relay has answered, and returns the error for your log. It
// returns nil after done or segment_end, and when the client has left.
func Relay(w http.ResponseWriter, r *http.Request, source func(context.Context) iter.Seq2[stream.Event, error], opts *Options) error {
	o := withDefaults(opts)
	if !canFlush(w) {
		errNoFlush.respond(w)
		return errNoFlush
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	out := newSender(w, o, cancel)
	defer func() { _ = out.stop() }() // even if source panics

	if server, ok := r.Context().Value(http.ServerContextKey).(*http.Server); ok {
		defer context.AfterFunc(shutdownOf(server), func() { cancel(errSegmentOver) })()
		if limit := server.WriteTimeout * 3 / 4; limit > 0 && !out.deadlines && (o.Segment <= 0 || o.Segment > limit) {
			o.Segment = limit
		}
	}
	if o.Segment > 0 {
		defer time.AfterFunc(o.Segment, func() { cancel(errSegmentOver) }).Stop()
	}

	if r.Method == http.MethodPost && o.Cursor == "" {
		source = finishSend(source)
	}
	enc := NewEncoder(out, &o)
	err := encodeAll(enc, source(ctx))
	// A source may end quietly when it is cancelled, and that must not look like done.
	switch cutShort := ctx.Err() != nil && (err == nil || interruption(ctx, err)); {
	case cutShort:
		_ = enc.end(Line{Type: TypeSegmentEnd}) // the sender keeps its error
		err = nil
	case err != nil && enc.last.Type == "" && out.abandon():
		failureOf(err).respond(w)
		return err
	default:
		_ = enc.Close(err)
	}
	if writeErr := out.stop(); writeErr != nil {
		if err = writeErr; r.Context().Err() != nil && !isTimeout(err) {
			return nil
		}
	}
	return err
}

// interruption reports whether err only says that ctx has ended.
func interruption(ctx context.Context, err error) bool {
	return !errors.Is(err, stream.ErrUnknownOutcome) &&
		(errors.Is(err, ctx.Err()) || errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx)))
}

func encodeAll(enc *Encoder, events iter.Seq2[stream.Event, error]) error {
	for event, err := range events {
		if err == nil {
			err = enc.Encode(event)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type source = func(context.Context) iter.Seq2[stream.Event, error]
