// Package exchange is what the handlers of packages ndjson, aisdk and agui have in common: sending once, and
// the work that outlives a browser. An [Endpoint] serves each request as an [Exchange], and a [Narrator] says
// what a browser may know of each event.
package exchange

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/http"
	"time"

	"github.com/agentstream/agentstream/internal/serving"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// An Endpoint is one handler's share of this package. It is safe for concurrent use.
type Endpoint struct {
	opts    relay.Options
	resolve func(*http.Request) (*stream.Session, error)
	loop    []stream.Option // for every loop, so that they can share a stream
	born    time.Time
	store   stream.Store // for sessions whose Client was given none
	workers workers
}

// NewEndpoint returns an Endpoint, whose loops have [stream.Previews] if previews is set. It panics if
// resolve is nil.
//
// resolve authenticates the caller, and returns their session; it may read the body. If they have none
// yet, it returns nil and no error, unless the request [relay.NeedsSession]. To refuse, it returns a [*relay.Refusal].
func NewEndpoint(resolve func(*http.Request) (*stream.Session, error), opts *relay.Options, previews bool) *Endpoint {
	if resolve == nil {
		panic("agentstream: a handler needs a resolve function")
	}
	e := &Endpoint{resolve: resolve, born: time.Now(), store: stream.NewMemoryStore()}
	if opts != nil {
		e.opts = *opts
	}
	o := &e.opts
	o.Tools = maps.Clone(o.Tools)
	o.MaxBody, o.MaxAttachments = serving.OrElse(o.MaxBody, 1<<20), max(cmp.Or(o.MaxAttachments, 5<<20), 0)
	o.TimeLimit, o.ToolTimeout = serving.OrElse(o.TimeLimit, 20*time.Minute), serving.OrElse(o.ToolTimeout, 5*time.Minute)
	o.CrossOrigin = cmp.Or(o.CrossOrigin, http.NewCrossOriginProtection())
	if previews {
		e.loop = []stream.Option{stream.Previews()}
	}
	return e
}

// Serve refuses a cross-site POST and any method but GET and POST, and otherwise calls serve. If that fails
// before it has called [Exchange.Stream], the format refuses the request. An error that the client cannot mend is logged.
func (e *Endpoint) Serve(w http.ResponseWriter, r *http.Request, format relay.Format, serve func(*Exchange) error) {
	x := &Exchange{endpoint: e, w: w, r: r, format: format, began: time.Now(), life: serving.LifeOf(serving.ServerOf(r))}
	var err error
	switch {
	case e.opts.CrossOrigin.Check(r) != nil:
		err = crossSite
	case r.Method != http.MethodGet && r.Method != http.MethodPost:
		w.Header().Set("Allow", "GET, POST")
		err = Refuse(http.StatusMethodNotAllowed, "The method must be GET or POST.")
	default:
		err = serve(x)
	}
	if err == nil {
		return
	}
	if !x.streamed {
		serving.SetHeaders(w)
		format.Refuse(w, relay.FailureOf(err))
	}
	if worthLogging(relay.FailureOf(err)) && !interruptedBy(r.Context(), err) {
		e.log(r.Context(), "relay failed", "cause", err)
	}
}

func interruptedBy(ctx context.Context, err error) bool {
	return ctx.Err() != nil && serving.Interruption(ctx, err)
}

func (e *Endpoint) log(ctx context.Context, what string, details ...any) {
	cmp.Or(e.opts.Logger, slog.Default()).ErrorContext(ctx, "agentstream: "+what, details...)
}

// options returns the options of a loop.
func (e *Endpoint) options(own ...stream.Option) []stream.Option { return append(own, e.loop...) }
