package ndjson

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"
)

// sendBuffer is how far the source may run ahead of the client, and the most that one deadline covers.
const sendBuffer = 64 << 10

var errNoFlush = failure{
	status: http.StatusInternalServerError, code: "cannot_flush",
	message: "The ResponseWriter cannot flush: a middleware must implement http.Flusher or Unwrap.",
}

func canFlush(w http.ResponseWriter) bool {
	for {
		switch inner := w.(type) {
		case http.Flusher, interface{ FlushError() error }:
			return true
		case interface{ Unwrap() http.ResponseWriter }:
			w = inner.Unwrap()
		default:
			return false
		}
	}
}

func setHeaders(w http.ResponseWriter) {
	header := w.Header()
	header.Set("Content-Type", ContentType)
	header.Set("Cache-Control", "no-store, no-transform")
	header.Set("X-Accel-Buffering", "no") // nginx
	header.Set("X-Content-Type-Options", "nosniff")
}

// A sender writes a response from a goroutine of its own. A lone line is flushed
// at once, and the lines that come during one flush share the next.
type sender struct {
	w         http.ResponseWriter
	control   *http.ResponseController
	opts      Options
	deadlines bool // w supports them
	fail      context.CancelCauseFunc
	wake      chan struct{}
	running   sync.WaitGroup

	mu       sync.Mutex
	room     sync.Cond
	pending  []byte
	started  bool // the status has been chosen
	stopping bool
	err      error
}

func newSender(w http.ResponseWriter, opts Options, fail context.CancelCauseFunc) *sender {
	s := &sender{w: w, control: http.NewResponseController(w), opts: opts, fail: fail, wake: make(chan struct{}, 1)}
	s.room.L = &s.mu
	s.deadlines = s.control.SetWriteDeadline(time.Time{}) == nil
	setHeaders(w)
	s.running.Go(s.run)
	return s
}

// Write queues whole lines, and waits while the client is far behind.
func (s *sender) Write(lines []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.pending) >= sendBuffer && s.err == nil {
		s.room.Wait()
	}
	if s.err != nil {
		return 0, s.err
	}
	if len(s.pending) == 0 {
		s.signal()
	}
	s.pending, s.started = append(s.pending, lines...), true
	return len(lines), nil
}

func (s *sender) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *sender) run() {
	heartbeat := time.NewTimer(s.opts.Heartbeat)
	defer heartbeat.Stop()
	var batch []byte
	for stopping := false; !stopping; {
		beat := false
		select {
		case <-s.wake:
		case <-heartbeat.C:
			beat = true
		}
		s.mu.Lock()
		batch, s.pending, stopping = s.pending, recycle(batch), s.stopping
		if beat && len(batch) == 0 && !stopping {
			batch, s.started = (&Line{Type: TypeHeartbeat}).appendTo(batch), true
		}
		s.room.Signal()
		s.mu.Unlock()
		if len(batch) == 0 {
			continue
		}
		if err := s.send(batch); err != nil {
			s.mu.Lock()
			s.err = fmt.Errorf("ndjson: writing to the client: %w", err)
			s.room.Signal()
			s.mu.Unlock()
			s.fail(err)
			return
		}
		heartbeat.Reset(s.opts.Heartbeat)
	}
}

func (s *sender) send(batch []byte) (err error) {
	defer func() {
		// A panic here is out of reach of the server's own recovery, and would end the process.
		if p := recover(); p != nil {
			err = fmt.Errorf("the ResponseWriter panicked: %v", p)
		}
	}()
	for len(batch) > 0 {
		n := min(len(batch), sendBuffer)
		s.setDeadline(time.Now().Add(s.opts.WriteTimeout))
		if _, err := s.w.Write(batch[:n]); err != nil {
			return err
		}
		batch = batch[n:]
	}
	if err := s.control.Flush(); err != nil {
		return err
	}
	s.setDeadline(time.Time{}) // in HTTP/2 a deadline fires even when nothing is being written
	return nil
}

func (s *sender) setDeadline(t time.Time) {
	if s.deadlines {
		_ = s.control.SetWriteDeadline(t) // a dead connection fails the write too
	}
}

// abandon stops the sender if it has written nothing, and reports whether it did.
func (s *sender) abandon() bool {
	s.mu.Lock()
	unused := !s.started
	s.stopping = unused
	s.mu.Unlock()
	return unused && s.stop() == nil
}

// stop sends what is pending, and leaves the ResponseWriter to the caller.
func (s *sender) stop() error {
	s.mu.Lock()
	s.stopping = true
	s.mu.Unlock()
	s.signal()
	s.running.Wait()
	return s.err
}

func isTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }
