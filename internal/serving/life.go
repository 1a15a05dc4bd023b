package serving

import (
	"context"
	"math"
	"net/http"
	"runtime"
	"sync"
	"weak"

	"golang.org/x/sync/semaphore"
)

// A Life is the stage that a server has reached, and the work that it has besides requests.
type Life struct {
	Closing, Aborted context.Context // end when a shutdown begins, and when it has waited enough
	Close, Abort     context.CancelFunc
	work             *semaphore.Weighted // each piece holds 1
}

func newLife() *Life {
	l := &Life{work: semaphore.NewWeighted(math.MaxInt32)}
	l.Closing, l.Close = context.WithCancel(context.Background())
	l.Aborted, l.Abort = context.WithCancel(context.Background())
	return l
}

// Start runs f in the background, where a shutdown waits for it.
func (l *Life) Start(f func()) {
	counted := l.work.TryAcquire(1) // not if the wait has begun
	go func() {
		if counted {
			defer l.work.Release(1)
		}
		f()
	}()
}

// Wait reports whether all work has ended by the time that ctx does.
func (l *Life) Wait(ctx context.Context) bool {
	ended := l.work.TryAcquire(math.MaxInt32) || l.work.Acquire(ctx, math.MaxInt32) == nil
	if ended {
		l.work.Release(math.MaxInt32)
	}
	return ended
}

// lives maps a weak pointer to each server that has relayed to its life.
// RegisterOnShutdown cannot be undone, so it is called once a server.
var lives sync.Map

// LifeOf returns a server's life. Without a server, nothing ever shuts down.
func LifeOf(server *http.Server) *Life {
	if server == nil {
		return newLife()
	}
	key := weak.Make(server)
	known, ok := lives.Load(key)
	if !ok {
		l := newLife()
		server.RegisterOnShutdown(l.Close)
		if known, ok = lives.LoadOrStore(key, l); !ok {
			runtime.AddCleanup(server, func(key weak.Pointer[http.Server]) { lives.Delete(key) }, key)
		}
	}
	return known.(*Life)
}

// ServerOf returns the server of a request, or nil.
func ServerOf(r *http.Request) *http.Server {
	server, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	return server
}
