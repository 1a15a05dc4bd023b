// Package relay is what the handlers of packages ndjson, aisdk and agui have in common: a long HTTP
// response in any format, sending once, and the work that outlives a browser.
//
// An app needs only [Options], [Refusal], [NeedsSession], [SessionOf] and [Shutdown]. The rest is for
// writing a format: an [Endpoint] serves each request as an [Exchange], a [Narrator] says what a
// browser may know of each event, and a [Format] spells that.
package relay

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/http"
	"time"

	"github.com/agentstream/agentstream/stream"
)

// Options adjust a handler. Nil means the defaults.
type Options struct {
	Timing

	// Tools answer custom calls on the server, once each, whether or not a browser is there. The
	// browser hears that such a tool is used, and can neither see its input nor answer for it.
	// A tool's context has [SessionOf], and the values of some request for that session.
	// Stop a server that has Tools with [Shutdown].
	Tools map[string]stream.ToolFunc

	// ToolTimeout is how long one of the Tools may run. The default is 5 minutes.
	ToolTimeout time.Duration

	// OnTurn is called once for each turn that a message to the handler starts, as it starts, on a
	// goroutine of its own. A repeated message does not call it, on any replica that shares the
	// Store, and nor does one that joins a turn. The cursor follows the turn from its start:
	// [stream.Session.Wait] has its result and usage. ctx has the request's values, and ends only
	// when [Shutdown] has waited enough. A panic is logged.
	OnTurn func(ctx context.Context, session *stream.Session, cursor stream.Cursor)

	// ToolResults lets the client see the input of other custom calls, and answer them.
	ToolResults bool

	// MaxBody limits a message, apart from its attachments. The default is 1 MiB.
	MaxBody int64

	// MaxAttachments limits the bytes of a message's images and documents together. The default
	// is 5 MiB. Less than zero refuses them.
	MaxAttachments int64

	// TimeLimit ends a response, which the client may resume. The default is 20 minutes.
	TimeLimit time.Duration

	// CrossOrigin decides which POSTs are cross-site. The default trusts no other origin.
	CrossOrigin *http.CrossOriginProtection

	// Logger gets the errors whose text the client does not. The default is [slog.Default].
	Logger *slog.Logger
}

// An Endpoint is one handler's share of this package. It is safe for concurrent use.
type Endpoint struct {
	opts    Options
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
// yet, it returns nil and no error, unless the request [NeedsSession]. To refuse, it returns a [*Refusal].
func NewEndpoint(resolve func(*http.Request) (*stream.Session, error), opts *Options, previews bool) *Endpoint {
	if resolve == nil {
		panic("agentstream: a handler needs a resolve function")
	}
	e := &Endpoint{resolve: resolve, born: time.Now(), store: stream.NewMemoryStore()}
	if opts != nil {
		e.opts = *opts
	}
	o := &e.opts
	o.Tools = maps.Clone(o.Tools)
	o.MaxBody, o.MaxAttachments = orElse(o.MaxBody, 1<<20), max(cmp.Or(o.MaxAttachments, 5<<20), 0)
	o.TimeLimit, o.ToolTimeout = orElse(o.TimeLimit, 20*time.Minute), orElse(o.ToolTimeout, 5*time.Minute)
	o.CrossOrigin = cmp.Or(o.CrossOrigin, http.NewCrossOriginProtection())
	if previews {
		e.loop = []stream.Option{stream.Previews()}
	}
	return e
}

// Serve refuses a cross-site POST and any method but GET and POST, and otherwise calls serve. If that fails
// before it has called [Exchange.Stream], the format refuses the request. An error that the client cannot mend is logged.
func (e *Endpoint) Serve(w http.ResponseWriter, r *http.Request, format Format, serve func(*Exchange) error) {
	x := &Exchange{endpoint: e, w: w, r: r, format: format, began: time.Now(), life: lifeOf(serverOf(r))}
	var err error
	switch {
	case e.opts.CrossOrigin.Check(r) != nil:
		err = crossSite
	case r.Method != http.MethodGet && r.Method != http.MethodPost:
		w.Header().Set("Allow", "GET, POST")
		err = BadRequest("The method must be GET or POST.").With(http.StatusMethodNotAllowed)
	default:
		err = serve(x)
	}
	if err == nil {
		return
	}
	if !x.streamed {
		refuse(w, format, err)
	}
	if FailureOf(err).worthLogging() && !interruptedBy(r.Context(), err) {
		e.log(r.Context(), "relay failed", "cause", err)
	}
}

func interruptedBy(ctx context.Context, err error) bool {
	return ctx.Err() != nil && interruption(ctx, err)
}

func (e *Endpoint) log(ctx context.Context, what string, details ...any) {
	cmp.Or(e.opts.Logger, slog.Default()).ErrorContext(ctx, "agentstream: "+what, details...)
}

// options returns the options of a loop.
func (e *Endpoint) options(own ...stream.Option) []stream.Option { return append(own, e.loop...) }

type (
	needsKey   struct{}
	sessionKey struct{}
)

// NeedsSession tells resolve whether r sends a message. Only then need it create a session for a
// caller who has none.
func NeedsSession(r *http.Request) bool { return r.Context().Value(needsKey{}) == true }

// SessionOf returns the session that one of [Options.Tools] is called for, given its context.
func SessionOf(ctx context.Context) *stream.Session {
	session, _ := ctx.Value(sessionKey{}).(*stream.Session)
	return session
}
