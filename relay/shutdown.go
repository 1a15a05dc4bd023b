package relay

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"runtime"
	"sync"
	"time"
	"weak"

	"golang.org/x/sync/semaphore"
)

const (
	// shutdownWait bounds a Shutdown whose context does not.
	shutdownWait = 30 * time.Second
	// abortWait is for cancelled tools to tell the agent so.
	abortWait = 2 * time.Second
)

// Shutdown is server.Shutdown for a server whose handlers have [Options.Tools] or [Options.OnTurn].
// Responses end at once, and no more tools are started. It then waits for the tools and hooks
// that are running, until ctx ends, or for 30 seconds if ctx has no deadline. Any that are left are
// cancelled and get 2 more seconds, and the error says so. Call [stream.Client.Close] after it.
func Shutdown(ctx context.Context, server *http.Server) error {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, shutdownWait)
		defer cancel()
	}
	life := lifeOf(server)
	life.close()
	err := server.Shutdown(ctx)
	if life.wait(ctx) {
		return err
	}
	life.abort()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortWait)
	defer cancel()
	life.wait(grace)
	return fmt.Errorf("relay: tools or hooks were still running, and were cancelled: %w", ctx.Err())
}

// A life is the stage that a server has reached, and the work that it has besides requests.
type life struct {
	closing, aborted context.Context // end when a shutdown begins, and when it has waited enough
	close, abort     context.CancelFunc
	work             *semaphore.Weighted // each piece holds 1
}

func newLife() *life {
	l := &life{work: semaphore.NewWeighted(math.MaxInt32)}
	l.closing, l.close = context.WithCancel(context.Background())
	l.aborted, l.abort = context.WithCancel(context.Background())
	return l
}

// start runs f in the background, where a shutdown waits for it.
func (l *life) start(f func()) {
	counted := l.work.TryAcquire(1) // not if the wait has begun
	go func() {
		if counted {
			defer l.work.Release(1)
		}
		f()
	}()
}

// wait reports whether all work has ended by the time that ctx does.
func (l *life) wait(ctx context.Context) bool {
	ended := l.work.TryAcquire(math.MaxInt32) || l.work.Acquire(ctx, math.MaxInt32) == nil
	if ended {
		l.work.Release(math.MaxInt32)
	}
	return ended
}

// lives maps a weak pointer to each server that has relayed to its life.
// RegisterOnShutdown cannot be undone, so it is called once a server.
var lives sync.Map

// lifeOf returns a server's life. Without a server, nothing ever shuts down.
func lifeOf(server *http.Server) *life {
	if server == nil {
		return newLife()
	}
	key := weak.Make(server)
	known, ok := lives.Load(key)
	if !ok {
		l := newLife()
		server.RegisterOnShutdown(l.close)
		if known, ok = lives.LoadOrStore(key, l); !ok {
			runtime.AddCleanup(server, func(key weak.Pointer[http.Server]) { lives.Delete(key) }, key)
		}
	}
	return known.(*life)
}

func serverOf(r *http.Request) *http.Server {
	server, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	return server
}
