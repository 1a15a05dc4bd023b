package stream

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/agentstream/agentstream/internal/scan"
)

// echoPatience is how long a turn whose POST got no clear reply watches for its input.
const echoPatience = 20 * time.Second

// watchForEcho returns the input's events as the stream echoes them, or nil. It
// trusts only a stream that was open before the POST, and holds all that it reads.
func (l *loop) watchForEcho(input Input) []Event {
	echoes := make([]Event, len(input.events))
	anchor := anchorOf(len(echoes), func(i int) kind { return typeOf(scan.Value(input.events[i]).Get("type").Bytes()).kind })
	for until := time.Now().Add(echoPatience); echoes[anchor].Raw == nil; {
		events, err := l.feed.poll()
		if err != nil || !time.Now().Before(until) || len(events) == 0 && l.wait(until) != nil {
			return nil
		}
		for i := range events {
			e := &events[i]
			l.holdRecent(e)
			if !e.kind.input() || e.origin != fromStream || l.sentBefore(e) {
				continue
			}
			for j, sent := range input.events {
				if echoes[j].Raw == nil && isEcho(sent, e.Raw) {
					echoes[j] = *e
					l.client.sent.record(l.session.id, sentInputOf(e))
					break
				}
			}
		}
	}
	return slices.DeleteFunc(echoes, func(e Event) bool { return e.Raw == nil })
}

// sentBefore reports whether e is an input that this Client has had accepted.
func (l *loop) sentBefore(e *Event) bool {
	return e.ID != "" && slices.ContainsFunc(l.client.sent.since(l.session.id, time.Time{}), func(in sentInput) bool { return in.key == e.key })
}

func isEcho(sent, echo json.RawMessage) bool {
	var a, b any
	return json.Unmarshal(sent, &a) == nil && json.Unmarshal(echo, &b) == nil && within(a, b)
}

// within reports whether JSON value b is a, give or take the fields that a server adds.
func within(a, b any) bool {
	switch a := a.(type) {
	case object:
		b, ok := b.(object)
		for name, value := range a {
			ok = ok && within(value, b[name])
		}
		return ok
	case []any:
		b, _ := b.([]any)
		return slices.EqualFunc(a, b, within)
	}
	return a == b
}
