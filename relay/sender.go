package relay

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/agentstream/agentstream/internal/serving"
)

// sendBuffer is how far the source may run ahead of the client, and the most that one deadline covers.
const sendBuffer = 64 << 10

var errNoFlush = Failure{
	Status: http.StatusInternalServerError, Code: "cannot_flush",
	Message: "The ResponseWriter cannot flush: a middleware must implement http.Flusher or Unwrap.",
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

// A sender writes a response from a goroutine of its own. A lone write is flushed
// at once, and those that come during one flush share the next.
type sender struct {
	w         http.ResponseWriter
	control   *http.ResponseController
	timing    Timing
	heartbeat []byte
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

// newSender begins a format's response.
func newSender(w http.ResponseWriter, format Format, timing Timing, fail context.CancelCauseFunc) *sender {
	s := &sender{w: w, control: http.NewResponseController(w), timing: timing, fail: fail, wake: make(chan struct{}, 1)}
	s.room.L = &s.mu
	s.deadlines = s.control.SetWriteDeadline(time.Time{}) == nil
	serving.SetHeaders(w)
	s.heartbeat = format.Begin(w.Header(), s)
	s.running.Go(s.run)
	return s
}

// Write queues whole lines or frames, and waits while the client is far behind.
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
	heartbeat := time.NewTimer(s.timing.Heartbeat)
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
		if cap(batch) > 4*sendBuffer { // a large event has grown it
			batch = nil
		}
		batch, s.pending, stopping = s.pending, batch[:0], s.stopping
		if beat && len(batch) == 0 && !stopping {
			batch, s.started = append(batch, s.heartbeat...), true
		}
		s.room.Signal()
		s.mu.Unlock()
		if len(batch) == 0 {
			continue
		}
		if err := s.send(batch); err != nil {
			s.mu.Lock()
			s.err = fmt.Errorf("relay: writing to the client: %w", err)
			s.room.Signal()
			s.mu.Unlock()
			s.fail(err)
			return
		}
		heartbeat.Reset(s.timing.Heartbeat)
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
		s.setDeadline(time.Now().Add(s.timing.WriteTimeout))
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
