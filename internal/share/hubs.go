package share

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/follow"
)

// linger is how long a hub outlasts its last viewer, so that a resume costs no request.
const linger = 15 * time.Second

// ErrReopen means that a viewer's hub has moved on without it. It should open a new log.
var ErrReopen = errors.New("stream: fell behind the shared stream")

// Hubs is a Client's set of hubs. The zero value has none. It is safe for concurrent use.
type Hubs struct {
	mu   sync.Mutex
	hubs map[Key]*hub
}

// A Key names what one hub follows.
type Key struct {
	Log      string // a session's, or a thread's
	Previews bool
}

// A Request is a viewer's request for a log.
type Request struct {
	Key
	// Config is for the viewer's own reads, or for those of a new hub, which end with Lifetime.
	follow.Config
	Lifetime context.Context

	// First and LeadIn name an origin. A ring that has it need not reach the floor.
	First  backfill.Key
	LeadIn bool
	// OwnClock says that Start.Since was read from this process's clock.
	OwnClock bool
}

// Open returns a log. It comes from the ring alone if that reaches back far enough.
// If not, the viewer merges the list with the ring, as it would with a stream.
func (hs *Hubs) Open(ctx context.Context, req Request) follow.Log {
	h, started := hs.join(req)
	v := &viewer{hub: h, leave: func() { hs.leave(req.Key, h) }}
	if started || v.seek(req) {
		return v
	}
	req.Source, req.Relayed = &relay{req.Source, v, req.Start.Floor}, true
	return &relayed{follow.New(ctx, req.Config), v}
}

// join adds a viewer to its hub. A new hub starts where the viewer does.
func (hs *Hubs) join(req Request) (h *hub, started bool) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h = hs.hubs[req.Key]
	// A turn must not wait for a history to be read, nor for a proof that nobody else needs.
	if h != nil && req.Start.Now && (h.replaying() || h.viewers == 0 && !h.isLive()) {
		hs.remove(req.Key, h)
		h = nil
	}
	if started = h == nil; started {
		h = hs.start(req)
	}
	if h.viewers++; h.linger != nil {
		h.linger.Stop()
	}
	return h, started
}

func (hs *Hubs) start(req Request) *hub {
	ctx, stop := context.WithCancel(req.Lifetime)
	h := &hub{log: follow.New(ctx, req.Config), stop: stop, room: make(chan struct{}, 1), fromNow: req.Start.Now}
	h.state = backfill.NewMerge(req.Start).State()
	if hs.hubs == nil {
		hs.hubs = map[Key]*hub{}
	}
	hs.hubs[req.Key] = h
	go func() {
		err := h.run(ctx)
		if req.Lifetime.Err() != nil {
			err = context.Cause(req.Lifetime)
		}
		hs.mu.Lock()
		defer hs.mu.Unlock()
		h.close(err)
		hs.remove(req.Key, h)
	}()
	return h
}

func (hs *Hubs) leave(key Key, h *hub) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if h.viewers--; h.viewers > 0 || hs.hubs[key] != h {
		return
	}
	h.linger = time.AfterFunc(linger, func() {
		hs.mu.Lock()
		defer hs.mu.Unlock()
		if h.viewers == 0 {
			hs.remove(key, h)
		}
	})
}

// remove stops a hub, and sends any viewers to the next.
func (hs *Hubs) remove(key Key, h *hub) {
	if hs.hubs[key] == h {
		delete(hs.hubs, key)
	}
	if h.linger != nil {
		h.linger.Stop()
	}
	h.close(ErrReopen)
	h.stop()
}
