// Package wire reads the API's bytes: an event's envelope, a stream's frames and a list's pages.
package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/go-faster/jx"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/scan"
)

const (
	// MaxEvent is the size of the largest event.
	MaxEvent = 32 << 20
	// MaxPage is the most events that the API puts on a page.
	MaxPage = 1000
	// maxDepth is the nesting at which jx gives up.
	maxDepth = 10_000
)

var (
	// ErrTooLarge means that an event is past a limit. Reading it again will not help.
	ErrTooLarge = errors.New("stream: event too large")
	// ErrMalformed means that the text is not what the API sends.
	ErrMalformed = errors.New("stream: malformed JSON from the server")

	errTooLong = fmt.Errorf("%w: over %d MiB", ErrTooLarge, MaxEvent>>20)
)

// A Parser reads JSON texts, each in a single validating pass. The zero value is
// ready, and using it again saves an allocation.
type Parser struct {
	d    jx.Decoder
	text []byte
	end  int // just past the last value read; jx does not tell its position
}

func (p *Parser) reset(text []byte) {
	p.text, p.end = text, 0
	p.d.ResetBytes(text)
}

// value reads the next value, whatever it is.
func (p *Parser) value() (scan.Value, error) {
	raw, err := p.d.Raw()
	if err == nil {
		p.end = cap(p.text) - cap(raw) + len(raw)
	}
	return scan.Value(raw), err
}

// passed moves end past the next c, which the decoder has consumed, and returns where it is.
func (p *Parser) passed(c byte) int {
	p.end += bytes.IndexByte(p.text[p.end:], c) + 1
	return p.end - 1
}

// finish checks that the object just read is all there is, and describes any error.
func (p *Parser) finish(err error) error {
	switch {
	case err == nil && len(bytes.TrimLeft(p.text[p.end:], " \t\r\n")) == 0:
		return nil
	case err == nil:
		err = errors.New("text after the JSON object")
	case errors.Is(err, errTooLong):
		return errTooLong
	case depth(p.text) > maxDepth:
		return fmt.Errorf("%w: nested more than 10,000 levels deep", ErrTooLarge)
	}
	for errors.Unwrap(err) != nil { // jx wraps it once for each level of nesting
		err = errors.Unwrap(err)
	}
	return fmt.Errorf("%w: %s", ErrMalformed, err.Error())
}

// depth returns how deeply the brackets of a JSON text nest.
func depth(text []byte) (deepest int) {
	level, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '[', c == '{':
			level++
			deepest = max(deepest, level)
		case c == ']', c == '}':
			level--
		}
	}
	return deepest
}

// event reads the next object into e, whose Raw then points into the text.
func (p *Parser) event(e *backfill.Event) error {
	members, err := p.d.ObjIter()
	if err != nil {
		return err
	}
	start := p.passed('{')
	var previewed, stopReason, thread scan.Value
	var call backfill.Key
	for members.Next() {
		value, err := p.value()
		if err != nil {
			return err
		}
		switch string(members.Key()) {
		case "id":
			e.ID = value.String()
		case "type":
			t := typeOf(value.Bytes())
			e.Type, e.Kind = t.name, t.kind
		case "processed_at":
			if text := value.Bytes(); len(text) > 0 && e.ProcessedAt.UnmarshalText(text) != nil {
				return errors.New("processed_at is not an RFC 3339 time")
			}
		case "event_id":
			previewed = value
		case "event":
			previewed = value.Get("id")
		case "stop_reason":
			stopReason = value
		case "session_thread_id":
			thread = value
		case "tool_use_id", "mcp_tool_use_id", "custom_tool_use_id":
			if id := value.Bytes(); len(id) > 0 {
				call = backfill.KeyOf(id)
			}
		}
	}
	if err := members.Err(); err != nil {
		return err
	}
	end := p.passed('}') + 1
	if end-start > MaxEvent {
		return errTooLong
	}
	e.Raw, e.NamesThread = p.text[start:end:end], len(thread.Bytes()) > 0

	switch {
	case e.Kind.Preview():
		e.Key = backfill.KeyOf(previewed.Bytes())
		return nil
	case e.Kind == backfill.Idle && blocks(stopReason):
		e.Kind = backfill.Blocked
	case e.Kind == backfill.Work && e.NamesThread && strings.HasSuffix(e.Type, "tool_use"):
		e.Kind = backfill.Other // a subagent's call can reach an idle session
	case call != 0 && (strings.HasSuffix(e.Type, "tool_result") || e.Type == "user.tool_confirmation"):
		e.Answers = call
	}
	e.Key = identity(e)
	if !e.ProcessedAt.IsZero() {
		if e.Stamp = max(e.ProcessedAt.UnixMicro(), 1); e.ID == "" {
			e.Key ^= backfill.StampKey(e.Stamp)
		}
	}
	return nil
}

func blocks(stopReason scan.Value) bool {
	return string(stopReason.Get("type").Bytes()) == "requires_action"
}

// identity hashes an event's id, or, with no id, its content, however that is spelled.
func identity(e *backfill.Event) backfill.Key {
	if e.ID != "" {
		return backfill.KeyOf(e.ID)
	}
	var key backfill.Key
	for name, value := range scan.Value(e.Raw).Members() {
		if n := string(name); n != "id" && n != "processed_at" && string(value) != "null" {
			var decoded any
			_ = json.Unmarshal(value, &decoded) // Raw is valid JSON
			canonical, _ := json.Marshal(decoded)
			key ^= backfill.KeyOf(n + string(canonical))
		}
	}
	return key
}

// Event fills e from one JSON object, which it keeps as e.Raw.
func (p *Parser) Event(text []byte, e *backfill.Event) error {
	*e = backfill.Event{}
	p.reset(text)
	return p.finish(p.event(e))
}

// Page reads a body of the form {"data":[…],"next_page":…}. With an error it
// returns the events that came before it.
func Page(body []byte) (events []backfill.Event, next string, err error) {
	p, hasData := new(Parser), false
	p.reset(body)
	p.passed('{')
	err = p.d.ObjBytes(func(_ *jx.Decoder, name []byte) error {
		hasData = hasData || string(name) == "data"
		if string(name) != "data" || p.d.Next() == jx.Null {
			value, err := p.value()
			if string(name) == "next_page" {
				next = value.String()
			}
			return err
		}
		events = make([]backfill.Event, 0, min(len(body)/256+1, MaxPage))
		err := p.d.Arr(func(*jx.Decoder) error {
			e := backfill.Event{Via: backfill.Listed}
			if err := p.event(&e); err != nil {
				return err
			}
			e.Raw = bytes.Clone(e.Raw) // so that one kept event does not keep its page
			events = append(events, e)
			return nil
		})
		p.passed(']')
		return err
	})
	if err == nil && !hasData {
		err = errors.New(`the object has no "data"`)
	}
	if err == nil {
		p.passed('}')
	}
	return events, next, p.finish(err)
}
