package exchange

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/serving"
	"github.com/agentstream/agentstream/stream"
)

const (
	// restPatience is how long a worker stays after a turn, for a message that was queued behind it.
	restPatience = time.Minute
	// turnPatience is how long it stays in a turn that is silent, besides the time that a tool may take.
	turnPatience = 30 * time.Minute
	// settling is how long a response waits for the end of a turn, which shows that it is only replaying it.
	settling = 200 * time.Millisecond
)

// workers has a loop in the background for each session whose calls may need the endpoint's tools.
// No response runs a tool, so none can cut one short by ending, or hold one up by being slow.
//
// Invariant: a worker that is in the map has not been told to end, unless the server is shutting down.
type workers struct {
	mu        sync.Mutex
	bySession map[string]*worker
}

type worker struct {
	life  *serving.Life
	until time.Time // it ends then, unless there is news
	timer *time.Timer
}

// wakeTools sees to it that the session has a worker. A new one starts at the cursor of a message
// that has just been sent, whose turn is sure to come, or else at the turn under way, if any.
func (x *Exchange) wakeTools(from stream.Cursor) {
	e, id := x.endpoint, x.session.ID()
	if len(e.opts.Tools) == 0 || x.life.Closing.Err() != nil {
		return
	}
	ws := &e.workers
	ws.mu.Lock()
	defer ws.mu.Unlock()
	until := time.Now().Add(e.patience(from == ""))
	if w := ws.bySession[id]; w != nil && w.life.Closing.Err() == nil {
		w.until = backfill.Later(w.until, until)
		return
	}
	if ws.bySession == nil {
		ws.bySession = map[string]*worker{}
	}
	ctx, cancel := x.background(x.life.Closing)
	w := &worker{life: x.life, until: until}
	w.timer = time.AfterFunc(restPatience, func() {
		if ws.retire(id, w, false) {
			cancel()
		}
	})
	ws.bySession[id] = w
	x.life.Start(func() {
		defer cancel()
		defer ws.retire(id, w, true)
		x.work(ctx, w, from)
	})
}

func (e *Endpoint) patience(resting bool) time.Duration {
	if resting {
		return restPatience
	}
	return turnPatience + e.opts.ToolTimeout
}

// retire removes a worker whose time is up, or in any case, and reports whether it did.
func (ws *workers) retire(id string, w *worker, regardless bool) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if left := time.Until(w.until); left > 0 && !regardless {
		w.timer.Reset(min(left, restPatience))
		return false
	}
	if w.timer.Stop(); ws.bySession[id] == w {
		delete(ws.bySession, id)
	}
	return true
}

func (x *Exchange) work(ctx context.Context, w *worker, from stream.Cursor) {
	e, resting := x.endpoint, false
	for event, err := range x.session.Events(ctx, e.options(
		stream.After(from), stream.LastTurns(0), stream.Follow(),
		stream.Tools(e.opts.Tools), stream.ToolLimits(0, e.opts.ToolTimeout), stream.FinishTools(x.life.Aborted),
	)...) {
		switch {
		case err != nil:
			x.report(ctx, "the tools stopped answering", err)
			return
		case event.ID == "":
			continue
		}
		resting = event.EndsTurn() || resting && !event.StartsTurn()
		e.workers.mu.Lock()
		w.until = time.Now().Add(e.patience(resting))
		e.workers.mu.Unlock()
	}
}

// A watch wakes the tools when a response shows a turn under way, whichever replica began it.
// A replay of turns that have ended costs nothing. The nil watch does nothing.
type watch struct {
	x     *Exchange
	timer *time.Timer // nil unless the response is in mid-turn
}

func (x *Exchange) newWatch() *watch {
	if len(x.endpoint.opts.Tools) == 0 {
		return nil
	}
	return &watch{x: x}
}

func (w *watch) see(event *stream.Event, err error) {
	switch {
	case w == nil, err != nil:
	case event.EndsTurn():
		w.stop()
	case event.Type == "session.status_running", slices.ContainsFunc(event.Runnable(), w.x.isServers):
		w.suspect()
	}
}

// suspect wakes the tools, unless the turn is soon seen to end. The response may end first.
func (w *watch) suspect() {
	if w != nil {
		w.stop()
		w.timer = time.AfterFunc(settling, func() { w.x.wakeTools("") })
	}
}

func (w *watch) stop() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

func (x *Exchange) isServers(call stream.ToolCall) bool {
	return x.endpoint.opts.Tools[call.Name] != nil
}
