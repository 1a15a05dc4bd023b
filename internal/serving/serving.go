// Package serving has what packages relay and exchange both know of a server and its requests.
package serving

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/agentstream/agentstream/stream"
)

// SendGrace is how long a send may outlast its request.
const SendGrace = 30 * time.Second

// NeedsKey is the context key of whether a request needs a session.
type NeedsKey struct{}

// SetHeaders sets the headers that every response has.
func SetHeaders(w http.ResponseWriter) {
	header := w.Header()
	header.Set("Cache-Control", "no-store, no-transform")
	header.Set("X-Accel-Buffering", "no") // nginx
	header.Set("X-Content-Type-Options", "nosniff")
}

// OrElse returns value if it is positive, and otherwise the default.
func OrElse[T ~int64](value, usual T) T {
	if value <= 0 {
		return usual
	}
	return value
}

// Interruption reports whether err only says that ctx has ended.
func Interruption(ctx context.Context, err error) bool {
	return !errors.Is(err, stream.ErrUnknownOutcome) &&
		(errors.Is(err, ctx.Err()) || errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx)))
}

// Outlast returns a context that ends SendGrace after ctx. release takes the grace
// away, or ends the context now.
func Outlast(ctx context.Context) (lasting context.Context, release func(now bool)) {
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	graced, endGrace := context.WithCancel(context.Background())
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-graced.Done():
		case <-time.After(SendGrace):
		}
		cancel()
	})
	return lasting, func(now bool) {
		if endGrace(); now {
			stop()
			cancel()
		}
	}
}
