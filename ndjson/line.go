// Package ndjson relays a session's events to a browser or a proxy as newline-delimited JSON,
// or as server-sent events, in a form that survives cuts, reloads and deploys.
//
// [NewHandler] is a complete endpoint. [Relay] streams from inside a handler of
// your own, and [Encoder] to any writer. [Script] serves the browser's reader,
// and [Decoder] is Go's.
package ndjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/go-faster/jx"

	"github.com/agentstream/agentstream/internal/exchange"
	"github.com/agentstream/agentstream/internal/scan"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// ContentType is the media type of a relayed response.
const ContentType = "application/x-ndjson"

// The types of [Line]. Readers ignore types that they do not know.
const (
	TypeText      = "text"       // an agent's message; it replaces the deltas with its ID
	TypeDelta     = "delta"      // the next piece of a message that is being written
	TypeDiscard   = "discard"    // withdraws the deltas with its ID
	TypeUser      = "user"       // a user's message
	TypeStatus    = "status"     // activity, by Kind
	TypeAction    = "action"     // a tool call that waits for an answer, by Kind
	TypeTurnStart = "turn_start" // the agent begins a turn
	TypeTurnEnd   = "turn_end"   // it has ended it, with StopReason
	TypeEarlier   = "earlier"    // there are turns before Cursor, at which the response begins
	TypeEvent     = "event"      // in raw mode, an upstream event
	TypeHeartbeat = "heartbeat"  // the response is alive

	// A response ends with exactly one of these. One that ends otherwise was cut.
	TypeSegmentEnd = "segment_end" // ask again with Cursor
	TypeDone       = "done"        // the turn or the session is over
	TypeError      = "error"       // see Code and Retryable
)

// A Line is one line of a response. Which fields are set depends on Type;
// docs/protocol.md lists them.
type Line struct {
	Type string `json:"type"`
	// Kind is, for a status: thinking, tool_use, tool_result, session_error, answered, interrupted,
	// upstream_down, upstream_up, no_session, or a step that docs/threads.md lists. For an action it is
	// confirm or custom_tool. A user's line may be an outcome, and a text a subagent's report.
	Kind       string          `json:"kind,omitempty"`
	ID         string          `json:"id,omitempty"` // of the event that the line was made from
	Text       string          `json:"text,omitempty"`
	Name       string          `json:"name,omitempty"`
	Label      string          `json:"label,omitempty"`
	ToolUseID  string          `json:"tool_use_id,omitempty"`
	OK         bool            `json:"ok,omitempty"`
	Input      json.RawMessage `json:"input,omitempty"`
	Event      json.RawMessage `json:"event,omitempty"`
	Data       json.RawMessage `json:"data,omitempty"` // for lines of your own: see Options.Map
	StopReason string          `json:"stop_reason,omitempty"`
	Code       string          `json:"code,omitempty"`
	Message    string          `json:"message,omitempty"`
	Retryable  bool            `json:"retryable,omitempty"`
	Cursor     stream.Cursor   `json:"cursor,omitempty"`

	Attachments []relay.Attachment `json:"attachments,omitempty"`

	// Thread is the subagent's that the line is from or about. The others are for the steps in docs/threads.md.
	Thread  string         `json:"thread,omitempty"`
	Run     string         `json:"run,omitempty"`
	Phases  []stream.Phase `json:"phases,omitempty"`
	Phase   string         `json:"phase,omitempty"`
	Attempt int            `json:"attempt,omitempty"`
	Result  string         `json:"result,omitempty"`
}

func (l *Line) closing() bool {
	return l.Type == TypeSegmentEnd || l.Type == TypeDone || l.Type == TypeError
}

// check vets a line that did not come from this package.
func (l *Line) check() error {
	if l.Type == "" || l.closing() {
		return fmt.Errorf("ndjson: Options.Map returned a line of type %q", l.Type)
	}
	for _, raw := range [...][]byte{l.Input, l.Event, l.Data} {
		if len(raw) > 0 && !jx.Valid(raw) {
			return fmt.Errorf("ndjson: Options.Map returned a %q line with invalid JSON in it", l.Type)
		}
	}
	return nil
}

