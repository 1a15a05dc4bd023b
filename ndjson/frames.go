package ndjson

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/exchange"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// How long an EventSource waits before it asks again: usually, and after a failure.
const (
	usualRetry  = "retry: 500\n"
	failedRetry = "retry: 3000\n"
)

// A place is what an EventSource has had, as a frame's id tells it. The id is the cursor, or if
// there is more to say, all four fields with dots between them.
type place struct {
	cursor stream.Cursor
	note   string // noteDown, noteEnd or empty
	// The client has had this many lines of an event after the cursor, which has more.
	lines int
	event backfill.Key
}

const (
	noteDown = "down" // the client has been told of an outage, and not of its end
	noteEnd  = "end"  // it is to ask no more
)

func parsePlace(id string) (p place) {
	cursor, rest, _ := strings.Cut(strings.TrimSpace(id), ".")
	note, rest, _ := strings.Cut(rest, ".")
	lines, event, _ := strings.Cut(rest, ".")
	p.cursor, p.note = stream.Cursor(cursor), note
	p.lines, _ = strconv.Atoi(lines) // a damaged count only repeats lines
	key, _ := strconv.ParseUint(event, 16, 64)
	p.event = backfill.Key(key)
	return p
}

func (p place) id() []byte {
	if p.cursor != "" && p == (place{cursor: p.cursor}) {
		return []byte(p.cursor)
	}
	return fmt.Appendf(nil, "%s.%s.%d.%x", p.cursor, p.note, p.lines, p.event)
}

// frames writes lines as server-sent events, so that an EventSource has each once.
type frames struct {
	had     place
	count   int // the lines so far of the event at hand
	begun   bool
	scratch []byte
}

// append appends a line's frame, unless the client has it. before returns the cursor that precedes the line's event.
func (f *frames) append(buf []byte, line *Line, text exchange.Text, eventID string, before func() stream.Cursor) []byte {
	// Previews are not counted: the next response has others.
	counted := eventID != "" && line.Type != TypeDiscard
	if f.count++; !counted {
		f.count--
	}
	next := f.had
	switch {
	case line.Type == TypeDone, line.Type == TypeError && !line.Retryable:
		next = place{cursor: line.Cursor, note: noteEnd}
	case line.Kind == kindDown && eventID == "":
		next.note = noteDown
	case line.Kind == kindUp && eventID == "":
		next.note = ""
	case line.Cursor != "":
		if next.cursor, f.count = line.Cursor, 0; next.event == backfill.KeyOf(eventID) {
			next.lines, next.event = 0, 0
		}
	case counted && backfill.KeyOf(eventID) == next.event && f.count <= next.lines:
		return buf
	case counted:
		next.cursor, next.lines, next.event = cmp.Or(before(), next.cursor), f.count, backfill.KeyOf(eventID)
	}

	if line.Type == TypeError {
		buf = append(buf, failedRetry...)
	} else if !f.begun {
		buf = append(buf, usualRetry...)
	}
	var id []byte
	if next != f.had {
		id = next.id()
	}
	f.had, f.begun, f.scratch = next, true, line.appendTo(f.scratch[:0], text)
	if buf = relay.AppendFrame(buf, id, f.scratch); cap(f.scratch) > maxKept {
		f.scratch = nil
	}
	return buf
}
