package share

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/follow"
)

// A relay is a Source whose stream is a hub's ring, for a viewer that needs more than the ring has.
type relay struct {
	follow.Source
	viewer *viewer
	floor  int64
}

// Open starts at the oldest event of use: the list soon shows one, which proves the ring.
func (r *relay) Open(ctx context.Context) (follow.Stream, error) {
	v := r.viewer
	// Reading on meanwhile lets a hub with a full ring go on.
	for v.rewind(r.floor); !v.hub.hasBegun(); {
		if _, _, err := v.Next(ctx, time.Time{}); err != nil {
			return follow.Stream{}, err
		}
	}
	date := time.Now().Add(v.rewind(r.floor))
	return follow.Stream{Date: date, Read: func(send func(follow.Chunk) error) error { return r.read(ctx, send) }}, nil
}

func (r *relay) read(ctx context.Context, send func(follow.Chunk) error) error {
	for {
		events, _, err := r.viewer.Next(ctx, time.Time{})
		if r.viewer.loose {
			events = asEarlier(events)
		}
		if err == nil && len(events) > 0 {
			chunk := follow.Chunk{Events: func(yield func(*backfill.Event, error) bool) {
				for i := range events {
					if !yield(&events[i], nil) {
						return
					}
				}
			}}
			for i := range events {
				chunk.Size += events[i].Cost()
			}
			err = send(chunk)
		}
		if err != nil {
			return err
		}
	}
}

// asEarlier marks the listed events so that they prove nothing.
func asEarlier(events []backfill.Event) []backfill.Event {
	events = slices.Clone(events)
	for i := range events {
		if events[i].Via == backfill.Listed {
			events[i].Via = backfill.Earlier
		}
	}
	return events
}

// relayed is the Log of a viewer that reads through a relay.
type relayed struct {
	*follow.Follower
	viewer *viewer
}

func (r *relayed) Trouble() error { return cmp.Or(r.Follower.Trouble(), r.viewer.Trouble()) }

func (r *relayed) Close() {
	r.Follower.Close()
	r.viewer.Close()
}
