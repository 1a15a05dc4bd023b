package ndjson

import (
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/agentstream/agentstream/stream"
)

// An Encoder writes events as lines, with one Write for each event that makes
// any. It is not safe for concurrent use.
//
// By default no tool result, system message or upstream error body is written,
// and no tool input except that of a call which needs confirming.
type Encoder struct {
	w     io.Writer
	opts  Options
	lines []Line
	buf   []byte

	last       stream.Event // the newest event; its cursor is made only when needed
	stopReason string
	previews   []string // the ids of messages with deltas written and no end yet
	overlaps   bool     // the reader may have had deltas that are about to come again
	closed     bool
}

var errClosed = errors.New("ndjson: the closing line has been written")

// NewEncoder returns an Encoder that writes to w.
func NewEncoder(w io.Writer, opts *Options) *Encoder {
	o := withDefaults(opts)
	return &Encoder{w: w, opts: o, stopReason: o.Cursor.StopReason(), overlaps: o.Cursor != ""}
}

// Encode writes the lines for one event.
func (enc *Encoder) Encode(event stream.Event) error {
	if enc.closed {
		return errClosed
	}
	lines := enc.lines[:0]
	if enc.opts.Raw {
		lines = append(lines, Line{Type: TypeEvent, ID: event.ID, Event: event.Raw})
	} else {
		lines = enc.appendLines(lines, &event)
		for _, call := range event.Runnable() {
			lines = append(lines, enc.callLine(call))
		}
	}
	enc.lines = lines
	if enc.opts.Map != nil {
		lines = enc.opts.Map(event, lines)
		for i := range lines {
			if err := lines[i].check(); err != nil {
				return err
			}
		}
	}

	enc.buf = enc.buf[:0]
	stored := event.Type != "event_delta" && event.Type != "event_start"
	for _, line := range lines {
		line.ID, line.Cursor = cmp.Or(line.ID, event.ID), ""
		if len(lines) == 1 && stored {
			line.Cursor, enc.overlaps = event.Cursor(), false
		}
		enc.buf, lines = line.appendTo(enc.buf), lines[1:]
	}
	if err := enc.write(); err != nil {
		return err
	}
	enc.last = event
	if reason, ok := event.StopReason(); ok {
		enc.stopReason = reason.Type
	} else if event.Type == "session.status_terminated" {
		enc.stopReason = "terminated"
	}
	return nil
}

// Close writes the closing line for a loop that ended with err: done for nil, and
// otherwise an error line, which has a stable code and none of err's text. It
// does not close the writer.
func (enc *Encoder) Close(err error) error {
	if err != nil {
		return enc.end(failureOf(err).line())
	}
	return enc.end(Line{Type: TypeDone, StopReason: enc.stopReason})
}

func (enc *Encoder) end(closing Line) error {
	if enc.closed {
		return errClosed
	}
	enc.closed, enc.buf = true, enc.buf[:0]
	if closing.Type == TypeDone {
		for _, line := range enc.discardAll(nil) {
			enc.buf = line.appendTo(enc.buf)
		}
	}
	if closing.Code != "bad_cursor" {
		closing.Cursor = cmp.Or(enc.last.Cursor(), enc.opts.Cursor)
	}
	enc.buf = closing.appendTo(enc.buf)
	return enc.write()
}

func (enc *Encoder) write() error {
	if len(enc.buf) == 0 {
		return nil
	}
	_, err := enc.w.Write(enc.buf)
	enc.buf = recycle(enc.buf)
	return err
}

// recycle empties a buffer, and lets go of one that a large event has grown.
func recycle(buf []byte) []byte {
	if cap(buf) > 4*sendBuffer {
		return nil
	}
	return buf[:0]
}

// appendLines appends what a browser should see of an event, but for the custom calls that
// it allows. A custom call has no line until it waits for something.
func (enc *Encoder) appendLines(lines []Line, event *stream.Event) []Line {
	switch event.Type {
	case "event_start", "event_delta":
		return enc.appendPreview(lines, event)
	case "agent.message":
		enc.previews = slices.DeleteFunc(enc.previews, func(id string) bool { return id == event.ID })
		return append(lines, Line{Type: TypeText, Text: event.Text()})
	case "span.model_request_end", "session.status_idle", "session.status_terminated":
		return enc.discardAll(lines)
	case "user.message":
		return append(lines, Line{Type: TypeUser, Text: event.Text()})
	case "user.interrupt":
		return append(lines, Line{Type: TypeStatus, Kind: "interrupted"})
	case "agent.thinking":
		return append(lines, Line{Type: TypeStatus, Kind: "thinking"})
	case "session.error":
		return append(lines, Line{Type: TypeStatus, Kind: "session_error", Message: describeSessionError(event)})
	}
	if call, ok := event.ToolCall(); ok && call.ID == event.ID && (call.NeedsConfirmation || event.Type != "agent.custom_tool_use") {
		return append(lines, enc.callLine(call))
	}
	if result, ok := event.ToolResult(); ok {
		return append(lines, Line{Type: TypeStatus, Kind: "tool_result", ToolUseID: result.CallID, OK: !result.IsError})
	}
	if confirmation, ok := event.Confirmation(); ok {
		return append(lines, Line{Type: TypeStatus, Kind: "answered", ToolUseID: confirmation.CallID, OK: confirmation.Allowed})
	}
	return lines
}

func (enc *Encoder) callLine(call stream.ToolCall) Line {
	line := Line{Type: TypeStatus, Kind: "tool_use", ID: call.ID, Name: call.Name, Label: call.Name}
	if call.Server != "" {
		line.Label = call.Server + ": " + call.Name
	}
	switch {
	case call.Custom:
		if line.Type, line.Kind = TypeAction, "custom_tool"; enc.opts.CustomToolInput {
			line.Input = call.Input
		}
	case call.NeedsConfirmation:
		line.Type, line.Kind, line.Input = TypeAction, "confirm", call.Input
	}
	return line
}

func (enc *Encoder) appendPreview(lines []Line, event *stream.Event) []Line {
	preview, _ := event.Preview()
	if event.Type == "event_start" {
		if enc.overlaps && preview.Type == "agent.message" {
			// A shared stream repeats a preview from its start.
			return append(lines, Line{Type: TypeDiscard, ID: preview.EventID})
		}
		return lines
	}
	if !slices.Contains(enc.previews, preview.EventID) {
		enc.previews = append(enc.previews, preview.EventID)
	}
	return append(lines, Line{Type: TypeDelta, ID: preview.EventID, Text: preview.Text})
}

func (enc *Encoder) discardAll(lines []Line) []Line {
	for _, id := range enc.previews {
		lines = append(lines, Line{Type: TypeDiscard, ID: id})
	}
	enc.previews = enc.previews[:0]
	return lines
}

// describeSessionError leaves out the upstream's own words, which can name servers and accounts.
func describeSessionError(event *stream.Event) string {
	switch failure, _ := event.SessionError(); failure.RetryStatus {
	case "retrying":
		return "The agent hit an error and is retrying."
	case "exhausted":
		return "The agent hit an error and has given up on this turn."
	}
	return "The agent hit an error."
}
