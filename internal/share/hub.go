// Package share lets any number of loops read one [follow.Log]. A hub copies the
// log into a ring, and each viewer is a Log of its own. It knows nothing of turns.
package share

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/follow"
)

const (
	// capacity bounds a ring, by backfill.Event.Cost. It always keeps its newest batch.
	capacity = 4 << 20
	// batchCost is the size into which a page is cut, so that it can leave the ring in parts.
	batchCost = capacity / 16
)

// A hub copies one log into a ring. The fastest viewer paces it.
//
// Invariant: batches is a gapless part of the log, up to the newest event that the
// hub has had. A batch never changes, so viewers read it without the lock.
type hub struct {
	log     follow.Log
	stop    context.CancelFunc
	fromNow bool          // the log has no history to read
	room    chan struct{} // a viewer has read further than any before

	// Guarded by Hubs.mu.
	viewers int
	linger  *time.Timer

	mu sync.Mutex
	ring
	fastest int // the number of the first batch that no viewer has read
	state   backfill.State
	opened  time.Time // when the log's stream first opened
	trouble error
	err     error
	change  chan struct{} // closed at the next change, if anyone waits
}

// run copies the log until it fails, or the hub is stopped.
func (h *hub) run(ctx context.Context) error {
	defer h.log.Close()
	for {
		events, state, err := h.log.Next(ctx, time.Time{})
		for err == nil {
			n, cost := 0, 0
			for ; n < len(events) && cost < batchCost; n++ {
				cost += events[n].Cost()
			}
			partial := state
			if n < len(events) {
				partial.Partial, partial.Behind, partial.Live = true, true, false
			}
			loose := h.fromNow && n > 0 && events[0].Floor < state.From
			if err = h.publish(ctx, batch{events: slices.Clone(events[:n]), cost: cost, loose: loose}, partial); n == len(events) {
				break
			}
			events = events[n:]
		}
		if err != nil {
			return err
		}
	}
}

// publish adds a batch, which may be empty. It waits while that would evict one that no viewer has read.
func (h *hub) publish(ctx context.Context, b batch, state backfill.State) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for b.cost > 0 && len(h.batches) > 0 && h.cost+b.cost > capacity {
		if h.base < h.fastest {
			h.evict()
			continue
		}
		h.state.Behind, h.state.Live = true, false
		h.mu.Unlock()
		select {
		case <-h.room:
		case <-ctx.Done():
		}
		h.mu.Lock()
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	troubled := h.trouble != nil
	if h.trouble = h.log.Trouble(); b.cost == 0 && state == h.state && troubled == (h.trouble != nil) {
		return nil
	}
	if b.at = time.Now(); b.cost > 0 {
		h.add(b)
	}
	h.state, h.opened = state, backfill.Sooner(h.opened, state.Opened)
	h.wake()
	return nil
}

// close ends the hub, unless it has ended. Viewers get err once they have read the ring.
func (h *hub) close(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err == nil {
		h.err = err
	}
	h.wake()
}

func (h *hub) wake() {
	if h.change != nil {
		close(h.change)
		h.change = nil
	}
}

// replaying reports whether the hub is still reading what came before its stream.
func (h *hub) replaying() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.fromNow && h.state.Listed.IsZero() && h.end() > 0
}

// hasBegun reports whether the ring will have every commit from now on.
func (h *hub) hasBegun() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.opened.IsZero() || h.state.Status.Terminated || !h.state.Listed.IsZero()
}

func (h *hub) isLive() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.state.Live
}
