package chat

import (
	"bytes"
	"slices"
	"time"

	"github.com/agentstream/agentstream/internal/exchange"
	"github.com/agentstream/agentstream/internal/turn"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// A Round is a user's message and its reply.
type Round struct {
	// ID is the message's. If the turn has none, Prompted is not set, and ID is that of the turn's first event.
	ID          string
	Prompted    bool
	Text        exchange.Text
	Attachments []relay.Attachment
	Parts       []*Part
}

// ReplyID returns the id of the reply to a message.
func ReplyID(messageID string) string { return messageID + "-reply" }

// A Part of a reply is a text, or an activity, or if those are nil, a call. Each has an ID.
type Part struct {
	Call
	Text     exchange.Text
	Activity []byte
}

// lateStamp is how soon after a turn's idle some servers stamp the message that began it.
const lateStamp = time.Duration(turn.LateStamp) * time.Microsecond

// A replay reads the log into rounds. Its run is then at the place of a client that has those. It does no I/O.
//
// A message can come before its turn's start, during the turn, or just after its end. So each turn
// with no message before it begins a round, which takes the first message that comes by then.
type replay struct {
	run
	rounds   []Round
	lastOnly bool              // only the last two rounds are kept
	open     map[string]*Part  // the calls with no outcome
	previews []exchange.Update // of messages that have yet to come
	running  bool              // the last round's turn has not ended
	ended    time.Time         // when the last turn did, until the next begins
}

// newReplay returns one for a log that begins after an idle with this stamp, or the zero time.
func newReplay(narrator exchange.Narrator, after time.Time) *replay {
	p := &replay{narrator: narrator, open: map[string]*Part{}, ended: after}
	p.sink = p.record
	return p
}

func (p *replay) last() *Round { return &p.rounds[len(p.rounds)-1] }

// replying reports whether the last round is under way, and has more than its turn's start.
func (p *replay) replying() bool { return p.running && (p.last().Prompted || len(p.last().Parts) > 0) }

func (p *replay) see(event *stream.Event) {
	updates := p.narrate(event)
	for _, u := range updates {
		switch u.Kind {
		case exchange.Writing, exchange.Delta:
			p.previews = append(p.previews, u)
			return
		case exchange.Message, exchange.Discard:
			p.previews = slices.DeleteFunc(p.previews, func(old exchange.Update) bool { return old.ID == u.ID })
		case exchange.TurnStart:
			if p.ended = (time.Time{}); !p.running {
				p.addRound(u.ID)
			}
		case exchange.User:
			p.prompt(&u, event.ProcessedAt)
		}
	}
	p.take(event, updates)
	if event.EndsTurn() {
		p.running, p.previews, p.ended = false, nil, event.ProcessedAt
	}
}

func (p *replay) prompt(u *exchange.Update, stamp time.Time) {
	late := !p.ended.IsZero() && !stamp.IsZero() && stamp.Sub(p.ended) <= lateStamp
	switch {
	case late && len(p.rounds) == 0: // its turn is before the log
		return
	case len(p.rounds) == 0, p.last().Prompted, !p.running && !late:
		p.addRound(u.ID)
	}
	round := p.last()
	round.ID, round.Prompted, round.Text, round.Attachments = u.ID, true, bytes.Clone(u.Text), u.Attachments
}

func (p *replay) addRound(id string) {
	if p.lastOnly && len(p.rounds) > 1 {
		p.rounds = slices.Delete(p.rounds, 0, 1)
	}
	p.goOn()
	p.rounds, p.running, p.flags = append(p.rounds, Round{ID: id}), true, p.flags&^spoke
}

// addPart keeps none of an event, which can share its memory with a page of tool results.
func (p *replay) addPart(part *Part) {
	if len(p.rounds) == 0 {
		p.addRound(part.ID)
	}
	p.last().Parts, p.running = append(p.last().Parts, part), p.running || p.ending == ""
}

func (p *replay) record(b *Beat) {
	switch b.Kind {
	case TextStart:
		p.addPart(&Part{ID: b.ID, Text: exchange.Text(`""`)})
	case TextDelta:
		parts := p.last().Parts
		text := &parts[len(parts)-1].Text
		*text = append((*text)[:len(*text)-1], b.Text[1:]...)
	case Activity:
		p.addPart(&Part{ID: b.ID, Activity: b.Text})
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
		if part.Activity != nil {
			r.tell(Beat{Kind: Activity, ID: part.ID, Text: part.Activity})
			continue
		}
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
