package ndjson

import (
	"context"
	"io"
	"iter"
	"net/http"
	"strings"

	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// Relay writes the whole response to r: the lines of source's events, each flushed
// promptly, heartbeats in the silences, and one closing line.
//
// Relay owns the context that it gives to source. It cancels it when the client
// leaves or stops reading, when the segment is over, and when the server shuts down;
// the last two end the response with segment_end. None of that interrupts the
// agent.
//
// For a POST with no [Options.Cursor], the source is taken to begin by sending, as
// [stream.Session.Turn] does. Cancelling then waits for its first event, for up to 30
// seconds, so that the send is never half done and there is a cursor to resume from.
//
// A failure before the first line gets a real HTTP status, and a later one an error
// line. Either way Relay has answered, and returns the error for your log. It
// returns nil after done or segment_end, and when the client has left.
func Relay(w http.ResponseWriter, r *http.Request, source func(context.Context) iter.Seq2[stream.Event, error], opts *Options) error {
	out := &response{Encoder: NewEncoder(nil, opts)}
	if r.Method == http.MethodPost && out.opts.Cursor == "" {
		source = relay.Sending(source)
	}
	return relay.Stream(w, r, out, source, out.opts.timing())
}

// The kinds of status that are made from no event.
const (
	kindDown      = "upstream_down"
	kindUp        = "upstream_up"
	kindNoSession = "no_session"
)

// A response is the [relay.Format] of this package.
type response struct {
	*Encoder
	eventSource bool // the client is one, so that a status other than 200 stops it for good
	down        bool // the client may believe that the upstream is
}

// newResponse returns one in the form that r asks for.
func newResponse(r *http.Request, opts *Options) *response {
	out := &response{Encoder: NewEncoder(nil, opts)}
	accept := strings.ToLower(strings.Join(r.Header.Values("Accept"), ","))
	if strings.Contains(accept, relay.EventStream) && !strings.Contains(accept, ContentType) {
		out.frames = &frames{}
		if out.eventSource = r.Method == http.MethodGet; out.eventSource {
			out.frames.had = parsePlace(r.Header.Get("Last-Event-ID"))
		}
	}
	return out
}

func (out *response) Begin(header http.Header, body io.Writer) (heartbeat []byte) {
	out.w, heartbeat = body, (&Line{Type: TypeHeartbeat}).appendTo(nil, nil)
	if out.frames != nil {
		header.Set("Content-Type", relay.EventStream)
		return relay.AppendFrame(nil, nil, heartbeat)
	}
	header.Set("Content-Type", ContentType)
	return append(heartbeat, '\n')
}

func (out *response) End(err error) error { return out.Close(err) }

func (out *response) Refuse(w http.ResponseWriter, f relay.Failure) {
	if out.Begin(w.Header(), w); !out.eventSource || !f.Retryable {
		w.WriteHeader(f.Status)
	}
	_ = out.say(errorLine(f)) // nobody is left to tell
}

// health is for [stream.OnHealth].
func (out *response) health(trouble error) {
	if down := trouble != nil; down || out.down {
		line := Line{Type: TypeStatus, Kind: kindUp}
		if out.down = down; down {
			line.Kind = kindDown
		}
		_ = out.say(line) // a failed write ends the loop
	}
}
