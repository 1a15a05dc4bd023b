package ndjson

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"net/http"
	"time"

	"github.com/agentstream/agentstream/internal/exchange"
	"github.com/agentstream/agentstream/internal/pace"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// HandlerOptions adjust [NewHandler]. Nil means the defaults.
type HandlerOptions struct {
	// Options shape the response. Cursor is taken from each request.
	Options

	// Previews streams messages as they are written, in delta lines.
	Previews bool

	// Threads lets a client read the threads of its own session, with GET ?session_thread=…. It then
	// sees each subagent's tasks, messages and reports, and the names of its tools.
	Threads bool

	// Prompt builds a turn's input from a POST of your own design, in place of {"message":…}. It runs
	// after resolve, for any body but an interrupt or an answer. If it makes another input of a
	// repeated POST, that is not sent either, but its client hears only send_unknown.
	Prompt func(*http.Request) (stream.Input, error)

	// These are documented in [relay.Options]. ToolResults also turns on CustomToolInput.
	Tools          map[string]stream.ToolFunc
	ToolTimeout    time.Duration
	OnTurn         func(ctx context.Context, session *stream.Session, cursor stream.Cursor)
	ToolResults    bool
	MaxBody        int64
	MaxAttachments int64
	TimeLimit      time.Duration
	CrossOrigin    *http.CrossOriginProtection
	Logger         *slog.Logger
}

// NewHandler returns an endpoint for one conversation per request:
//
//	POST {"message":"…"}                    sends it, and streams that turn; once for each ?message_id=…
//	GET                                     replays the conversation, and the running turn to its end
//	GET ?cursor=…                           resumes
//	GET ?follow=1&turns=10                  replays the last ten turns, and goes on across turns
//	GET ?session_thread=…                   reads a subagent's thread; only with [HandlerOptions.Threads]
//	POST {"interrupt":true}                 204
//	POST {"confirm":{"id":…,"allow":…}}     204; "reason" may explain a refusal
//	POST {"tool_result":{"id":…,"text":…}}  204; only with [HandlerOptions.ToolResults]
//
// With "Accept: text/event-stream" the lines go out as server-sent events. docs/protocol.md has the rest.
//
// resolve runs on every well-formed request. It authenticates the caller, and returns their session;
// it may read the body. If they have none, it creates one for a request that [relay.NeedsSession], and
// may otherwise return nil and no error. The handler takes no session id from the client. To refuse,
// return a [*Refusal]. NewHandler panics if resolve is nil.
func NewHandler(resolve func(*http.Request) (*stream.Session, error), opts *HandlerOptions) http.Handler {
	h := &handler{}
	if opts != nil {
		h.HandlerOptions = *opts
	}
	h.endpoint = exchange.NewEndpoint(resolve, &relay.Options{
		Timing: h.timing(), Tools: h.Tools, ToolTimeout: h.ToolTimeout, OnTurn: h.OnTurn, ToolResults: h.ToolResults,
		MaxBody: h.MaxBody, MaxAttachments: h.MaxAttachments, TimeLimit: h.TimeLimit, CrossOrigin: h.CrossOrigin, Logger: h.Logger,
	}, h.Previews)
	h.Cursor = ""
	return h
}

type handler struct {
	HandlerOptions
	endpoint *exchange.Endpoint
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	out := newResponse(r, &h.Options)
	h.endpoint.Serve(w, r, out, func(x *exchange.Exchange) error {
		out.narrator = x.Narrator()
		out.narrator.CustomInput = h.CustomToolInput || h.ToolResults
		q, err := parseQuery(r, out.frames)
		switch {
		case err != nil:
			return err
		case r.Method == http.MethodPost:
			return h.post(w, x, out, q.messageID)
		case q.thread != "" && !h.Threads:
			return exchange.Refuse(http.StatusForbidden, "This endpoint does not serve threads.")
		case q.ended:
			return noContent(w, nil)
		case q.messageID != "":
			return noContent(w, mayRepeat(x, q.age))
		}
		return get(x, out, q)
	})
}

