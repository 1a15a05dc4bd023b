package chat

import (
	"bytes"
	"slices"

	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// A Round is a user's message and its reply.
type Round struct {
	// ID is the message's. If the reply has none before it, Prompted is not set, and ID is that of its first part.
	ID          string
	Prompted    bool
	Text        relay.Text
	Attachments []relay.Attachment
	Parts       []*Part
}

// ReplyID returns the id of the reply to a message.
func ReplyID(messageID string) string { return messageID + "-reply" }

// A Part of a reply is a text, or if that is nil, a call.
type Part struct {
	Call
	Text relay.Text
}

// A replay reads the log into rounds. Its run is then at the place of a client that has those. It does no I/O.
type replay struct {
	run
	rounds   []Round
	lastOnly bool             // earlier rounds are not kept
	open     map[string]*Part // the calls with no outcome
	previews []relay.Update   // of messages that have yet to come
	running  bool             // a turn has begun, and has not ended
}

func newReplay(narrator relay.Narrator, lastOnly bool) *replay {
	p := &replay{narrator: narrator, lastOnly: lastOnly, open: map[string]*Part{}}
	p.sink = p.record
	return p
}

// replying reports whether the last round is under way.
func (p *replay) replying() bool { return len(p.rounds) > 0 && p.running }

func (p *replay) see(event *stream.Event) {
	updates := p.narrate(event)
	for _, u := range updates {
		switch u.Kind {
		case relay.Writing, relay.Delta:
			p.previews = append(p.previews, u)
			return
		case relay.Message, relay.Discard:
			p.previews = slices.DeleteFunc(p.previews, func(old relay.Update) bool { return old.ID == u.ID })
		case relay.User:
			p.goOn()
			p.addRound(Round{ID: u.ID, Prompted: true, Text: bytes.Clone(u.Text), Attachments: u.Attachments})
			p.flags &^= spoke
		}
	}
	p.take(event, updates)
	if event.EndsTurn() {
		p.running, p.previews = false, nil
	}
}

func (p *replay) addRound(round Round) {
	if p.lastOnly {
		p.rounds = p.rounds[:0]
	}
	p.rounds, p.running = append(p.rounds, round), true
}

// addPart keeps none of an event, which can share its memory with a page of tool results.
func (p *replay) addPart(part *Part) {
	if len(p.rounds) == 0 {
		p.addRound(Round{ID: part.ID})
	}
	last := &p.rounds[len(p.rounds)-1]
	last.Parts, p.running = append(last.Parts, part), true
}

func (p *replay) record(b *Beat) {
	switch b.Kind {
	case TextStart:
		p.addPart(&Part{ID: b.ID, Text: relay.Text(`""`)})
	case TextDelta:
		parts := p.rounds[len(p.rounds)-1].Parts
		text := &parts[len(parts)-1].Text
		*text = append((*text)[:len(*text)-1], b.Text[1:]...)
	case CallInput:
		p.open[b.Call.ID] = &Part{Call: b.Call}
		p.addPart(p.open[b.Call.ID])
	case Result:
		if part := p.open[b.Call.ID]; part != nil {
			part.Outcome = b.Call.Outcome
			delete(p.open, part.ID)
		}
	}
}

// retell tells the last round's reply from its start, and forgets the calls of other rounds.
func (r *run) retell(round *Round) {
	r.tell(Beat{Kind: Begin, ID: ReplyID(round.ID)})
	r.tell(Beat{Kind: Step})
	for _, part := range round.Parts {
		if part.Text != nil {
			r.tell(Beat{Kind: TextStart, ID: part.ID})
			r.tell(Beat{Kind: TextDelta, ID: part.ID, Text: part.Text})
			r.tell(Beat{Kind: TextEnd, ID: part.ID})
			continue
		}
		for kind := CallStart; kind <= Result; kind++ {
			if kind < Ask || kind == Ask && part.Outcome == Denied || kind == Result && part.Outcome != 0 {
				r.tell(Beat{Kind: kind, Call: part.Call})
			}
		}
	}
	r.flags &^= crowded
	r.calls = slices.DeleteFunc(r.calls, func(c call) bool {
		return c.stage > untold && !slices.ContainsFunc(round.Parts, func(part *Part) bool { return part.ID == c.ID })
	})
}
