package backfill

import "slices"

// A repair puts right the one kind of disorder that can lose an event: the list is
// sorted by stamp, so an idle that is stamped early comes before the last work of
// its turn. All else keeps the server's order.
//
// Invariant: tail is empty, or is an idle or a termination and what is listed after it.
type repair struct {
	tail []Event
	cost int
}

// add takes the next listed event, and appends to out those whose place is now known.
func (r *repair) add(out []Event, e *Event) []Event {
	if len(r.tail) > 0 && r.tail[0].Kind == Idle && e.Kind.Status() {
		out = r.end(out, e)
	}
	if len(r.tail) == 0 && !e.Kind.Ends() {
		return append(out, *e)
	}
	r.tail = append(r.tail, *e)
	if r.cost += e.Cost(); r.cost > HoldLimit {
		if n := r.belongsBefore(nil); n > 0 {
			return r.move(out, n)
		}
		return r.end(out, nil)
	}
	return out
}

// end appends all of the tail. next is the status that follows it, or nil at the end of a pass.
func (r *repair) end(out []Event, next *Event) []Event {
	if len(r.tail) > 0 {
		out = r.move(out, r.belongsBefore(next))
		out = append(out, r.tail...)
		clear(r.tail)
		r.tail, r.cost = r.tail[:0], 0
	}
	return out
}

// move appends the n events that follow the idle, and takes them out of the tail.
func (r *repair) move(out []Event, n int) []Event {
	for _, e := range r.tail[1 : 1+n] {
		r.cost -= e.Cost()
		e.Floor = r.tail[0].Stamp // the floor must not pass an idle that is still to come
		out = append(out, e)
	}
	r.tail = slices.Delete(r.tail, 1, 1+n)
	return out
}

// belongsBefore counts the events after the idle that were committed before it. An
// idle session does no work, so they reach to the last work that is not the next turn's.
func (r *repair) belongsBefore(next *Event) (n int) {
	idle, after := &r.tail[0], r.tail[1:]
	if next != nil && next.Kind != Running && next.Kind != Terminated {
		return 0 // the session did not rest: a workflow run or a subagent went on
	}
	prompted := false
	for i := range after {
		e := &after[i]
		distance := e.Stamp - idle.Stamp
		switch {
		case e.Stamp == 0:
		case idle.Kind == Terminated, e.Kind == Usage && (distance <= MaxEarly || next == nil):
			n = i + 1
		case e.Kind == Prompt:
			prompted = true // the work after it is its own turn's
		case !e.Kind.Works() || prompted:
		case next == nil || next.Kind == Terminated || distance <= Near && distance < next.Stamp-e.Stamp:
			n = i + 1
		}
	}
	return n
}
