package ndjson

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"log/slog"
	"net/http"
	"time"

	"github.com/agentstream/agentstream/stream"
)

// HandlerOptions adjust [NewHandler]. Nil means the defaults.
type HandlerOptions struct {
	// Options shape the response. Cursor is taken from each request.
	Options

	// Previews streams messages as they are written, in delta lines.
	Previews bool

	// Prompt builds a turn's input from a POST of your own design, in place of
	// {"message":…}. It runs after resolve, for any body but an interrupt or an answer.
	Prompt func(*http.Request) (stream.Input, error)

	// ToolResults lets the client answer custom tool calls. It turns on CustomToolInput.
	ToolResults bool

	// MaxBody limits a request's body. The default is 1 MiB.
	MaxBody int64

	// TimeLimit ends a response with a retryable error. The default is 20 minutes.
	TimeLimit time.Duration

	// CrossOrigin decides which POSTs are cross-site. The default trusts no other origin.
	CrossOrigin *http.CrossOriginProtection

	// Logger gets the errors whose text the client does not. The default is [slog.Default].
	Logger *slog.Logger
}

// NewHandler returns an endpoint for one conversation per request:
//
//	POST {"message":"…"}                    sends it, and streams that turn
//	GET ?cursor=…                           resumes
//	GET                                     replays the conversation, and the running turn to its end
//	POST {"interrupt":true}                 204
//	POST {"confirm":{"id":…,"allow":…}}     204; "reason" may explain a refusal
//	POST {"tool_result":{"id":…,"text":…}}  204; only with [HandlerOptions.ToolResults]
//
// resolve runs on every well-formed request. It authenticates the caller, and picks
// or creates the session; it may read the body. The handler takes no session id from
// the client. To refuse, return a [*Refusal]. NewHandler panics if resolve is nil.
func NewHandler(resolve func(*http.Request) (*stream.Session, error), opts *HandlerOptions) http.Handler {
	if resolve == nil {
		panic("ndjson: NewHandler needs a resolve function")
	}
	h := &handler{resolve: resolve}
	if opts != nil {
		h.HandlerOptions = *opts
	}
	if h.MaxBody <= 0 {
		h.MaxBody = 1 << 20
	}
	h.CrossOrigin = cmp.Or(h.CrossOrigin, http.NewCrossOriginProtection())
	h.CustomToolInput = h.CustomToolInput || h.ToolResults
	if h.TimeLimit > 0 {
		h.loop = append(h.loop, stream.TimeLimit(h.TimeLimit))
	}
	if h.Previews {
		h.loop = append(h.loop, stream.Previews())
	}
	return h
}

type handler struct {
	HandlerOptions
	resolve func(*http.Request) (*stream.Session, error)
	loop    []stream.Option
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	began := time.Now()
	if server, ok := r.Context().Value(http.ServerContextKey).(*http.Server); ok {
		shutdownOf(server) // so that a shutdown during resolve is not missed
	}
	req, session, err := h.prepare(w, r)
	switch {
	case err != nil:
		failureOf(err).respond(w)
	case req.control:
		err = send(w, r, session, req.input)
	default:
		opts := h.Options
		if opts.Cursor = req.cursor; opts.Segment > 0 {
			// The host's clock has been running since the request came in.
			opts.Segment = max(opts.Segment-time.Since(began), opts.Segment/4)
		}
		err = Relay(w, r, h.source(r, session, req), &opts)
	}
	if err != nil && failureOf(err).worthLogging() {
		cmp.Or(h.Logger, slog.Default()).ErrorContext(r.Context(), "agentstream: relay failed", "cause", err)
	}
}

// prepare does all that comes before the first call to the API. A bad request is
// refused before resolve, which may create a session.
func (h *handler) prepare(w http.ResponseWriter, r *http.Request) (req request, session *stream.Session, err error) {
	if req, err = h.parse(w, r); err != nil {
		return req, nil, err
	}
	req.rewind(r)
	if session, err = h.resolve(r); err == nil && session == nil {
		err = errors.New("ndjson: resolve returned neither a session nor an error")
	}
	if err == nil && req.custom {
		req.rewind(r)
		req.input, err = h.Prompt(r)
	}
	return req, session, err
}

func (h *handler) source(r *http.Request, session *stream.Session, req request) source {
	return func(ctx context.Context) iter.Seq2[stream.Event, error] {
		if r.Method == http.MethodPost {
			return session.Turn(ctx, req.input, h.loop...)
		}
		return session.Events(ctx, append([]stream.Option{stream.After(req.cursor)}, h.loop...)...)
	}
}

// send passes on an interrupt or an answer. Its effects show in the response that is already open.
func send(w http.ResponseWriter, r *http.Request, session *stream.Session, input stream.Input) error {
	ctx, release := outlast(r.Context())
	defer release(true)
	if _, err := session.Send(ctx, input); err != nil {
		failureOf(err).respond(w)
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}
