package share

import (
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
)

// A ring is the newest batches of a log, numbered from its start.
type ring struct {
	batches []batch
	base    int // the number of batches[0]
	cost    int

	evictedStamp int64     // the newest stamp that is gone
	evictedAt    time.Time // when the newest batch that is gone was added
}

type batch struct {
	events []backfill.Event
	cost   int
	at     time.Time
	// loose says that the listed events may be from before the log's start, with a gap after them.
	loose bool
}

func (r *ring) end() int { return r.base + len(r.batches) }

func (r *ring) add(b batch) {
	r.batches, r.cost = append(r.batches, b), r.cost+b.cost
}

func (r *ring) evict() {
	oldest := &r.batches[0]
	for i := range oldest.events {
		r.evictedStamp = max(r.evictedStamp, oldest.events[i].Stamp)
	}
	r.evictedAt, r.cost = oldest.at, r.cost-oldest.cost
	*oldest = batch{}
	r.batches, r.base = r.batches[1:], r.base+1
}

// seek returns the first place that a reader from floor needs: a batch's number, and an index into it.
func (r *ring) seek(floor int64) (number, index int) {
	number = r.base
	for n, b := range r.batches {
		for i := range b.events {
			if stamp := b.events[i].Stamp; stamp >= floor {
				return number, index
			} else if stamp != 0 {
				number, index = r.base+n, i+1
			}
		}
	}
	return number, index
}

// since returns the number of the first batch that was added at a time or later.
func (r *ring) since(t time.Time) int {
	n, _ := slices.BinarySearchFunc(r.batches, t, func(b batch, t time.Time) int { return b.at.Compare(t) })
	return r.base + n
}

// has reports whether the ring has an origin in order, and the session.status_running of its lead-in.
func (r *ring) has(origin backfill.Key, leadIn bool) bool {
	for _, b := range r.batches {
		for i := range b.events {
			e := &b.events[i]
			if e.Via > backfill.Listed {
				continue
			}
			if leadIn = leadIn && e.Kind != backfill.Running; e.Key == origin && e.Stamp != 0 {
				return !leadIn
			}
		}
	}
	return false
}
