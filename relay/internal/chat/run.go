package chat

import (
	"cmp"
	"slices"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/exchange"
	"github.com/agentstream/agentstream/internal/turn"
	"github.com/agentstream/agentstream/stream"
)

// A run turns events into beats. It does no I/O.
//
// It takes an event into its place first, and then tells what the place says is owed. Each beat
// is told after the place has changed to match it. So a cut may come between any two.
type run struct {
	place
	narrator exchange.Narrator
	sink     func(*Beat)
	acting   bool // it is to end, because calls wait for the client

	amongRecent bool // repeated events have come as far as those that the place knows

	updates []exchange.Update
	beat    Beat
}

func (r *run) tell(b Beat) {
	r.beat = b
	r.sink(&r.beat)
}

func (r *run) begin(replyID string) {
	r.flags |= begun | asking
	r.tell(Beat{Kind: Begin, ID: replyID})
	r.settle()
}

// narrate returns an event's updates, which are valid until the next.
func (r *run) narrate(event *stream.Event) []exchange.Update {
	r.updates = r.narrator.Append(r.updates[:0], event)
	return r.updates
}

func isPreview(u *exchange.Update) bool {
	return u.Kind == exchange.Writing || u.Kind == exchange.Delta
}

// take tells what is new in an event, given its updates.
func (r *run) take(event *stream.Event, updates []exchange.Update) {
	if len(updates) == 0 {
		return
	}
	if isPreview(&updates[0]) {
		r.preview(&updates[0])
		return
	}
	cursor := r.cursor // a later one would not say that what follows it is a repeat
	if event.MayRepeat() {
		if updates = r.withoutRepeats(updates); len(updates) == 0 {
			return
		}
	} else if cursor = event.Cursor(); event.ID != "" {
		r.upTo = backfill.KeyOf(event.ID)
	}
	if u := &updates[0]; u.Kind == exchange.Message {
		r.complete(u, cursor) // the place cannot hold a text, so its cursor waits until that is told
	} else {
		r.cursor = cursor
		for i := range updates {
			r.absorb(&updates[i])
		}
	}
	r.settle()
}

// withoutRepeats is for the events of a cursor that could not be matched. The place knows the last few things that
// were told, and whatever comes before those is taken to have been. An edge of a turn is that of an earlier one.
func (r *run) withoutRepeats(updates []exchange.Update) []exchange.Update {
	return slices.DeleteFunc(updates, func(u exchange.Update) bool {
		r.amongRecent = r.amongRecent || !r.isNew(keyOf(&u)) || len(r.recent) < maxRecent*recentSize
		return !r.amongRecent || u.Kind == exchange.TurnStart || u.Kind == exchange.TurnEnd || u.Kind == exchange.Interrupted
	})
}

func (r *run) absorb(u *exchange.Update) {
	switch u.Kind {
	case exchange.TurnStart:
		r.goOn()
	case exchange.TurnEnd:
		r.end(u.Text.String())
	case exchange.Interrupted:
		r.flags |= interrupted
	case exchange.Thinking:
		if r.remember(keyOf(u)) {
			r.tell(Beat{Kind: Notice, ID: "thinking"})
		}
	case exchange.Trouble:
		if r.remember(keyOf(u)) {
			r.tell(Beat{Kind: Notice, ID: "session_error", Text: u.Text})
		}
	case exchange.ToolUse, exchange.Confirm, exchange.CustomTool:
		if r.remember(keyOf(u)) {
			r.expect(u)
		}
	case exchange.Progressed:
		if r.remember(keyOf(u)) {
			r.progressed(u)
		}
	case exchange.Answered:
		r.confirmed(u.Call.ID, u.OK)
	case exchange.ToolResult:
		r.resulted(u.Call.ID, u.OK)
	}
}

func keyOf(u *exchange.Update) backfill.Key { return backfill.KeyOf(u.ID) + backfill.Key(u.Kind) }

// goOn takes back an ending that was of the turn before.
func (r *run) goOn() {
	if r.ending != "" {
		r.ending, r.flags = "", r.flags&^interrupted
	}
}

func (r *run) speak() {
	r.goOn()
	r.flags |= spoke
}

func (r *run) end(reason string) {
	if r.ending = reason; r.is(interrupted) && reason == "end_turn" {
		r.ending = Interrupted
	} else if reason == "end_turn" && turn.UnmetAt(string(r.cursor)) {
		r.ending = Unmet
	}
	for i := range r.calls {
		if c := &r.calls[i]; c.Outcome == 0 {
			c.Outcome = Cancelled
		}
	}
}

// rest ends a run whose loop has ended, with or without an idle.
func (r *run) rest() {
	r.flags |= spoke
	r.end(cmp.Or(r.ending, r.cursor.StopReason(), "end_turn"))
	r.settle()
}

// over reports whether the run has seen its turn end. A message can be echoed before the
// end of the turn that it is queued behind, so with nothing said, only the loop can tell.
func (r *run) over() bool { return r.ending != "" && r.is(spoke) }

// settle tells all that the place owes.
func (r *run) settle() {
	if r.is(asking) && !slices.ContainsFunc(r.calls, call.held) {
		r.flags &^= asking
		r.tell(Beat{Kind: Step})
	}
	r.endTexts(r.ending != "")
	r.settleSubagents(r.ending)
	for i := 0; i < len(r.calls); i++ {
		if c := &r.calls[i]; !c.held() {
			if r.describe(c); c.Outcome != 0 {
				r.close(i)
				i--
			}
		}
	}
}

// finish tells the last beat.
func (r *run) finish(waiting []Call) {
	r.settleSubagents(Suspended)
	r.flags |= finished
	if message := failures[r.ending]; message != "" && len(waiting) == 0 {
		r.tell(Beat{Kind: Fail, ID: r.ending, Text: exchange.Quote(message)})
	} else {
		r.tell(Beat{Kind: Finish, ID: r.ending, Waiting: waiting})
	}
}
