// Package relay has the options of the handlers in packages ndjson, aisdk and agui, and a long HTTP response in any format.
//
// An app needs only [Options], [Refusal], [NeedsSession], [SessionOf] and [Shutdown]. For a wire format of
// your own, give [Stream] a [Format]: it does the heartbeats, deadlines, segments and errors.
package relay

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/agentstream/agentstream/internal/calls"
	"github.com/agentstream/agentstream/internal/serving"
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

// An Attachment is an image or a document of a user's message, on its way from a browser or to one.
type Attachment struct {
	// Kind is "image" or "document". A browser need not give it.
	Kind      string `json:"kind,omitempty"`
	Name      string `json:"name,omitempty"` // the API keeps only a document's
	MediaType string `json:"media_type,omitempty"`
	// Data is in base64. A browser gets it back only for an image, and never a URL or a file's id.
	Data string `json:"data,omitempty"`
}

// NeedsSession tells resolve whether r sends a message. Only then need it create a session for a
// caller who has none.
func NeedsSession(r *http.Request) bool { return r.Context().Value(serving.NeedsKey{}) == true }

// SessionOf returns the session that a tool is called for, given its context: one of [Options.Tools], or of any loop.
func SessionOf(ctx context.Context) *stream.Session {
	session, _ := ctx.Value(calls.SessionKey{}).(*stream.Session)
	return session
}
