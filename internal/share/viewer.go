package share

import (
	"context"
	"time"

	"github.com/agentstream/agentstream/backfill"
)

// A viewer is a place in a hub's ring, and a follow.Log.
type viewer struct {
	hub   *hub
	leave func()
	next  int // the number of the batch to read
	skip  int // how many of its events are not wanted
	state backfill.State
	loose bool // of the last batch read

	troubled bool // the hub was, when state was taken
}

// seek moves to the first event that a request needs, and reports whether the ring has them all.
func (v *viewer) seek(req Request) bool {
	h := v.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	switch start := req.Start; {
	case start.Now:
		v.advance(h.end())
		return true
	case !start.Since.IsZero():
		v.advance(h.since(start.Since))
		return req.OwnClock && !h.opened.IsZero() && h.opened.UnixMicro() <= start.Since.UnixMicro() && h.evictedAt.Before(start.Since)
	case h.base > 0 && h.evictedStamp >= start.Floor:
		return false
	case start.Floor < h.state.From && (req.First == 0 || !h.has(req.First, req.LeadIn)):
		return false
	}
	v.moveTo(req.Start.Floor)
	return true
}

// rewind moves to the first event that a reader from floor needs, and returns the hub's skew.
func (v *viewer) rewind(floor int64) time.Duration {
	v.hub.mu.Lock()
	defer v.hub.mu.Unlock()
	v.moveTo(floor)
	return v.hub.state.Skew
}

func (v *viewer) moveTo(floor int64) {
	number, index := v.hub.seek(floor)
	v.advance(number)
	v.skip = index
}

func (v *viewer) advance(to int) {
	if v.next, v.skip = to, 0; to > v.hub.fastest {
		v.hub.fastest = to
		select {
		case v.hub.room <- struct{}{}:
		default:
		}
	}
}

func (v *viewer) Next(ctx context.Context, until time.Time) ([]backfill.Event, backfill.State, error) {
	var due <-chan time.Time
	for {
		events, change, err := v.poll()
		if change == nil {
			return events, v.state, err
		}
		if due == nil && !until.IsZero() {
			due = time.After(time.Until(until))
		}
		select {
		case <-change:
		case <-due:
			return nil, v.state, nil
		case <-ctx.Done():
			return nil, v.state, ctx.Err()
		}
	}
}

// poll returns the next batch, or notes a new state, or else returns a channel to wait on.
func (v *viewer) poll() (events []backfill.Event, change <-chan struct{}, err error) {
	h := v.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if v.next < h.base {
		return nil, nil, ErrReopen
	}
	state, read := h.state, v.next < h.end()
	if read {
		b := &h.batches[v.next-h.base]
		events, v.loose = b.events[v.skip:], b.loose
		v.advance(v.next + 1)
	}
	if v.next < h.end() {
		state = backfill.State{From: state.From, Skew: state.Skew, Opened: state.Opened, Behind: true, Partial: true}
	}
	if troubled := h.trouble != nil; read || state != v.state || troubled != v.troubled {
		v.state, v.troubled = state, troubled
		return events, nil, nil
	}
	if h.err != nil {
		return nil, nil, h.err
	}
	if h.change == nil {
		h.change = make(chan struct{})
	}
	return nil, h.change, nil
}

func (v *viewer) Ask(need backfill.Need) { v.hub.log.Ask(need) }

func (v *viewer) Trouble() error {
	v.hub.mu.Lock()
	defer v.hub.mu.Unlock()
	return v.hub.trouble
}

func (v *viewer) Close() { v.leave() }
