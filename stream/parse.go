package stream

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/go-faster/jx"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/scan"
)

var (
	errMalformed    = errors.New("stream: malformed JSON from the server")
	errEventTooLong = fmt.Errorf("%w: over %d MiB", ErrTooLarge, maxEventSize>>20)
)

// A parser reads one JSON text in a single validating pass.
type parser struct {
	jx.Decoder
	text []byte
	end  int // just past the last value read; jx does not tell its position
}

func (p *parser) reset(text []byte) {
	p.text, p.end = text, 0
	p.ResetBytes(text)
}

// value reads the next value, whatever it is.
func (p *parser) value() (scan.Value, error) {
	raw, err := p.Raw()
	if err == nil {
		p.end = cap(p.text) - cap(raw) + len(raw)
	}
	return scan.Value(raw), err
}

// passed moves end past the next c, which the decoder has consumed, and returns where it is.
func (p *parser) passed(c byte) int {
	p.end += bytes.IndexByte(p.text[p.end:], c) + 1
	return p.end - 1
}

// finish checks that the object just read is all there is.
func (p *parser) finish() error {
	if len(bytes.TrimLeft(p.text[p.end:], " \t\r\n")) > 0 {
		return errors.New("text after the JSON object")
	}
	return nil
}

// event reads the next object into e, whose Raw then points into the text.
func (p *parser) event(e *Event) error {
	members, err := p.ObjIter()
	if err != nil {
		return err
	}
	start := p.passed('{')
	var previewed scan.Value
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
			e.Type, e.kind = t.name, t.kind
		case "processed_at":
			if text := value.Bytes(); len(text) > 0 && e.ProcessedAt.UnmarshalText(text) != nil {
				return errors.New("processed_at is not an RFC 3339 time")
			}
		case "event_id":
			previewed = value
		case "event":
			previewed = value.Get("id")
		}
	}
	if err := members.Err(); err != nil {
		return err
	}
	end := p.passed('}') + 1
	if end-start > maxEventSize {
		return errEventTooLong
	}
	e.Raw = p.text[start:end:end]

	if e.kind.preview() {
		e.key = backfill.KeyOf(previewed.Bytes())
		return nil
	}
	e.key = e.identity()
	if !e.ProcessedAt.IsZero() {
		e.stamp = max(e.ProcessedAt.UnixMicro(), 1)
		if e.ID == "" {
			e.key ^= backfill.KeyOf(strconv.FormatInt(e.stamp, 10))
		}
	}
	return nil
}

// frame fills e from one stream frame, which e keeps and the parser does not.
func (p *parser) frame(frame []byte, e *Event) error {
	p.reset(frame)
	err := p.event(e)
	if err == nil {
		err = p.finish()
	}
	p.reset(nil)
	return malformed(err)
}

// parseEvents reads a body of the form {"data":[…],"next_page":…}. With an error
// it returns the events that came before it.
func parseEvents(body []byte) (events []Event, next string, err error) {
	var p parser
	p.reset(body)
	p.passed('{')
	err = p.ObjBytes(func(_ *jx.Decoder, name []byte) error {
		if string(name) != "data" || p.Next() == jx.Null {
			value, err := p.value()
			if string(name) == "next_page" {
				next = value.String()
			} else if string(name) == "type" && value.String() == "error" {
				return errors.New("an error in place of events")
			}
			return err
		}
		events = make([]Event, 0, min(len(body)/256+1, pageLimit))
		err := p.Arr(func(*jx.Decoder) error {
			e := Event{origin: fromList}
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
	if err == nil {
		p.passed('}')
		err = p.finish()
	}
	return events, next, malformed(err)
}

// malformed describes a parser's error by its root cause: jx wraps it once for
// each level of nesting.
func malformed(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, errEventTooLong) {
		return errEventTooLong
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	if err.Error() == "depth: maximum" {
		return fmt.Errorf("%w: nested more than 10,000 levels deep", ErrTooLarge)
	}
	return transient{fmt.Errorf("%w: %s", errMalformed, err.Error())}
}

// identity is the same for an event's queued and stamped copies. An event with
// no id is known by its content, however that is spelled.
func (e *Event) identity() backfill.Key {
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
