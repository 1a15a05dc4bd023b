// Package agui serves a session in the AG-UI protocol, to @ag-ui/client 1.x and to TanStack AI.
// docs/frontends.md has the client's side.
package agui

import (
	"cmp"
	"net/http"
	"uuid"

	"github.com/go-faster/jx"

	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/relay/internal/chat"
	"github.com/agentstream/agentstream/stream"
)

// NewHandler returns an endpoint to mount at both API and API/:
//
//	POST API              a run: sends the answers and any new message, or with neither rejoins
//	GET  API/{id}/stream  rejoins: a snapshot, and the turn under way; ?turns=10 for the last ten
//	POST API/{id}/stop    interrupts the agent; 204
//
// A request with Last-Event-ID sends nothing, and goes on after that frame.
//
// resolve is as for ndjson.NewHandler. r.PathValue("chat") is the client's id for the thread, which
// is not to be trusted, and the body has only the newest message. Nil opts are the defaults.
// NewHandler panics if resolve is nil.
func NewHandler(resolve func(*http.Request) (*stream.Session, error), opts *relay.Options) http.Handler {
	return chat.NewHandler(resolve, opts, func(r *http.Request) chat.Dialect {
		return &dialect{request: r, runID: r.URL.Query().Get("runId")}
	})
}

type dialect struct {
	request *http.Request
	runID   string
	thread  // what the POST's messages show
}

// writeRun writes the start of an event that names the run.
func (d *dialect) writeRun(w *jx.Writer, typ string) {
	if d.runID == "" {
		d.runID = uuid.New().String()
	}
	chat.Member(w, `{"type":`, typ)
	chat.Member(w, `,"threadId":`, cmp.Or(d.request.PathValue("chat"), "thread"))
	chat.Member(w, `,"runId":`, d.runID)
}

// Cut is half a frame. HttpAgent takes any other end for success, and an error would keep TanStack AI from resuming.
func (*dialect) Cut() string { return "data: the run was cut before its end" }

func (*dialect) Refusal(f relay.Failure) (string, []byte) {
	var w jx.Writer
	chat.Member(&w, `{"code":`, f.Code)
	chat.Member(&w, `,"message":`, f.Message)
	w.ObjEnd()
	return "application/json", w.Buf
}