// appendTo appends the line, without a newline. text, if not nil, stands for l.Text.
func (l *Line) appendTo(buf []byte, text exchange.Text) []byte {
	w := lineWriter{jx.Writer{Buf: buf}}
	w.RawStr(`{"type":`)
	w.Str(l.Type)
	w.text(`,"kind":`, l.Kind, false)
	w.text(`,"id":`, l.ID, false)
	if text != nil {
		w.RawStr(`,"text":`)
		w.Raw(text)
	} else {
		w.text(`,"text":`, l.Text, l.Type == TypeText || l.Type == TypeDelta || l.Type == TypeUser)
	}
	if len(l.Attachments) > 0 {
		attachments, _ := json.Marshal(l.Attachments) // they have only strings
		w.json(`,"attachments":`, attachments)
	}
	w.text(`,"name":`, l.Name, false)
	w.text(`,"label":`, l.Label, false)
	w.text(`,"tool_use_id":`, l.ToolUseID, false)
	w.flag(`,"ok":`, l.OK, l.Kind == "tool_result" || l.Kind == "answered")
	w.json(`,"input":`, l.Input)
	w.json(`,"event":`, l.Event)
	w.json(`,"data":`, l.Data)
	w.text(`,"thread":`, l.Thread, false)
	w.text(`,"run":`, l.Run, false)
	if len(l.Phases) > 0 {
		phases, _ := json.Marshal(l.Phases) // they have only strings
		w.json(`,"phases":`, phases)
	}
	w.text(`,"phase":`, l.Phase, false)
	if l.Attempt != 0 {
		w.RawStr(`,"attempt":`)
		w.Int(l.Attempt)
	}
	w.text(`,"result":`, l.Result, false)
	w.text(`,"stop_reason":`, l.StopReason, false)
	w.text(`,"code":`, l.Code, false)
	w.text(`,"message":`, l.Message, false)
	w.flag(`,"retryable":`, l.Retryable, l.Type == TypeError)
	w.text(`,"cursor":`, string(l.Cursor), l.Type == TypeSegmentEnd)
	return append(w.Buf, '}')
}

type lineWriter struct{ jx.Writer }

func (w *lineWriter) text(prefix, value string, always bool) {
	if value != "" || always {
		w.RawStr(prefix)
		w.Str(value)
	}
}

func (w *lineWriter) flag(prefix string, value, always bool) {
	if value || always {
		w.RawStr(prefix)
		w.Bool(value)
	}
}

// json keeps a value on one line. In valid JSON a line break can only be white space.
func (w *lineWriter) json(prefix string, value []byte) {
	if len(value) == 0 {
		return
	}
	if bytes.IndexByte(value, '\n') >= 0 || bytes.IndexByte(value, '\r') >= 0 {
		value = []byte(lineBreaks.Replace(string(value)))
	}
	w.RawStr(prefix)
	w.Raw(value)
}

var lineBreaks = strings.NewReplacer("\n", "", "\r", "")

// parse reads a line. A field of an unexpected type counts as absent.
func (l *Line) parse(text []byte) error {
	var d jx.Decoder
	d.ResetBytes(text)
	members, err := d.ObjIter()
	for err == nil && members.Next() {
		var raw jx.Raw
		raw, err = d.Raw()
		l.set(string(members.Key()), scan.Value(raw))
	}
	if err == nil {
		err = members.Err()
	}
	if err != nil || text[len(text)-1] != '}' || d.Next() != jx.Invalid {
		return errors.New("it is not one JSON object")
	}
	return nil
}

func (l *Line) set(name string, value scan.Value) {
	if string(value) == "null" {
		return
	}
	switch name {
	case "type":
		l.Type = value.String()
	case "kind":
		l.Kind = value.String()
	case "id":
		l.ID = value.String()
	case "text":
		l.Text = value.String()
	case "attachments":
		if json.Unmarshal(value, &l.Attachments) != nil {
			l.Attachments = nil
		}
	case "name":
		l.Name = value.String()
	case "label":
		l.Label = value.String()
	case "tool_use_id":
		l.ToolUseID = value.String()
	case "ok":
		l.OK = value.True()
	case "input":
		l.Input = bytes.Clone(value)
	case "event":
		l.Event = bytes.Clone(value)
	case "data":
		l.Data = bytes.Clone(value)
	case "thread":
		l.Thread = value.String()
	case "run":
		l.Run = value.String()
	case "phases":
		if json.Unmarshal(value, &l.Phases) != nil {
			l.Phases = nil
		}
	case "phase":
		l.Phase = value.String()
	case "attempt":
		l.Attempt = int(value.Int())
	case "result":
		l.Result = value.String()
	case "stop_reason":
		l.StopReason = value.String()
	case "code":
		l.Code = value.String()
	case "message":
		l.Message = value.String()
	case "retryable":
		l.Retryable = value.True()
	case "cursor":
		l.Cursor = stream.Cursor(value.String())
	}
}
