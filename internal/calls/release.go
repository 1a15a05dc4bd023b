package calls

import "github.com/agentstream/agentstream/backfill"

// Released returns the custom calls that may be run from an event on, and could not
// be before it. The Table must have seen the event. Each call is released by one event:
// its own, the confirmation that allows it, or the first idle that lists it. had reports
// whether the reader has been given an event: before a resume, they may have come in another order.
func (t *Table) Released(e *backfill.Event, had func(backfill.Key) bool) (calls []Call) {
	add := func(key backfill.Key) {
		if c, ok := t.release(key, e.Key, had); ok {
			calls = append(calls, c)
		}
	}
	switch {
	case len(t.records) == 0:
	case e.Type == CustomType:
		add(e.Key)
	case e.Answers != 0:
		add(e.Answers)
	case e.Kind == backfill.Blocked, e.Kind == backfill.ThreadStopped:
		for id := range stopReason(e).Get("event_ids").Elements() {
			add(backfill.KeyOf(id.Bytes()))
		}
	}
	return calls
}

// Following is for a reader that takes one call from an event, though an idle can release
// several. Given the result of one of those that the reader takes, it returns the next.
func (t *Table) Following(result *backfill.Event, takes func(Call) bool) (Call, bool) {
	r := t.records[result.Answers]
	if r == nil || r.answered == 0 || result.Type == "user.tool_confirmation" {
		return Call{}, false
	}
	if c, ok := t.release(r.key, r.listed.by, never); !ok || !takes(c) {
		return Call{}, false
	}
	for next := t.records[r.next]; next != nil && next.listed.by == r.listed.by; next = t.records[next.next] {
		if c, ok := t.release(next.key, r.listed.by, never); ok && takes(c) {
			return c, true
		}
	}
	return Call{}, false
}

func never(backfill.Key) bool { return false }

// release returns a call if an event releases it. A result from after that event does
// not count, so that a replay has the same calls as the live log had.
func (t *Table) release(call, event backfill.Key, had func(backfill.Key) bool) (Call, bool) {
	r := t.records[call]
	if r == nil || r.typ != CustomType || r.decided() != Runnable {
		return Call{}, false
	}
	first, last := r.allowedBy()
	switch {
	case event != last.by && (event != first.by || !had(last.by)):
		return Call{}, false
	case r.answered == 0 && t.lapsed(r), r.answered != 0 && r.answered < last.at:
		return Call{}, false
	}
	c := *r.call()
	c.State = Runnable
	return c, true
}
