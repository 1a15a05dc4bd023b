package streamtest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// A recorded event is one line of a recording.
type recorded struct {
	fields object
	thread string // whose own log it is from; empty for the session's
	stamp  time.Time
}

// Replay plays a recorded log into the session, and returns when that is done or the server is closed. Each
// line of recording is an event, such as a [stream.Event]'s Raw, or a line of package ndjson in raw mode, as
// "tail -raw" prints them. One with a "thread" goes to that thread's log. Other ndjson lines are passed over.
//
// Events keep their ids and their order. They come with the pauses between their stamps, each cut
// to maxPause, so 0 plays them at once. They get stamps of today, which run backwards where the
// recording's do. An input that is there twice, without a stamp and with one, is played once.
//
// A line that is none of these is an error, and then nothing is played.
func (s *Session) Replay(recording io.Reader, maxPause time.Duration) error {
	events, err := readRecording(recording)
	newest := map[string]time.Time{}
	var now time.Time // of the recording
	for _, e := range events {
		if !now.IsZero() {
			pause(s.server.lifetime, min(e.stamp.Sub(now), maxPause))
		}
		if e.stamp.After(now) {
			now = e.stamp
		}
		var late time.Duration
		if e.stamp.After(newest[e.thread]) {
			newest[e.thread] = e.stamp
		} else if !e.stamp.IsZero() {
			late = newest[e.thread].Sub(e.stamp)
		}
		s.replay(e, late)
	}
	return err
}

func (s *Session) replay(e recorded, late time.Duration) {
	defer s.lock()()
	log, typ := s, text(e.fields["type"])
	if e.thread != "" {
		log = s.addThread(e.thread)
	}
	if !strings.HasPrefix(typ, "event_") {
		log.emit(late, e.fields)
		return
	}
	for _, sub := range log.streams {
		if len(sub.previews) > 0 {
			sub.write(log.frame(typ, mustJSON(e.fields)))
		}
	}
}

func readRecording(r io.Reader) (events []recorded, _ error) {
	all, err := io.ReadAll(r)
	if err != nil {
		return nil, fmt.Errorf("streamtest: reading the recording: %w", err)
	}
	n, stamped := 0, map[string]bool{}
	for line := range bytes.Lines(bytes.TrimPrefix(all, []byte("\uFEFF"))) {
		if n++; len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		e, err := parseRecorded(line)
		if err != nil {
			return nil, fmt.Errorf("streamtest: line %d of the recording: %w", n, err)
		}
		if e.fields != nil {
			events = append(events, e)
			stamped[e.name()] = stamped[e.name()] || !e.stamp.IsZero()
		}
	}
	return slices.DeleteFunc(events, func(e recorded) bool { return e.stamp.IsZero() && text(e.fields["id"]) != "" && stamped[e.name()] }), nil
}

func (e *recorded) name() string { return e.thread + "/" + text(e.fields["id"]) }

// parseRecorded returns no fields for a line that has no event.
func parseRecorded(line []byte) (e recorded, _ error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(line, &members); err != nil {
		return e, fmt.Errorf("it is not a JSON object: %w", err)
	}
	switch typ := text(members["type"]); {
	case typ == "":
		return e, fmt.Errorf("it has no %q", "type")
	case typ == "event":
		inner, err := parseRecorded(members["event"])
		inner.thread = text(members["thread"])
		return inner, err
	case slices.Contains([]string{"heartbeat", "segment_end", "done", "error", "earlier", "status"}, typ):
		return e, nil
	case !strings.Contains(typ, ".") && !strings.HasPrefix(typ, "event_"):
		return e, fmt.Errorf("%q is not a type of event; record in raw mode", typ)
	}
	if stamp := text(members["processed_at"]); stamp != "" && e.stamp.UnmarshalText([]byte(stamp)) != nil {
		return e, fmt.Errorf("%q is not an RFC 3339 time", stamp)
	}
	e.fields = fieldsOf(members)
	return e, nil
}
