package exchange

import (
	"fmt"
	"net/http"

	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

var (
	upstreamDown = relay.FailureOf(stream.ErrUnreachable)
	rejected     = relay.FailureOf(&stream.APIError{Status: http.StatusBadRequest})

	callWaits    = relay.Failure{Status: http.StatusUnprocessableEntity, Code: "rejected", Message: "A tool call is waiting. Answer it, or stop the turn, first."}
	noThread     = relay.Failure{Status: http.StatusNotFound, Code: "no_thread", Message: "The session has no such thread."}
	crossSite    = relay.Failure{Status: http.StatusForbidden, Code: "cross_site", Message: "Cross-site requests are refused."}
	stoppedFirst = relay.Failure{Status: http.StatusConflict, Code: "stopped", Message: "The message was stopped before it was sent."}

	// unsafeRepeat answers the question whether a message may be sent again.
	unsafeRepeat = relay.Failure{Status: http.StatusConflict, Code: "send_unknown", Message: relay.FailureOf(stream.ErrUnknownOutcome).Message}
)

// Refuse returns the failure of a request that its client must mend. The message names what is wrong.
func Refuse(status int, format string, args ...any) relay.Failure {
	return relay.Failure{Status: status, Code: "bad_request", Message: fmt.Sprintf(format, args...)}
}

// BadRequest is [Refuse] with status 400.
func BadRequest(format string, args ...any) relay.Failure {
	return Refuse(http.StatusBadRequest, format, args...)
}

// worthLogging leaves out what the client or the app's own refusal caused.
func worthLogging(f relay.Failure) bool {
	return f == rejected || f.Status >= 500 && f.Code != "refused" && f.Code != "time_limit"
}
