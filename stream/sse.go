package stream

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unsafe"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/follow"
	"github.com/agentstream/agentstream/internal/wire"
)

var errNotSSE = errors.New("stream: the server did not answer with an event stream")

// Open implements [follow.Source]. Whatever the server commits after it returns is on the stream.
func (s *source) Open(ctx context.Context) (follow.Stream, error) {
	if err := s.wait(ctx); err != nil {
		return follow.Stream{}, err
	}
	c := s.session.client
	ctx, cancel := context.WithCancelCause(ctx)
	resp, err := s.handshake(ctx, cancel)
	if err != nil {
		cancel(nil)
		err = c.readFailure(err)
		status := statusOf(err)
		noStream := status == http.StatusNotFound && s.session.thread != nil // its list may still be there
		if !isA[*follow.Temporary](err) && (status == http.StatusBadRequest || status == http.StatusGone || noStream) {
			err = &follow.Refusal{Err: err}
		}
		return follow.Stream{}, err
	}
	return follow.Stream{Date: dateOf(resp), Read: func(send func(follow.Chunk) error) error {
		defer cancel(nil)
		defer resp.Body.Close()
		defer context.AfterFunc(ctx, func() { _ = resp.Body.Close() })() // for transports that ignore the context
		return s.readStream(resp, send)
	}}, nil
}

func (s *source) handshake(ctx context.Context, cancel context.CancelCauseFunc) (*http.Response, error) {
	c, query := s.session.client, url.Values{}
	if s.previews {
		query["event_deltas[]"] = []string{"agent.message", "agent.thinking"}
	}
	path := "/events/stream"
	if s.session.thread != nil {
		path = "/stream"
	}
	req, err := c.newRequest(ctx, http.MethodGet, s.session.url(path, query), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "text/event-stream")
	req.Header.Set("Accept-Encoding", "identity") // compressors hold events back

	timeout := openTimeout
	if t := c.finite.Timeout; t > 0 {
		timeout = min(timeout, t)
	}
	defer time.AfterFunc(timeout, func() { cancel(errStalled) }).Stop()
	resp, err := c.do(c.streaming, req)
	if err != nil {
		return nil, err
	}
	if mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); mediaType != "text/event-stream" {
		_ = resp.Body.Close()
		return nil, fmt.Errorf("%w: its Content-Type is %q; check the base URL", errNotSSE, c.redact(mediaType))
	}
	c.answered.Store(true)
	return resp, nil
}

// readStream hands over a response's frames until it ends, and returns why it did.
func (s *source) readStream(resp *http.Response, send func(follow.Chunk) error) (err error) {
	c := s.session.client
	var body io.Reader = resp.Body
	switch encoding := strings.ToLower(resp.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		body, err = gzip.NewReader(body)
	default:
		return fmt.Errorf("stream: the stream has Content-Encoding %q, though none was asked for; a gateway must pass it on as it is", c.redact(encoding))
	}
	if err == nil {
		err = wire.Frames(body, func(frames []string) error { return send(s.decode(frames)) })
	}
	switch frame, isFrame := errors.AsType[wire.ErrorFrame](err); {
	case isFrame:
		err = c.apiError([]byte(frame))
	case errors.Is(err, io.EOF):
		err = errors.New("stream: the server closed the stream")
	case !errors.Is(err, ErrTooLarge):
		err = fmt.Errorf("stream: the stream broke: %w", err)
	}
	return streamFailure(err)
}

// decode parses frames when they are asked for, so that the next are cut meanwhile.
func (s *source) decode(frames []string) (chunk follow.Chunk) {
	for _, frame := range frames {
		chunk.Size += len(frame)
	}
	chunk.Events = func(yield func(*backfill.Event, error) bool) {
		var e backfill.Event
		var parser wire.Parser
		for _, frame := range frames {
			// go-sse makes a new string for each frame. Copying it would cost over a tenth of an event's time.
			err := parser.Event(unsafe.Slice(unsafe.StringData(frame), len(frame)), &e)
			if err == nil && e.Type == "error" {
				err = s.session.client.apiError(e.Raw)
			}
			if thread := s.session.thread; thread != nil {
				wire.InThread(&e, *thread)
			}
			if err != nil {
				yield(nil, streamFailure(err))
				return
			}
			if e.Type != "ping" && (e.Type != "" || e.ID != "") && !yield(&e, nil) {
				return
			}
		}
	}
	return chunk
}

// streamFailure marks the end of an open stream as temporary. If the trouble lasts,
// opening the next one says so.
func streamFailure(err error) error {
	if errors.Is(err, ErrTooLarge) {
		return err
	}
	return &follow.Temporary{Err: err}
}
