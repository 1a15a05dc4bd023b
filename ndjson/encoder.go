package ndjson

import (
	"cmp"
	"errors"
	"io"

	"github.com/agentstream/agentstream/internal/exchange"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// An Encoder writes events as lines, with one Write for each event that makes
// any. It is not safe for concurrent use.
//
// By default no tool result, system message or upstream error body is written,
// and no tool input except that of a call which needs confirming.
type Encoder struct {
	w        io.Writer
	opts     Options
	narrator exchange.Narrator
	frames   *frames // nil unless the lines go out as server-sent events

	// For the event at hand. texts[i] stands for lines[i].Text, and there are none after Options.Map.
	updates []exchange.Update
	lines   []Line
	texts   []exchange.Text
	buf     []byte

	last       stream.Event // the newest event; its cursor is made only when needed
	stopReason string
	overlaps   bool // the reader may have had deltas that are about to come again
	closed     bool
}

// maxKept is the size of the largest buffer that is kept for the next event.
const maxKept = 256 << 10

var errClosed = errors.New("ndjson: the closing line has been written")

// NewEncoder returns an Encoder that writes to w.
func NewEncoder(w io.Writer, opts *Options) *Encoder {
	enc := &Encoder{w: w}
	if opts != nil {
		enc.opts = *opts
	}
	enc.narrator.CustomInput = enc.opts.CustomToolInput
	enc.resume(enc.opts.Cursor)
	return enc
}

// resume sets where the events start.
func (enc *Encoder) resume(cursor stream.Cursor) {
	enc.opts.Cursor, enc.stopReason, enc.overlaps = cursor, cursor.StopReason(), cursor != ""
}

// cursor returns the place after all that has been encoded.
func (enc *Encoder) cursor() stream.Cursor { return cmp.Or(enc.last.Cursor(), enc.opts.Cursor) }

// Encode writes the lines for one event.
func (enc *Encoder) Encode(event stream.Event) error {
	if enc.closed {
		return errClosed
	}
	enc.lines, enc.texts = enc.lines[:0], enc.texts[:0]
	if enc.opts.Raw {
		enc.add(Line{Type: TypeEvent, ID: event.ID, Event: event.Raw}, nil)
	} else {
		enc.updates = enc.narrator.Append(enc.updates[:0], &event)
		for i := range enc.updates {
			enc.addLineOf(&enc.updates[i])
		}
	}
	lines, err := enc.mapped(&event)
	if err != nil {
		return err
	}

	stored := event.Type != "event_delta" && event.Type != "event_start"
	for i := range lines {
		line, text := lines[i], exchange.Text(nil)
		if i < len(enc.texts) {
			text = enc.texts[i]
		}
		if line.ID, line.Cursor = cmp.Or(line.ID, event.ID), ""; exchange.InThread(&event) {
			line.Thread = event.ThreadID
		}
		if i == len(lines)-1 && stored {
			line.Cursor, enc.overlaps = event.Cursor(), false
		}
		enc.put(&line, text, event.ID)
	}
	if err := enc.write(); err != nil {
		return err
	}
	enc.last = event
	enc.stopReason = cmp.Or(exchange.StopReasonOf(&event), enc.stopReason)
	return nil
}

// mapped returns the lines at hand, as Options.Map leaves them.
func (enc *Encoder) mapped(event *stream.Event) ([]Line, error) {
	if enc.opts.Map == nil {
		return enc.lines, nil
	}
	for i, text := range enc.texts {
		enc.lines[i].Text = text.String()
	}
	enc.texts = enc.texts[:0]
	lines := enc.opts.Map(*event, enc.lines)
	for i := range lines {
		if err := lines[i].check(); err != nil {
			return nil, err
		}
	}
	return lines, nil
}

func (enc *Encoder) add(line Line, text exchange.Text) {
	enc.lines, enc.texts = append(enc.lines, line), append(enc.texts, text)
}

// spellings has the type and the kind of each update's line.
var spellings = [...]struct{ typ, kind string }{
	exchange.TurnStart:   {TypeTurnStart, ""},
	exchange.TurnEnd:     {TypeTurnEnd, ""},
	exchange.User:        {TypeUser, ""},
	exchange.Writing:     {TypeDiscard, ""},
	exchange.Delta:       {TypeDelta, ""},
	exchange.Discard:     {TypeDiscard, ""},
	exchange.Message:     {TypeText, ""},
	exchange.Thinking:    {TypeStatus, "thinking"},
	exchange.ToolUse:     {TypeStatus, "tool_use"},
	exchange.Confirm:     {TypeAction, "confirm"},
	exchange.CustomTool:  {TypeAction, "custom_tool"},
	exchange.Answered:    {TypeStatus, "answered"},
	exchange.ToolResult:  {TypeStatus, "tool_result"},
	exchange.Interrupted: {TypeStatus, "interrupted"},
	exchange.Progressed:  {TypeStatus, ""},
	exchange.Trouble:     {TypeStatus, "session_error"},
}

func (enc *Encoder) addLineOf(u *exchange.Update) {
	line, text := Line{Type: spellings[u.Kind].typ, Kind: spellings[u.Kind].kind, ID: u.ID}, exchange.Text(nil)
	switch u.Kind {
	case exchange.Writing:
		if !enc.overlaps {
			return
		}
	case exchange.User, exchange.Delta, exchange.Message:
		text, line.Attachments, line.Kind = u.Text, u.Attachments, u.Role
	case exchange.Progressed:
		p := u.Progress
		line.Kind, line.Thread, line.Run, line.Name = p.Kind, p.Thread, p.Run, p.Name
		line.Phases, line.Phase, line.Attempt, line.Result = p.Phases, p.Phase, p.Attempt, p.Result
	case exchange.ToolUse, exchange.Confirm, exchange.CustomTool:
		line.Name, line.Label, line.Input, line.Thread = u.Call.Name, u.Label(), u.Call.Input, u.Call.ThreadID
	case exchange.Answered, exchange.ToolResult:
		line.ToolUseID, line.OK = u.Call.ID, u.OK
	case exchange.Trouble:
		line.Message = u.Text.String()
	case exchange.TurnEnd:
		line.StopReason = u.Text.String()
	}
	enc.add(line, text)
}

// Close writes the closing line for a loop that ended with err: done for nil, and
// otherwise an error line, which has a stable code and none of err's text. It
// does not close the writer.
func (enc *Encoder) Close(err error) error {
	if enc.closed {
		return errClosed
	}
	enc.closed = true
	closing := Line{Type: TypeDone, StopReason: enc.stopReason}
	switch {
	case err == nil:
		for _, u := range enc.narrator.Discard(nil) {
			enc.put(&Line{Type: TypeDiscard, ID: u.ID}, nil, "")
		}
	case errors.Is(err, relay.ErrSegmentOver):
		closing = Line{Type: TypeSegmentEnd}
	default:
		closing = errorLine(relay.FailureOf(err))
	}
	if closing.Code != "bad_cursor" {
		closing.Cursor = enc.cursor()
	}
	return enc.say(closing)
}

func errorLine(f relay.Failure) Line {
	return Line{Type: TypeError, Code: f.Code, Message: f.Message, Retryable: f.Retryable}
}

// say writes a line that is made from no event.
func (enc *Encoder) say(line Line) error {
	enc.put(&line, nil, "")
	return enc.write()
}

// put adds a line to the next write. eventID is that of the event that it is made from, if any.
func (enc *Encoder) put(line *Line, text exchange.Text, eventID string) {
	if enc.frames != nil {
		enc.buf = enc.frames.append(enc.buf, line, text, eventID, enc.cursor)
	} else {
		enc.buf = append(line.appendTo(enc.buf, text), '\n')
	}
}

func (enc *Encoder) write() error {
	if len(enc.buf) == 0 {
		return nil
	}
	_, err := enc.w.Write(enc.buf)
	if enc.buf = enc.buf[:0]; cap(enc.buf) > maxKept {
		enc.buf = nil
	}
	return err
}
