package stream

import (
	"context"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/follow"
)

// outageAfter is longer than a reconnect takes.
const outageAfter = 5 * time.Second

// OnHealth tells a loop's own user of an outage, which the loop otherwise hides. f is called with nil
// once the loop has reached the API, with the last failure when its reads have been failing for 5
// seconds, and with nil when they work again. It runs on the loop's goroutine, between events.
func OnHealth(f func(trouble error)) Option { return func(o *options) { o.onHealth = f } }

// A health is what a loop has told OnHealth. It lasts from one log to the next.
type health struct {
	tell     func(error)
	up, down bool      // the last thing told, if any
	since    time.Time // when reads began to fail, or zero
}

func newHealth(tell func(error)) *health {
	if tell == nil {
		return nil
	}
	return &health{tell: tell}
}

// due returns when a failure that lasts becomes an outage, or the zero time.
func (h *health) due() time.Time {
	if h.down || h.since.IsZero() {
		return time.Time{}
	}
	return h.since.Add(outageAfter)
}

// see takes the log's state. news says that it has given events, which only a read that works can.
func (h *health) see(state *backfill.State, news bool, trouble error) {
	if trouble == nil || state.Live || news { // a live stream needs no other read
		if h.since = (time.Time{}); !h.up && (!state.Opened.IsZero() || state.Over || news) {
			h.up, h.down = true, false
			h.tell(nil)
		}
		return
	}
	if h.since.IsZero() {
		h.since = time.Now()
	}
	if !h.down && time.Since(h.since) >= outageAfter {
		h.up, h.down = false, true
		h.tell(trouble)
	}
}

// watch returns a log that keeps h up to date.
func (h *health) watch(log follow.Log) follow.Log {
	if h == nil {
		return log
	}
	return watchedLog{log, h}
}

type watchedLog struct {
	follow.Log
	health *health
}

func (w watchedLog) Next(ctx context.Context, until time.Time) ([]backfill.Event, backfill.State, error) {
	events, state, err := w.Log.Next(ctx, backfill.Sooner(until, w.health.due()))
	if err == nil {
		w.health.see(&state, slices.ContainsFunc(events, func(e backfill.Event) bool { return e.Stamp != 0 }), w.Trouble())
	}
	return events, state, err
}
