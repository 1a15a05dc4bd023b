// Package aisdk serves a session to useChat, of Vercel's AI SDK 5, 6 and 7. docs/frontends.md has the client's side.
package aisdk

import (
	"net/http"
	"strings"

	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/relay/internal/chat"
	"github.com/agentstream/agentstream/stream"
)

// NewHandler returns an endpoint to mount at both API and API/:
//
//	POST API              sends the newest message, or the answers in it, and streams the reply
//	GET  API/{id}         the history, as a JSON array of messages; ?turns=10 for the last ten
//	GET  API/{id}/stream  the last reply from its start, or 204 if there is none
//	POST API/{id}/stop    interrupts the agent; 204
//
// resolve is as for ndjson.NewHandler. r.PathValue("chat") is the client's id for the chat, which
// is not to be trusted, and the body has only the newest message. Nil opts are the defaults.
// NewHandler panics if resolve is nil.
func NewHandler(resolve func(*http.Request) (*stream.Session, error), opts *relay.Options) http.Handler {
	return chat.NewHandler(resolve, opts, func(r *http.Request) chat.Dialect {
		return &dialect{version5: strings.TrimSpace(r.Header.Get("AI-SDK-Version")) == "5"}
	})
}

type dialect struct {
	// version5 has no approvals, so they go to it as tools whose output is the answer.
	version5 bool
	// shown says that this response has changed the message since its last step began.
	shown bool
}

// Cut is an error to a stock client. Its name tells a resuming fetch that it is not one.
func (*dialect) Cut() string {
	return "event: cut\n" + `data: {"type":"error","errorText":"The response was cut before the answer ended."}` + "\n\n"
}

// Refusal is plain, since the client shows the body as the error's message.
func (*dialect) Refusal(f relay.Failure) (string, []byte) {
	return "text/plain; charset=utf-8", []byte(f.Message)
}
