package chat

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-faster/jx"

	"github.com/agentstream/agentstream/internal/exchange"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// A Dialect reads one request, and spells its response.
type Dialect interface {
	// Message takes each of a POST's messages in turn. It must not keep the bytes.
	Message([]byte) error
	// Request then takes the body, with only the newest message. If the client only resumes, just Chat is used.
	Request(body []byte) (Request, error)
	// Spell writes the JSON of a beat's frame, if it has one.
	Spell(*jx.Writer, *Beat)
	// Cut returns the end of a response that a stock client must not take for a run's end.
	Cut() string
	// Refusal returns a whole response's body.
	Refusal(relay.Failure) (contentType string, body []byte)
}

// A Historian is a Dialect with no Snapshot. Its client fetches the history, and is then told the last reply.
type Historian interface {
	History(*jx.Writer, []Round)
}

// NewHandler returns a handler that speaks a dialect.
func NewHandler(resolve func(*http.Request) (*stream.Session, error), opts *relay.Options, dialect func(*http.Request) Dialect) http.Handler {
	endpoint := exchange.NewEndpoint(resolve, opts, true)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r = r.Clone(r.Context()) // its body and its path's values are changed for resolve
		out := newResponse(dialect(r))
		endpoint.Serve(w, r, out, func(x *exchange.Exchange) error {
			out.x, out.narrator = x, x.Narrator()
			return out.serve(w)
		})
	})
}

// A route is what a request's URL and headers say.
type route struct {
	verb  string // "stream", "stop", or empty
	chat  string
	turns int           // less than zero for all
	age   time.Duration // of the first attempt at a repeated POST; less than zero if it is the first
	from  *place        // set if the client resumes
}

// parseRoute reads the path from its end, since only the app knows where the handler is mounted.
func parseRoute(r *http.Request) (ro route, err error) {
	rest, last, _ := strings.CutLast(strings.TrimSuffix(r.URL.EscapedPath(), "/"), "/")
	if last == "stream" && r.Method == http.MethodGet || last == "stop" && r.Method == http.MethodPost {
		ro.verb = last
		_, last, _ = strings.CutLast(rest, "/")
	}
	query := r.URL.Query()
	turns, badTurns := exchange.WholeNumber(query, "turns")
	age, badAge := exchange.WholeNumber(query, "age")
	err = cmp.Or(badAge, badTurns)
	ro.chat, _ = url.PathUnescape(last) // the server has parsed it
	ro.chat, ro.turns, ro.age = cmp.Or(query.Get("threadId"), ro.chat), turns, time.Duration(age)*time.Millisecond
	if id := strings.TrimSpace(r.Header.Get("Last-Event-ID")); id != "" && err == nil {
		ro.from = new(place)
		*ro.from, err = parsePlace(id)
	}
	return ro, err
}

// serve refuses a bad request before resolve, which may create a session.
func (out *response) serve(w http.ResponseWriter) (err error) {
	x := out.x
	if out.route, err = parseRoute(x.Request()); err != nil {
		return err
	}
	req, message := Request{Chat: out.chat}, stream.Input{}
	if x.Request().Method == http.MethodPost && out.verb == "" {
		if req, message, err = out.readRequest(); err != nil {
			return err
		}
	}
	x.Request().SetPathValue("chat", req.Chat)
	if out.session, err = x.Resolve(req.Prompt != nil); err != nil {
		return err
	}

	switch {
	case out.verb == "stop":
		return cmp.Or(x.Stop(x.Request().URL.Query().Get("message_id")), error(nothing))
	case out.from != nil:
		return out.stream(out.resume)
	case req.Prompt != nil:
		if err := x.CheckRepeat(out.age); err != nil {
			return err
		}
		return out.stream(out.prompt(req, message))
	case len(req.Answers) > 0:
		return out.stream(out.answer(req))
	case out.historian != nil && out.verb == "":
		return out.history(w)
	}
	return out.stream(out.rejoin)
}

// readRequest also returns the input of the request's Prompt.
func (out *response) readRequest() (req Request, message stream.Input, err error) {
	body, err := readBody(out.x, out.dialect.Message)
	if err != nil {
		return req, message, err
	}
	if req, err = out.dialect.Request(body); out.from != nil {
		return Request{Chat: req.Chat}, message, nil
	}
	for i := range req.Answers {
		a := &req.Answers[i]
		a.CallID, err = strings.TrimSuffix(a.CallID, afterApproval), cmp.Or(err, out.x.CheckSize(len(a.Text)))
	}
	if err != nil || req.Prompt == nil {
		return req, message, err
	}
	text := req.Prompt.text()
	if err := out.x.CheckSize(len(text)); err != nil {
		return req, message, err
	}
	message, err = out.x.Message(text, req.Prompt.Attachments)
	return req, message, err
}
