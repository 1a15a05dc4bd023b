package chat

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/agentstream/agentstream/internal/exchange"
	"github.com/agentstream/agentstream/stream"
)

// This file keeps track of calls. One that waits for the client is held until the run is to end, since
// a client answers only at a run's end, and the AI SDK only if nothing else in the last step is unfinished.

const (
	// maxCalls with no result are remembered.
	maxCalls = 256
	// afterApproval ends the id of a custom call that has been approved, and now waits for its
	// output. A client has to take that for another call.
	afterApproval = "-run"
)

// A call is one that has no result, or whose result is owed.
type call struct {
	Call
	stage  stage
	answer answer
	due    bool // the session is known to wait for it, so the run ends
}

// A stage is the last beat that a call has had.
type stage uint8

const (
	untold stage = iota
	started
	described
	told
	asked
)

type answer uint8

const (
	unanswered answer = iota
	answeredElsewhere
	answeredHere
)

func (c call) held() bool { return c.Waits != Nothing && c.answer == unanswered && c.Outcome == 0 }

// isClients reports whether the client has given c its output.
func (c call) isClients() bool { return c.Waits == Output && c.answer == answeredHere }

// findCall takes the log's id. After an approval, it finds the call that waits for the output.
func (r *run) findCall(id string) *call {
	for i := len(r.calls) - 1; i >= 0; i-- {
		if c := &r.calls[i]; strings.TrimSuffix(c.ID, afterApproval) == id {
			return c
		}
	}
	return nil
}

func (r *run) waitOf(u *exchange.Update) Wait {
	switch {
	case u.Kind == exchange.Confirm:
		return Approval
	case u.Kind == exchange.CustomTool && r.narrator.CustomInput:
		return Output
	}
	return Nothing
}

// expect returns an update's call, and adds it if it is new.
func (r *run) expect(u *exchange.Update) *call {
	c, id, waits := r.findCall(u.ID), u.ID, r.waitOf(u)
	if c != nil && c.Waits == Approval && waits == Output {
		c.Outcome, c, id = Succeeded, nil, id+afterApproval
	}
	if c == nil {
		c = r.addCall(call{ID: id})
	}
	if r.speak(); c.Waits == Nothing {
		c.Waits = waits
	}
	if c.Name, c.Server, c.Thread = u.Call.Name, u.Call.Server, u.Call.ThreadID; len(u.Call.Input) > 0 {
		var line bytes.Buffer
		_ = json.Compact(&line, u.Call.Input) // a loop has validated the event
		c.Input = line.Bytes()
	}
	return c
}

func (r *run) addCall(c call) *call {
	if len(r.calls) >= maxCalls && r.calls[0].stage >= told {
		r.calls = r.calls[1:]
	}
	if r.calls = append(r.calls, c); len(r.calls) > maxPlaced {
		r.flags |= crowded
	}
	return &r.calls[len(r.calls)-1]
}

func (r *run) confirmed(id string, allowed bool) {
	if c := r.findCall(id); c != nil && c.Waits != Output {
		if c.answer = max(c.answer, answeredElsewhere); !allowed {
			c.Outcome = Denied
		}
	}
}

func (r *run) resulted(id string, ok bool) {
	c := r.findCall(id)
	if c == nil && r.is(crowded) {
		c = r.addCall(call{ID: id, stage: told})
	}
	// The client's own stays until the run's end, so that a repeat of the call is known for one.
	if c != nil && c.Outcome == 0 && !c.isClients() {
		if c.Outcome = Failed; ok {
			c.Outcome = Succeeded
		}
	}
}

// describe tells a call, as far as the client lacks it.
func (r *run) describe(c *call) {
	if c.stage < described && c.Waits == Output && !c.held() {
		c.Waits = Nothing // someone else has answered, and the client must not run it
	}
	last := told
	if c.Waits == Approval && (c.held() || c.Outcome == Denied) {
		last = asked
	}
	for c.stage < last {
		c.stage++
		r.tell(Beat{Kind: CallStart + Kind(c.stage-started), Call: r.public(c)})
	}
}

// public returns c as the client is to see it: waiting only if it still does.
func (r *run) public(c *call) Call {
	public := c.Call
	if c.held() {
		public.Bookmark = r.bookmark()
	} else {
		public.Waits = Nothing
	}
	return public
}

// close tells a call's outcome, unless the client has its own output.
func (r *run) close(i int) {
	c := r.calls[i]
	if r.calls = slices.Delete(r.calls, i, i+1); !c.isClients() {
		r.tell(Beat{Kind: Result, Call: c.Call})
	}
}

// act takes the calls that the session waits for, and reports whether the run ends for them. It does not
// if all are for someone else, or have an answer that the log has yet to show.
func (r *run) act(waiting []stream.ToolCall) bool {
	for _, w := range waiting {
		u := r.narrator.Call(w)
		if r.waitOf(&u) == Nothing {
			continue
		}
		switch {
		case r.findCall(u.ID) != nil, r.is(crowded):
		case !r.remember(keyOf(&u)): // it has had its result, and this loop's log is behind
			continue
		}
		c := r.expect(&u)
		c.due = c.held()
		r.acting = r.acting || c.due
	}
	return r.acting
}

// ask tells the calls that the run ends for, and returns them.
func (r *run) ask() (waiting []Call) {
	if r.settle(); !r.is(asking) {
		r.flags |= asking
		r.tell(Beat{Kind: Step})
	}
	for i := range r.calls {
		if c := &r.calls[i]; c.due {
			r.describe(c)
			waiting = append(waiting, r.public(c))
		}
	}
	return waiting
}
