package stream

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/agentstream/agentstream/backfill"
)

// errUnanchored sends a hub's viewers back to their own positions: the hub has
// seen no stamp, so it has nowhere to list from.
var errUnanchored = transient{errors.New("stream: the shared stream has been silent since it opened")}

// sharing is a Client's set of hubs.
type sharing struct {
	mu      sync.Mutex
	hubs    map[hubKey]*hub
	running sync.WaitGroup
	flights singleflight.Group
}

type hubKey struct {
	session  string
	previews bool
}

// sharing reports whether the loop is a viewer of a hub.
func (l *loop) sharing() bool { return l.client.shared != nil && l.hub == nil }

// join adds a viewer to its session's hub, which starts where the first viewer stands.
func (g *sharing) join(viewer *loop) (*subscription, error) {
	key := hubKey{viewer.session.id, viewer.opts.previews}
	g.mu.Lock()
	defer g.mu.Unlock()
	if viewer.client.lifetime.Err() != nil {
		return nil, ErrClosed
	}
	h := g.hubs[key]
	if h == nil {
		h = g.start(key, viewer)
	}
	if h.viewers++; h.linger != nil {
		h.linger.Stop()
	}
	return &subscription{hub: h, leave: func() { g.leave(key, h) }}, nil
}

func (g *sharing) start(key hubKey, viewer *loop) *hub {
	ctx, stop := context.WithCancel(context.Background())
	// The floor may come from a forged cursor, and one in the future would hide events
	// from the other viewers. A wrong local clock costs only a longer listing here.
	floor := min(viewer.seen.Mark().Floor, overlapBefore(time.Now().UnixMicro()))
	h := &hub{stop: stop, room: make(chan struct{}, 1), from: floor}
	from := position{session: viewer.seed, mark: backfill.Mark{Floor: h.from}}
	if viewer.progress.is(awaiting) {
		h.from, from.progress.flags = noStamp, awaiting
	}
	l := newLoop(viewer.session, options{follow: true, previews: key.previews}, from, func(e Event, _ error) bool {
		return h.publish(ctx, &e)
	})
	l.hub, l.contact = h, viewer.contact
	g.hubs[key] = h
	g.running.Go(func() {
		defer context.AfterFunc(l.client.lifetime, stop)()
		defer stop()
		err := l.run(ctx)
		if l.client.lifetime.Err() != nil {
			err = ErrClosed
		}
		g.mu.Lock()
		g.remove(key, h)
		g.mu.Unlock()
		h.close(err)
	})
	return h
}

func (g *sharing) leave(key hubKey, h *hub) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if h.viewers--; h.viewers > 0 || g.hubs[key] != h {
		return
	}
	h.linger = time.AfterFunc(hubLinger, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if h.viewers == 0 {
			g.remove(key, h)
		}
	})
}

func (g *sharing) remove(key hubKey, h *hub) {
	if g.hubs[key] == h {
		delete(g.hubs, key)
	}
	if h.linger != nil {
		h.linger.Stop()
	}
	h.stop()
}

// wait returns when every hub has ended. The Client's lifetime must be over.
func (g *sharing) wait() {
	g.mu.Lock()
	clear(g.hubs) // no join is under way now, and none can follow
	g.mu.Unlock()
	g.running.Wait()
}

// coalesce lets viewers that catch up at the same time share a read. A nil g just reads.
func (g *sharing) coalesce(ctx context.Context, url string, read func() (reply, error)) (reply, error) {
	if g == nil {
		return read()
	}
	type outcome struct {
		reply
		abandoned bool // its caller left
	}
	for {
		select {
		case result := <-g.flights.DoChan(url, func() (any, error) {
			r, err := read()
			return outcome{r, err != nil && ctx.Err() != nil}, err
		}):
			if o, _ := result.Val.(outcome); !o.abandoned || ctx.Err() != nil {
				return o.reply, result.Err
			}
		case <-ctx.Done():
			return reply{}, interrupted(ctx)
		}
	}
}

// announce tells a hub's viewers where its loop stands.
func (l *loop) announce() {
	if l.hub != nil {
		l.hub.announce(l.state())
	}
}

// anchorHub starts a hub that has no floor at its first stamped event.
func (l *loop) anchorHub(e *Event) error {
	if e.stamp != 0 {
		l.begin([]Event{*e}, e.kind == kindRunning)
	}
	return l.deliver(e)
}

// handBack ends a hub that failed before it had a stamp. Its viewers retry.
func (l *loop) handBack(connected bool, err error) error {
	if retryable(err) && !errors.Is(err, errUnanchored) {
		l.reportFailure(connected, err, 0)
	}
	return err
}
