package stream

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/agentstream/agentstream/backfill"
)

const (
	hubCapacity = 4 << 20
	hubLinger   = 15 * time.Second
	hubBatch    = 256
)

// errOverrun tells a viewer that the buffer has moved on without it.
var errOverrun = errors.New("stream: fell behind the shared stream")

// A hub is a buffer of one loop's events, for other loops to read as their feed.
// The loop follows the session from some stamp on and hides every drop, so the
// buffer has no gaps.
type hub struct {
	stop context.CancelFunc
	room chan struct{}

	// Guarded by sharing.mu.
	viewers int
	linger  *time.Timer

	mu      sync.Mutex
	events  []Event // never changed in place: viewers read parts of it without the lock
	base    int     // the number of events[0]
	cost    int
	evicted int   // the cost of what events' array holds before events[0]
	fastest int   // the furthest that any viewer has read
	from    int64 // the buffer has every event stamped from here on
	state   feedState
	shown   int // how far viewers have been told of
	opened  bool
	resting bool
	err     error
	change  chan struct{} // closed at the next announcement, if anyone waits
}

// noStamp is the from of a hub that starts at whichever event comes first.
const noStamp = math.MaxInt64

func (h *hub) end() int { return h.base + len(h.events) }

// publish adds an event. It waits while that would evict one that no viewer has read.
func (h *hub) publish(ctx context.Context, e *Event) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.state, h.resting = feedBusy, false
	for len(h.events) > 0 && h.cost+e.cost() > hubCapacity {
		if h.base < h.fastest {
			h.evict()
			continue
		}
		h.wake()
		h.mu.Unlock()
		select {
		case <-h.room:
		case <-ctx.Done():
		}
		h.mu.Lock()
		if ctx.Err() != nil {
			return false
		}
	}
	if h.from == noStamp && e.stamp != 0 {
		h.from = e.stamp
	}
	h.events = append(h.events, *e)
	h.cost += e.cost()
	return true
}

func (h *hub) evict() {
	oldest := &h.events[0]
	if oldest.stamp != 0 {
		h.from = max(h.from, oldest.stamp+1)
	}
	h.cost -= oldest.cost()
	h.evicted += oldest.cost()
	h.events, h.base = h.events[1:], h.base+1
	if h.evicted > hubCapacity {
		h.events, h.evicted = slices.Clone(h.events), 0
	}
}

// announce tells viewers of new events and of the loop's state.
func (h *hub) announce(state feedState) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if state != h.state || h.shown != h.end() {
		h.state, h.resting = state, h.resting && state != feedBusy
		h.wake()
	}
}

// markOpen lets viewers that are waiting to send go ahead.
func (h *hub) markOpen() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.opened = true
	h.wake()
}

// close ends the hub. Viewers get err once they have read the buffer.
func (h *hub) close(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err = err; err == nil {
		h.err, h.state = errEOF, feedLive
	}
	h.wake()
}

func (h *hub) wake() {
	h.shown = h.end()
	if h.change != nil {
		close(h.change)
		h.change = nil
	}
}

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

func (h *hub) nextChange() <-chan struct{} {
	if h.change == nil {
		h.change = make(chan struct{})
	}
	return h.change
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
