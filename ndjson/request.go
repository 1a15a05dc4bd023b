package ndjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/agentstream/agentstream/stream"
)

// A request is what a client asks of the handler.
type request struct {
	cursor  stream.Cursor
	body    []byte
	input   stream.Input
	control bool // an interrupt or an answer: it starts no stream
	custom  bool // HandlerOptions.Prompt makes the input
}

// rewind lets the app read the body again.
func (req *request) rewind(r *http.Request) {
	if req.body != nil {
		r.Body = io.NopCloser(bytes.NewReader(req.body))
	}
}

func (h *handler) parse(w http.ResponseWriter, r *http.Request) (req request, err error) {
	switch r.Method {
	case http.MethodGet:
		query, err := url.ParseQuery(r.URL.RawQuery)
		if err != nil { // it may have swallowed a cursor
			return req, badRequest(http.StatusBadRequest, "The query string is malformed.")
		}
		req.cursor = stream.Cursor(strings.TrimSpace(query.Get("cursor")))
		return req, nil
	case http.MethodPost:
	default:
		w.Header().Set("Allow", "GET, POST")
		return req, badRequest(http.StatusMethodNotAllowed, "The method must be GET or POST.")
	}
	if h.CrossOrigin.Check(r) != nil {
		return req, failure{status: http.StatusForbidden, code: "cross_site", message: "Cross-site requests are refused."}
	}
	tooLong := badRequest(http.StatusRequestEntityTooLarge, "The body is over %d bytes.", h.MaxBody)
	if r.ContentLength > h.MaxBody {
		return req, tooLong
	}
	if req.body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, h.MaxBody)); err != nil {
		if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
			return req, tooLong
		}
		return req, badRequest(http.StatusBadRequest, "The body could not be read.")
	}

	var body postBody
	malformed := json.Unmarshal(req.body, &body)
	req.control = body.Interrupt || body.Confirm != nil || body.ToolResult != nil
	if req.custom = !req.control && h.Prompt != nil; !req.custom {
		req.input, err = h.inputOf(body, malformed)
	}
	return req, err
}

type postBody struct {
	Message   *string `json:"message"`
	Interrupt bool    `json:"interrupt"`
	Confirm   *struct {
		ID     string `json:"id"`
		Allow  *bool  `json:"allow"`
		Reason string `json:"reason"`
	} `json:"confirm"`
	ToolResult *struct {
		ID      string `json:"id"`
		Text    string `json:"text"`
		IsError bool   `json:"is_error"`
	} `json:"tool_result"`
}

// inputOf builds an input from the few things that a client may say. Other
// fields are the app's, for resolve to read, and never reach the API.
func (h *handler) inputOf(body postBody, malformed error) (stream.Input, error) {
	refuse := func(format string, args ...any) (stream.Input, error) {
		return stream.Input{}, badRequest(http.StatusBadRequest, format, args...)
	}
	if malformed != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](malformed); ok && wrong.Field != "" {
			return refuse("%q cannot be a JSON %s.", wrong.Field, wrong.Value)
		}
		return refuse("The body must be a JSON object.")
	}
	given := 0
	for _, present := range []bool{body.Message != nil, body.Interrupt, body.Confirm != nil, body.ToolResult != nil} {
		if present {
			given++
		}
	}
	switch confirm, result := body.Confirm, body.ToolResult; {
	case given != 1:
		return refuse(`The body must have exactly one of "message", "interrupt", "confirm" and "tool_result".`)
	case body.Interrupt:
		return stream.Interrupt(), nil
	case body.Message != nil && strings.TrimSpace(*body.Message) == "":
		return refuse(`"message" is empty.`)
	case body.Message != nil:
		return stream.Message(*body.Message), nil
	case confirm != nil && (confirm.ID == "" || confirm.Allow == nil):
		return refuse(`"confirm" needs "id" and "allow".`)
	case confirm != nil && *confirm.Allow:
		return stream.Allow(confirm.ID), nil
	case confirm != nil:
		return stream.Deny(confirm.ID, confirm.Reason), nil
	case !h.ToolResults:
		return stream.Input{}, badRequest(http.StatusForbidden, `This endpoint does not take "tool_result".`)
	case result.ID == "":
		return refuse(`"tool_result" needs "id".`)
	case result.IsError:
		return stream.CustomToolError(result.ID, result.Text), nil
	default:
		return stream.CustomToolResult(result.ID, result.Text), nil
	}
}
