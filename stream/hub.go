package stream

import (
	"context"
	"math"
	"sync"
	"time"
)

const (
	hubCapacity = 4 << 20
	hubLinger   = 15 * time.Second
	hubBatch    = 256
)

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
	if len(h.events) == cap(h.events) || h.evicted > hubCapacity {
		// A new array lets go of the evicted events. Twice the room keeps that rare.
		h.events, h.evicted = append(make([]Event, 0, 2*len(h.events)+1), h.events...), 0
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

func (h *hub) nextChange() <-chan struct{} {
	if h.change == nil {
		h.change = make(chan struct{})
	}
	return h.change
}
