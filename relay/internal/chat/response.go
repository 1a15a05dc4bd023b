package chat

import (
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/go-faster/jx"

	"github.com/agentstream/agentstream/internal/exchange"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

const (
	// retryableHeader marks a refusal as the relay's own, rather than a proxy's.
	retryableHeader = "Agentstream-Retryable"
	// maxKept is the size of the largest buffer that is kept for the next event.
	maxKept = 256 << 10

	heartbeat = ":\n\n"
)

// nothing answers a request that has no frames.
var nothing = relay.Failure{Status: http.StatusNoContent}

// A response writes a run's beats as frames. It is the [relay.Format] of both dialects.
type response struct {
	run
	route
	dialect   Dialect
	historian Historian // nil if the dialect has snapshots
	x         *exchange.Exchange
	session   *stream.Session

	body    io.Writer
	err     error // of a write
	unnamed bool  // frames get no id, since the client cannot go on from them
	down    bool  // the client has been told that the upstream is

	pending, id []byte
	data        jx.Writer
	scratch     codec
}

func newResponse(dialect Dialect) *response {
	out := &response{dialect: dialect}
	out.historian, _ = dialect.(Historian)
	out.sink = out.frame
	return out
}

func (out *response) frame(b *Beat) {
	out.data.Reset()
	if out.dialect.Spell(&out.data, b); len(out.data.Buf) > 0 {
		out.put(out.data.Buf)
	}
}

func (out *response) put(data []byte) {
	if out.id = out.id[:0]; !out.unnamed {
		out.frames++
		out.id = out.appendID(out.id, &out.scratch)
	}
	if out.pending = relay.AppendFrame(out.pending, out.id, data); len(out.pending) > maxKept {
		_ = out.flush() // the next flush has the error too
	}
}

func (out *response) flush() error {
	if len(out.pending) > 0 && out.err == nil {
		_, out.err = out.body.Write(out.pending)
	}
	out.pending = out.pending[:0]
	return out.err
}

// release gives up the buffers that a large event has grown.
func (out *response) release() {
	if cap(out.pending) > 2*maxKept || cap(out.data.Buf) > maxKept {
		out.pending, out.data.Buf = nil, nil
	}
}

func (out *response) Begin(header http.Header, body io.Writer) []byte {
	out.body = body
	header.Set("Content-Type", relay.EventStream)
	return []byte(heartbeat)
}

// Encode begins the run at its first event, if nothing else has. That event is then the user's message.
func (out *response) Encode(event stream.Event) error {
	if !out.is(begun) {
		out.cursor = event.Cursor()
		out.begin(ReplyID(event.ID))
	}
	out.take(&event, out.narrate(&event))
	defer out.release()
	return out.flush()
}

// End has nothing to add to a run that has finished. Any failure that may pass is a cut.
func (out *response) End(err error) error {
	switch f := relay.FailureOf(err); {
	case err == nil, out.is(finished):
	case f == nothing: // a heartbeat has taken the status
		out.flags |= begun | finished
		out.put(nil)
	case errors.Is(err, relay.ErrSegmentOver), f.Retryable:
		if out.is(begun) && !f.Retryable {
			out.tell(Beat{Kind: Pause})
		}
		out.pending = append(out.pending, out.dialect.Cut()...)
	default:
		out.flags |= begun | finished
		out.tell(Beat{Kind: Fail, ID: f.Code, Text: exchange.Quote(f.Message)})
	}
	return out.flush()
}

func (out *response) Refuse(w http.ResponseWriter, f relay.Failure) {
	if f == nothing {
		w.Header().Del("Content-Type")
		w.WriteHeader(f.Status)
		return
	}
	contentType, body := out.dialect.Refusal(f)
	w.Header().Set("Content-Type", contentType)
	w.Header().Set(retryableHeader, strconv.FormatBool(f.Retryable))
	w.Header().Add("Access-Control-Expose-Headers", retryableHeader)
	w.WriteHeader(f.Status)
	_, _ = w.Write(body) // nobody is left to tell
}

// health is for [stream.OnHealth].
func (out *response) health(trouble error) {
	if down := trouble != nil; down != out.down && out.is(begun) {
		kind := "upstream_up"
		if out.down = down; down {
			kind = "upstream_down"
		}
		out.tell(Beat{Kind: Notice, ID: kind})
		_ = out.flush() // a failed write ends the loop
	}
}
