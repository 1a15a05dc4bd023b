package stream

import (
	"context"
	"errors"

	"github.com/agentstream/agentstream/backfill"
)

// errOverrun tells a viewer that the buffer has moved on without it.
var errOverrun = errors.New("stream: fell behind the shared stream")

// A subscription is a viewer's place in a hub.
type subscription struct {
	hub   *hub
	leave func()
	next  int
	last  feedState // as of the last poll
}

var closedChannel = func() chan struct{} { ch := make(chan struct{}); close(ch); return ch }()

func (s *subscription) poll() ([]Event, error) {
	h := s.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.next < h.base {
		s.last = feedBusy
		return nil, errOverrun
	}
	events := h.events[s.next-h.base:]
	events = events[:min(len(events), hubBatch)]
	s.advance(s.next + len(events))
	if s.last = s.current(); len(events) == 0 {
		return nil, h.err
	}
	return events, nil
}

func (s *subscription) advance(to int) {
	if s.next = to; to > s.hub.fastest {
		s.hub.fastest = to
		signal(s.hub.room)
	}
}

func (s *subscription) current() feedState {
	switch h := s.hub; {
	case s.next != h.end():
		return feedBusy
	case h.resting:
		return feedResting
	default:
		return h.state
	}
}

func (s *subscription) changed() <-chan struct{} {
	h := s.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.next != h.end() || s.current() != s.last || h.err != nil {
		return closedChannel
	}
	return h.nextChange()
}

func (s *subscription) state() feedState { return s.last }
func (s *subscription) close()           { s.leave() }

// confirmRest saves later viewers from asking GET session again.
func (s *subscription) confirmRest() {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	s.hub.resting = s.current() != feedBusy
}

// seekEnd waits until the hub's stream is open, and skips all that it has brought.
func (s *subscription) seekEnd(ctx context.Context) error {
	h := s.hub
	for {
		h.mu.Lock()
		s.advance(h.end())
		opened, err, change := h.opened, h.err, h.nextChange()
		h.mu.Unlock()
		if opened || err != nil {
			return err
		}
		select {
		case <-change:
		case <-ctx.Done():
			return interrupted(ctx)
		}
	}
}

// seek moves to the first event that a window needs, and reports whether the
// buffer has everything from its floor, or else from the given event, on.
func (s *subscription) seek(floor int64, first backfill.Key) (covered bool) {
	h := s.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	skip := 0
	for i := range h.events {
		if stamp := h.events[i].stamp; stamp >= floor {
			break
		} else if stamp != 0 {
			skip = i + 1
		}
	}
	s.advance(h.base + skip)
	if floor >= h.from {
		return true
	}
	for i := skip; first != 0 && i < len(h.events); i++ {
		if h.events[i].key == first && h.events[i].origin != fromBefore {
			return true
		}
	}
	return false
}