// noContent answers a request that has no lines, unless it has failed.
func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.Header().Set("Cache-Control", "no-store")
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// post refuses a bad request before resolve, which may create a session. The effects of
// an interrupt or an answer show in the response that is already open.
func (h *handler) post(w http.ResponseWriter, x *exchange.Exchange, out *response, id string) error {
	body, err := h.parseBody(x)
	if err != nil {
		return err
	}
	if _, err := x.Resolve(!body.control()); err != nil {
		return err
	}
	switch confirm, result := body.Confirm, body.ToolResult; {
	case body.Interrupt:
		return noContent(w, x.Stop(id))
	case confirm != nil:
		_, err := x.Answer(id, exchange.Answer{CallID: confirm.ID, OK: *confirm.Allow, Text: confirm.Reason})
		return noContent(w, err)
	case result != nil:
		_, err := x.Answer(id, exchange.Answer{CallID: result.ID, Result: true, OK: !result.IsError, Text: result.Text})
		return noContent(w, err)
	case h.Prompt == nil:
		return x.Stream(x.Turn(body.input, id, stream.OnHealth(out.health)))
	}
	input, err := h.Prompt(x.Request())
	if err != nil {
		return err
	}
	return x.Stream(replacing(stream.ErrKeyReused, stream.ErrUnknownOutcome, x.Turn(input, id, stream.OnHealth(out.health))))
}

// mayRepeat answers a reader that asks whether it is safe to repeat a POST.
func mayRepeat(x *exchange.Exchange, age time.Duration) error {
	if _, err := x.Resolve(false); err != nil {
		return err
	}
	return x.CheckRepeat(age)
}

func get(x *exchange.Exchange, out *response, q query) error {
	session, err := x.Resolve(false)
	if err != nil {
		return err
	}
	out.resume(q.cursor)
	out.down = q.report
	opts := []stream.Option{stream.Before(q.before), stream.OnHealth(out.health)}
	source := func(ctx context.Context) iter.Seq2[stream.Event, error] {
		if q.report {
			_ = out.say(Line{Type: TypeHeartbeat})
		}
		if q.thread != "" {
			return x.ThreadEvents(ctx, q.thread, q.cursor, opts...)
		}
		if err := findStart(ctx, session, out, q); err != nil {
			return func(yield func(stream.Event, error) bool) { yield(stream.Event{}, err) }
		}
		return x.Events(ctx, out.opts.Cursor, opts...)
	}
	if q.follow {
		opts, source = append(opts, stream.Follow()), replacing(stream.ErrTimeLimit, relay.ErrSegmentOver, source)
	}
	return x.Stream(source)
}

// sessionPoll is how often a reader that follows a caller with no session has resolve asked again.
const sessionPoll = 3 * time.Second

// findStart gives out a cursor, if the request has none and does not start at the session's start.
func findStart(ctx context.Context, session *stream.Session, out *response, q query) error {
	switch {
	case q.cursor != "":
	case session == nil && q.follow:
		_ = out.say(Line{Type: TypeStatus, Kind: kindNoSession})
		_ = pace.Sleep(ctx, sessionPoll)
		return relay.ErrSegmentOver
	case session != nil && q.turns >= 0:
		start, err := session.TurnsBefore(ctx, q.before, q.turns)
		if err != nil || start == "" {
			return err
		}
		out.resume(start)
		return out.say(Line{Type: TypeEarlier, Cursor: start})
	}
	return nil
}

// replacing returns a source that fails with one error where another would with a second.
func replacing(from, to error, source relay.Source) relay.Source {
	return func(ctx context.Context) iter.Seq2[stream.Event, error] {
		return func(yield func(stream.Event, error) bool) {
			for event, err := range source(ctx) {
				if err != nil && errors.Is(err, from) {
					err = to
				}
				if !yield(event, err) {
					return
				}
			}
		}
	}
}
