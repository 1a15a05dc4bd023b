package ndjson

import (
	"time"

	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// Options adjust an [Encoder] or [Relay]. Nil means the defaults.
type Options struct {
	// Cursor is where the source starts. A response in which no event comes ends with it.
	Cursor stream.Cursor

	// Raw writes each upstream event whole, as a line of [TypeEvent], in place of
	// the usual lines. That includes tool inputs, tool results and system messages,
	// so it is for proxies that you trust.
	Raw bool

	// CustomToolInput puts the input of a custom tool call in its action line.
	CustomToolInput bool

	// Map replaces the lines made from an event; there may be none. It may change,
	// drop or add lines, but not closing ones, and must not keep the slice. The
	// event's id and cursor are filled in afterwards.
	Map func(event stream.Event, lines []Line) []Line

	// The rest do not apply to an Encoder.

	// Heartbeat is the longest that a response stays silent. The default is 5 seconds.
	Heartbeat time.Duration

	// Segment ends a response with segment_end after this long, for hosts that cut
	// long ones. The default is not to, unless the server has a WriteTimeout that
	// the ResponseWriter gives no way to lift.
	Segment time.Duration

	// WriteTimeout drops a client that takes longer than this over 64 KiB. It
	// replaces the server's WriteTimeout. The default is 30 seconds.
	WriteTimeout time.Duration
}

func (o *Options) timing() relay.Timing {
	return relay.Timing{Heartbeat: o.Heartbeat, Segment: o.Segment, WriteTimeout: o.WriteTimeout}
}

// A Refusal is an error that chooses the response's status. Return one, wrapped or not, from
// resolve, from [HandlerOptions.Prompt] or from a source. The text of any other error stays
// private, and gives a 500.
type Refusal = relay.Refusal
