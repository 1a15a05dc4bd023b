package relay

import (
	"context"
	"errors"
	"io"
	"iter"
	"net/http"
	"time"

	"github.com/agentstream/agentstream/internal/serving"
	"github.com/agentstream/agentstream/stream"
)

// ErrSegmentOver ends a response that the client should ask to go on with.
var ErrSegmentOver = errors.New("relay: the segment is over")

// A Source yields a response's events, until its context ends.
type Source = func(context.Context) iter.Seq2[stream.Event, error]

// A Format spells one response. Its methods are called from one goroutine, as is its [Source].
type Format interface {
	// Begin sets the content type, and returns what to write in a silence. The rest goes to
	// body, whole lines or frames at a time. The first write makes the status 200.
	Begin(header http.Header, body io.Writer) (heartbeat []byte)
	// Encode writes what the client should have of an event.
	Encode(stream.Event) error
	// End writes the ending: of the source if err is nil, of a segment if it is
	// [ErrSegmentOver], and otherwise of a [Failure].
	End(err error) error
	// Refuse makes a failure the whole response. Nothing has been written.
	Refuse(http.ResponseWriter, Failure)
}

// Timing says how a response spends time. Zero or less is each field's default.
type Timing struct {
	// Heartbeat is the longest that a response stays silent. The default is 5 seconds.
	Heartbeat time.Duration

	// Segment ends a response after this long, for hosts that cut long ones. The default is not
	// to, unless the server has a WriteTimeout that the ResponseWriter gives no way to lift.
	Segment time.Duration

	// WriteTimeout drops a client that takes longer than this over 64 KiB. It
	// replaces the server's WriteTimeout. The default is 30 seconds.
	WriteTimeout time.Duration
}

// Stream writes the whole response to r: source's events, each flushed promptly, heartbeats
// in the silences, and an ending.
//
// It owns the context that it gives to source. It cancels it when the client leaves or stops
// reading, when the segment is over, and when the server shuts down; the last two end the
// response as a segment. None of that interrupts the agent.
//
// A failure before the first event or write is refused, and a later one is the ending. Either way
// Stream has answered, and returns the error for your log. It returns nil after any other ending,
// and when the client has left. A source may end its own segment, with [ErrSegmentOver].
func Stream(w http.ResponseWriter, r *http.Request, format Format, source Source, timing Timing) error {
	if !canFlush(w) {
		refuse(w, format, errNoFlush)
		return errNoFlush
	}
	if r.Method == http.MethodPost {
		w.Header().Set("Agentstream-Method", r.Method) // a redirect can turn a POST into a GET
	}
	timing.Heartbeat, timing.WriteTimeout = serving.OrElse(timing.Heartbeat, 5*time.Second), serving.OrElse(timing.WriteTimeout, 30*time.Second)
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	out := newSender(w, format, timing, cancel)
	defer func() { _ = out.stop() }() // even if source panics

	endSegment := func() { cancel(ErrSegmentOver) }
	if server := serving.ServerOf(r); server != nil {
		defer context.AfterFunc(serving.LifeOf(server).Closing, endSegment)()
		if limit := server.WriteTimeout * 3 / 4; limit > 0 && !out.deadlines {
			timing.Segment = min(serving.OrElse(timing.Segment, limit), limit)
		}
	}
	if timing.Segment > 0 {
		defer time.AfterFunc(timing.Segment, endSegment).Stop()
	}

	some, err := encodeAll(format, source(ctx))
	// A source may end quietly when it is cancelled, and that must not look like its end.
	switch cutShort := ctx.Err() != nil && (err == nil || serving.Interruption(ctx, err)); {
	case cutShort, errors.Is(err, ErrSegmentOver) && !errors.Is(err, stream.ErrUnknownOutcome):
		_, err = format.End(ErrSegmentOver), nil // the sender keeps its error
	case err == nil:
		_ = format.End(nil)
	case !some && out.abandon():
		refuse(w, format, err)
		return err
	default:
		_ = format.End(FailureOf(err))
	}
	if writeErr := out.stop(); writeErr != nil {
		if err = writeErr; r.Context().Err() != nil && !isTimeout(err) {
			return nil
		}
	}
	return err
}

func refuse(w http.ResponseWriter, format Format, err error) {
	serving.SetHeaders(w)
	format.Refuse(w, FailureOf(err))
}

// encodeAll also reports whether there was an event.
func encodeAll(format Format, events iter.Seq2[stream.Event, error]) (some bool, _ error) {
	for event, err := range events {
		if err == nil {
			err = format.Encode(event)
		}
		if err != nil {
			return some, err
		}
		some = true
	}
	return some, nil
}
