package relay

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/agentstream/agentstream/internal/claim"
	"github.com/agentstream/agentstream/stream"
)

// A Refusal is an error that chooses the response's status. Return one, wrapped or not, from
// resolve or from a source. The text of any other error stays private, and gives a 500.
type Refusal struct {
	Status  int    // from 400 to 599; anything else means 403
	Message string // sent to the client; the default is the status's name
}

// Error returns the status and the message.
func (r *Refusal) Error() string {
	return fmt.Sprintf("relay: refused with %d: %s", r.Status, r.Message)
}

// A Failure is what a client may know of an error. docs/protocol.md lists the codes.
type Failure struct {
	Status    int
	Code      string
	Message   string
	Retryable bool
}

// Error returns the message.
func (f Failure) Error() string { return "relay: " + f.Message }

var (
	internalFailure = Failure{http.StatusInternalServerError, "internal", "The server failed.", false}
	upstreamDown    = Failure{http.StatusBadGateway, "upstream_unavailable", "The agent's API is not available.", true}
	rejected        = Failure{http.StatusUnprocessableEntity, "rejected", "The agent's API rejected the request. A tool call may be waiting, or the session may be over.", false}
	sendUnknown     = Failure{http.StatusBadGateway, "send_unknown", "The input may or may not have been sent.", false}
)

// knownFailures is in order of precedence: an error may wrap several.
var knownFailures = []struct {
	err error
	Failure
}{
	{stream.ErrCursor, Failure{http.StatusBadRequest, "bad_cursor", "The cursor is damaged or belongs to another session or thread.", false}},
	{stream.ErrDeleted, Failure{http.StatusNotFound, "session_deleted", "The session does not exist.", false}},
	{stream.ErrKeyReused, Failure{http.StatusConflict, "id_reused", "The message's id has been used for another message.", false}},
	{stream.ErrNotProcessed, Failure{http.StatusConflict, "not_processed", "The session stopped without taking up the input.", false}},
	{stream.ErrTooLarge, Failure{http.StatusBadGateway, "too_large", "An event is too large.", false}},
	{stream.ErrTimeLimit, Failure{http.StatusGatewayTimeout, "time_limit", "The time limit was reached.", true}},
	{stream.ErrClosed, Failure{http.StatusServiceUnavailable, "shutting_down", "The server is shutting down.", true}},
	{claim.ErrStore, Failure{http.StatusServiceUnavailable, "store_unavailable", "The server's store is not available.", true}},
}

// FailureOf returns what a client may know of err: a stable code, and none of its text.
func FailureOf(err error) Failure {
	if errors.Is(err, stream.ErrUnknownOutcome) {
		return sendUnknown
	}
	if f, ok := errors.AsType[Failure](err); ok {
		return f
	}
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		status := refusal.Status
		if status < 400 || status > 599 {
			status = http.StatusForbidden
		}
		return Failure{status, "refused", cmp.Or(refusal.Message, http.StatusText(status)), status == http.StatusTooManyRequests || status > 501}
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
			return known.Failure
		}
	}
	switch {
	case ok && api.Status == http.StatusTooManyRequests:
		return Failure{http.StatusServiceUnavailable, "rate_limited", "The agent's API is over its rate limit.", true}
	case ok && api.Status == http.StatusBadRequest:
		return rejected
	case ok && api.Status >= 300 && api.Status < 500: // the server's credentials are not the client's business
		return Failure{http.StatusBadGateway, "upstream_error", "The agent's API refused the server's request.", false}
	case ok, errors.Is(err, stream.ErrUnreachable):
		return upstreamDown
	}
	return internalFailure
}
