package stream

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"sync"
	"time"
	"unsafe"

	"github.com/tmaxmax/go-sse"
	"golang.org/x/sync/errgroup"
)

var (
	errNotSSE = errors.New("stream: the server did not answer with an event stream")
	errEOF    = transient{errors.New("stream: the server closed the stream")}
)

const (
	// The reader stays at most this far ahead of the loop.
	aheadFrames, aheadBytes = 512, 256 << 10
	// batchSize is how many events are parsed at a time.
	batchSize = 32
	// frameOverhead leaves room for the field names around the largest event.
	frameOverhead = 1 << 10
)

// A connection is one open stream. Its goroutine cuts frames, and poll parses them.
type connection struct {
	client *Client
	cancel context.CancelCauseFunc
	reader errgroup.Group

	mu          sync.Mutex
	ahead       []string
	aheadBytes  int
	ended       error
	ready, room chan struct{}

	frames []string // taken from ahead
	parsed int      // how many of them
	parser parser
	events []Event
	err    error
}

// open connects to the session's stream. Whatever the server commits after it
// returns is on the connection.
func (s *Session) open(ctx context.Context, previews bool) (*connection, error) {
	if err := s.client.pacer.read(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	body, err := s.handshake(ctx, cancel, previews)
	if err != nil {
		cancel(nil)
		s.client.pacer.observe(err)
		return nil, err
	}
	c := &connection{client: s.client, cancel: cancel, ready: make(chan struct{}, 1), room: make(chan struct{}, 1)}
	c.reader.Go(func() error {
		defer body.Close()
		defer context.AfterFunc(ctx, func() { _ = body.Close() })() // for transports that ignore the context
		err := c.read(ctx, body)
		c.mu.Lock()
		c.ended = err
		c.mu.Unlock()
		signal(c.ready)
		return nil
	})
	return c, nil
}

func (s *Session) handshake(ctx context.Context, cancel context.CancelCauseFunc, previews bool) (io.ReadCloser, error) {
	query := url.Values{}
	if previews {
		query["event_deltas[]"] = []string{"agent.message", "agent.thinking"}
	}
	req, err := s.client.newRequest(ctx, http.MethodGet, s.url("/events/stream", query), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "text/event-stream")
	req.Header.Set("Accept-Encoding", "identity") // compressors hold events back

	timeout := openTimeout
	if t := s.client.finite.Timeout; t > 0 {
		timeout = min(timeout, t)
	}
	defer time.AfterFunc(timeout, func() { cancel(errStalled) }).Stop()
	resp, err := s.client.do(s.client.streaming, req)
	if err != nil {
		return nil, gone(err)
	}
	if mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); mediaType != "text/event-stream" {
		_ = resp.Body.Close()
		return nil, transient{fmt.Errorf("%w: its Content-Type is %q; check the base URL", errNotSSE, s.client.redact(mediaType))}
	}
	return resp.Body, nil
}

// read cuts frames until the stream ends, and returns why it did.
func (c *connection) read(ctx context.Context, body io.Reader) error {
	var cut []string
	defer func() { c.add(cut) }()
	source := &frameReader{source: body, beforeRead: func() error {
		c.add(cut)
		clear(cut)
		cut = cut[:0]
		return c.waitForRoom(ctx)
	}}
	for frame, err := range sse.Read(source, &sse.ReadConfig{MaxEventSize: maxEventSize + frameOverhead}) {
		switch {
		case errors.Is(err, bufio.ErrTooLong):
			return errEventTooLong
		case err != nil:
			return transient{fmt.Errorf("stream: the stream broke: %w", err)}
		case frame.Type == "error":
			return c.errorFrame([]byte(frame.Data))
		case frame.Type != "ping" && frame.Data != "":
			cut = append(cut, frame.Data)
		}
	}
	return errEOF
}

// errorFrame ends a connection. If the trouble lasts, opening the next one says so.
func (c *connection) errorFrame(data []byte) error {
	api := c.client.apiError(data)
	api.retry = true
	return api
}

// add hands frames over to the loop.
func (c *connection) add(frames []string) {
	if len(frames) == 0 {
		return
	}
	c.mu.Lock()
	c.ahead = append(c.ahead, frames...)
	for _, frame := range frames {
		c.aheadBytes += len(frame)
	}
	c.mu.Unlock()
	signal(c.ready)
}

// waitForRoom waits while the loop is far behind.
func (c *connection) waitForRoom(ctx context.Context) error {
	for {
		c.mu.Lock()
		frames, size := len(c.ahead), c.aheadBytes
		c.mu.Unlock()
		if frames < aheadFrames && size < aheadBytes {
			return nil
		}
		select {
		case <-c.room:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func signal(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

func (c *connection) poll() ([]Event, error) {
	clear(c.events)
	c.events = c.events[:0]
	for c.err == nil && len(c.events) < batchSize && (c.parsed < len(c.frames) || len(c.events) == 0 && c.take()) {
		frame := c.frames[c.parsed]
		c.frames[c.parsed] = ""
		c.parsed++
		c.events = append(c.events, Event{})
		e := &c.events[len(c.events)-1]
		// go-sse builds each frame in memory of its own, which nothing else refers to by now.
		c.err = c.parser.frame(unsafe.Slice(unsafe.StringData(frame), len(frame)), e)
		if c.err == nil && e.Type == "error" {
			c.err = c.errorFrame(e.Raw)
		}
		if c.err != nil || e.Type == "ping" || e.Type == "" && e.ID == "" {
			c.events = c.events[:len(c.events)-1]
		}
	}
	if len(c.events) > 0 {
		return c.events, nil
	}
	return nil, c.err
}

// take swaps the parsed frames for those that the reader has cut since.
func (c *connection) take() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.ahead) == 0 {
		c.err = c.ended
		return false
	}
	c.frames, c.ahead, c.aheadBytes, c.parsed = c.ahead, c.frames[:0], 0, 0
	signal(c.room)
	return true
}

func (c *connection) changed() <-chan struct{} { return c.ready }
func (c *connection) state() feedState         { return feedLive }

func (c *connection) close() {
	c.cancel(nil)
	_ = c.reader.Wait()
}
