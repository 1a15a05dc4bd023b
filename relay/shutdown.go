package relay

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/agentstream/agentstream/internal/serving"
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
	life := serving.LifeOf(server)
	life.Close()
	err := server.Shutdown(ctx)
	if life.Wait(ctx) {
		return err
	}
	life.Abort()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortWait)
	defer cancel()
	life.Wait(grace)
	return fmt.Errorf("relay: tools or hooks were still running, and were cancelled: %w", ctx.Err())
}
