package ndjson

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/agentstream/agentstream/stream"
)

// A Refusal is an error that chooses the response's status. Return one, wrapped
// or not, from resolve, from [HandlerOptions.Prompt] or from a source. The text of
// any other error stays private, and gives a 500.
type Refusal struct {
	Status  int    // from 400 to 599; anything else means 403
	Message string // sent to the client; the default is the status's name
}

// Error returns the status and the message.
func (r *Refusal) Error() string {
	return fmt.Sprintf("ndjson: refused with %d: %s", r.Status, r.Message)
}

// A failure is what a client may know of an error.
type failure struct {
	status    int
	code      string
	message   string
	retryable bool
}

func (f failure) Error() string { return "ndjson: " + f.message }

func (f failure) line() Line {
	return Line{Type: TypeError, Code: f.code, Message: f.message, Retryable: f.retryable}
}

// respond makes f the whole response.
func (f failure) respond(w http.ResponseWriter) {
	setHeaders(w)
	w.WriteHeader(f.status)
	line := f.line()
	_, _ = w.Write(line.appendTo(nil)) // nobody is left to tell
}

func badRequest(status int, format string, args ...any) failure {
	return failure{status: status, code: "bad_request", message: fmt.Sprintf(format, args...)}
}

var (
	internalFailure = failure{http.StatusInternalServerError, "internal", "The server failed.", false}
	upstreamDown    = failure{http.StatusBadGateway, "upstream_unavailable", "The agent's API is not available.", true}
	rejected        = failure{http.StatusUnprocessableEntity, "rejected", "The agent's API rejected the request.", false}
)

// knownFailures is in order of precedence: an error may wrap several.
var knownFailures = []struct {
	err error
	failure
}{
	{stream.ErrUnknownOutcome, failure{http.StatusBadGateway, "send_unknown", "The input may or may not have been sent.", false}},
	{stream.ErrCursor, failure{http.StatusBadRequest, "bad_cursor", "The cursor is damaged or belongs to another session.", false}},
	{stream.ErrDeleted, failure{http.StatusNotFound, "session_deleted", "The session does not exist.", false}},
	{stream.ErrNotProcessed, failure{http.StatusConflict, "not_processed", "The session stopped without taking up the input.", false}},
	{stream.ErrTooLarge, failure{http.StatusBadGateway, "too_large", "An event is too large.", false}},
	{stream.ErrTimeLimit, failure{http.StatusGatewayTimeout, "time_limit", "The time limit was reached.", true}},
	{stream.ErrClosed, failure{http.StatusServiceUnavailable, "shutting_down", "The server is shutting down.", true}},
}

func failureOf(err error) failure {
	if f, ok := errors.AsType[failure](err); ok {
		return f
	}
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		status := refusal.Status
		if status < 400 || status > 599 {
			status = http.StatusForbidden
		}
		return failure{status, "refused", cmp.Or(refusal.Message, http.StatusText(status)), status == http.StatusTooManyRequests || status > 501}
	}
	api, ok := errors.AsType[*stream.APIError](err)
	switch {
	case ok && errors.Is(err, stream.ErrTerminated): // the API's own 400
		return rejected
	case errors.Is(err, stream.ErrNotSent) && errors.Is(err, stream.ErrTimeLimit): // there is nothing to resume
		return upstreamDown
	}
	for _, known := range knownFailures {
		if errors.Is(err, known.err) {
			return known.failure
		}
	}
	switch {
	case ok && api.Status == http.StatusTooManyRequests:
		return failure{http.StatusServiceUnavailable, "rate_limited", "The agent's API is over its rate limit.", true}
	case ok && api.Status == http.StatusBadRequest:
		return rejected
	case ok && api.Status >= 300 && api.Status < 500: // the server's credentials are not the client's business
		return failure{http.StatusBadGateway, "upstream_error", "The agent's API refused the server's request.", false}
	case ok, errors.Is(err, stream.ErrUnreachable):
		return upstreamDown
	}
	return internalFailure
}

// worthLogging leaves out what the client or the app's own refusal caused.
func (f failure) worthLogging() bool {
	return f.code == "rejected" || f.status >= 500 && f.code != "refused" && f.code != "time_limit"
}
