package ndjson

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/agentstream/agentstream/internal/exchange"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

const maxMessageID = 200

// A query is what a request asks for, apart from its body.
type query struct {
	cursor, before stream.Cursor
	thread         string
	turns          int // less than zero for all
	follow         bool
	report         bool // the client wants to hear at once that the relay is there, and when the upstream is
	ended          bool // an EventSource has had the end

	messageID string
	age       time.Duration // of the first POST with that id
}

func parseQuery(r *http.Request, sse *frames) (q query, err error) {
	values, malformed := url.ParseQuery(r.URL.RawQuery)
	text := func(name string) string { return strings.TrimSpace(values.Get(name)) }
	if r.Method == http.MethodPost {
		if q.messageID = cmp.Or(text("message_id"), strings.TrimSpace(r.Header.Get("Idempotency-Key"))); len(q.messageID) > maxMessageID {
			return q, exchange.BadRequest("The message's id is over %d bytes.", maxMessageID)
		}
		return q, nil
	}
	number := func(name string) int {
		n, wrong := exchange.WholeNumber(values, name)
		err = cmp.Or(wrong, err)
		return n
	}
	flag := func(name string) bool {
		on, wrong := strconv.ParseBool(cmp.Or(text(name), strconv.FormatBool(values.Has(name))))
		if wrong != nil {
			err = exchange.BadRequest("%q must be 1 or 0.", name)
		}
		return on
	}
	q = query{
		cursor: stream.Cursor(text("cursor")), before: stream.Cursor(text("before")), turns: number("turns"),
		follow: flag("follow"), report: flag("report"), messageID: text("message_id"), thread: text("session_thread"),
	}
	if q.messageID != "" {
		q.age = time.Duration(number("age")) * time.Millisecond
	}
	if sse != nil { // an EventSource repeats its first URL
		q.cursor, q.ended, q.report = cmp.Or(sse.had.cursor, q.cursor), sse.had.note == noteEnd, q.report || sse.had.note == noteDown
		sse.had.cursor = q.cursor
	}
	switch {
	case malformed != nil: // it may have swallowed a cursor
		err = exchange.BadRequest("The query string is malformed.")
	case q.follow && q.before != "":
		err = exchange.BadRequest(`"follow" cannot go with "before".`)
	case q.thread != "" && (q.turns >= 0 || q.before != ""):
		err = exchange.BadRequest(`"session_thread" cannot go with "turns" or "before".`)
	case q.age < 0 && err == nil:
		err = exchange.BadRequest("A message must be sent with POST. A redirect may have made this a GET.")
	}
	return q, err
}

// A postBody is the few things that a client may say. Other fields are the app's, for
// resolve to read, and never reach the API.
type postBody struct {
	Message     *string            `json:"message"`
	Attachments []relay.Attachment `json:"attachments"`
	Interrupt   bool               `json:"interrupt"`
	Confirm     *struct {
		ID     string `json:"id"`
		Allow  *bool  `json:"allow"`
		Reason string `json:"reason"`
	} `json:"confirm"`
	ToolResult *struct {
		ID      string `json:"id"`
		Text    string `json:"text"`
		IsError bool   `json:"is_error"`
	} `json:"tool_result"`

	input stream.Input // of the message, unless HandlerOptions.Prompt is to make it
}

// control reports whether the body is an interrupt or an answer, which starts no stream.
func (b *postBody) control() bool { return b.Interrupt || b.Confirm != nil || b.ToolResult != nil }

func (h *handler) parseBody(x *exchange.Exchange) (b postBody, err error) {
	text, err := x.Body(h.Prompt == nil)
	if err != nil {
		return b, err
	}
	malformed := json.Unmarshal(text, &b)
	if h.Prompt != nil && !b.control() {
		return b, nil
	}
	size := len(text)
	for _, a := range b.Attachments {
		size -= len(a.Data)
	}
	if err := cmp.Or(x.CheckSize(size), b.check(malformed)); err != nil {
		return b, err
	}
	switch {
	case b.ToolResult != nil && !h.ToolResults:
		err = exchange.Refuse(http.StatusForbidden, `This endpoint does not take "tool_result".`)
	case !b.control():
		b.input, err = x.Message(*cmp.Or(b.Message, new("")), b.Attachments)
	}
	return b, err
}

func (b *postBody) check(malformed error) error {
	given := 0
	for _, present := range []bool{b.Message != nil || len(b.Attachments) > 0, b.Interrupt, b.Confirm != nil, b.ToolResult != nil} {
		if present {
			given++
		}
	}
	switch wrong, _ := errors.AsType[*json.UnmarshalTypeError](malformed); {
	case wrong != nil && wrong.Field != "":
		return exchange.BadRequest("%q cannot be a JSON %s.", wrong.Field, wrong.Value)
	case malformed != nil:
		return exchange.BadRequest("The body must be a JSON object.")
	case given != 1:
		return exchange.BadRequest(`The body must have exactly one of "message", "interrupt", "confirm" and "tool_result".`)
	case b.Confirm != nil && (b.Confirm.ID == "" || b.Confirm.Allow == nil):
		return exchange.BadRequest(`"confirm" needs "id" and "allow".`)
	case b.ToolResult != nil && b.ToolResult.ID == "":
		return exchange.BadRequest(`"tool_result" needs "id".`)
	}
	return nil
}
