package stream

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/wire"
)

// echoPatience is how long a turn whose POST got no clear reply watches for its input.
const echoPatience = 20 * time.Second

// watchForEcho returns the input's events as the stream echoes them, or nil, and all
// that it has read. It trusts only the stream that was open before the POST.
func (l *loop) watchForEcho(input Input) (echoes, read []backfill.Event) {
	ledger, id := &l.session.client.sent, l.session.id
	echoes = make([]backfill.Event, len(input.events))
	anchor, _ := input.anchor()
	cost, broken := 0, false
	for until := time.Now().Add(echoPatience); echoes[anchor].Raw == nil; {
		if broken || cost > 2*wire.MaxEvent || !time.Now().Before(until) {
			return nil, nil
		}
		events, state, err := l.log.Next(l.ctx, until)
		if err != nil {
			return nil, nil
		}
		l.state, read = state, append(read, events...)
		for _, e := range events {
			cost, broken = cost+e.Cost(), broken || e.Kind == backfill.Break
			carried := e.Via == backfill.Carried || e.Via == backfill.Ahead
			if broken || !carried || !e.Kind.Input() || e.ID != "" && ledger.has(id, e.Key) {
				continue
			}
			for i, sent := range input.events {
				if echoes[i].Raw == nil && isEcho(sent, e.Raw) {
					echoes[i] = e
					echoes[i].Via = backfill.Listed // as from a reply: read still has the echo
					ledger.record(id, sentInputOf(&e))
					break
				}
			}
		}
	}
	return slices.DeleteFunc(echoes, func(e backfill.Event) bool { return e.Raw == nil }), read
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
