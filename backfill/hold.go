package backfill

import "slices"

// A hold keeps what an unproven stream has carried, in the stream's order.
//
// Invariants: marks has exactly the stamped events of events, and events[:flowed]
// have been passed on as [Ahead].
type hold struct {
	events []Event
	marks  map[Key]bool // true once the list has reached the event
	flowed int
	cost   int
}

// add holds e. If its stamp is in the future the list has it out of place, so
// that nothing should wait for the list to reach it.
func (h *hold) add(e *Event, future bool) {
	if e.Stamp != 0 {
		if h.has(e.Key) {
			return
		}
		if h.marks == nil {
			h.marks = map[Key]bool{}
		}
		h.marks[e.Key] = false
	}
	h.events = append(h.events, *e)
	h.events[len(h.events)-1].misplaced = future
	h.cost += e.Cost()
}

// dropEcho forgets the echo of an input that has been given out with its stamp.
func (h *hold) dropEcho(stamped *Event) {
	if i := slices.IndexFunc(h.events[h.flowed:], func(e Event) bool { return e.Stamp == 0 && e.Key == stamped.Identity() }); i >= 0 {
		h.cost -= h.events[h.flowed+i].Cost()
		h.events = slices.Delete(h.events, h.flowed+i, h.flowed+i+1)
	}
}

func (h *hold) has(key Key) bool {
	_, ok := h.marks[key]
	return ok
}

// reach records that the list has come to a held event. It returns the events that
// are now due: no event overtakes one that the stream carried before it.
func (h *hold) reach(reached *Event) []Event {
	h.marks[reached.Key] = true
	n, at := 0, slices.IndexFunc(h.events, func(e Event) bool { return e.Key == reached.Key && e.Stamp != 0 })
	for i := range h.events {
		e := &h.events[i]
		if e.Stamp != 0 && h.marks[e.Key] {
			n = i + 1
		} else if e.Stamp != 0 && !e.misplaced && (i > at || awaited(e, reached)) {
			break
		}
	}
	return h.take(n)
}

// awaited reports whether the list is about to reach e, now that it has reached an
// event that was carried later. If not, e is stamped ahead, or fell on a page that had been read.
func awaited(e, reached *Event) bool {
	distance := e.Stamp - reached.Stamp
	return reached.Kind.Input() || e.Kind.Ends() || distance >= 0 && distance <= MaxEarly
}

// blocked reports whether the list has reached an event that is still held.
func (h *hold) blocked() bool {
	return slices.ContainsFunc(h.events, func(e Event) bool { return h.marks[e.Key] })
}

// take removes and returns the first n events.
func (h *hold) take(n int) []Event {
	taken := h.events[:n:n]
	for i := range taken {
		if h.cost -= taken[i].Cost(); taken[i].Stamp != 0 {
			delete(h.marks, taken[i].Key)
		}
	}
	if h.events, h.flowed = h.events[n:], max(h.flowed-n, 0); len(h.events) == 0 {
		*h = hold{}
	}
	return taken
}

// flow appends to out, as Ahead, the events that have not flowed yet. It stops at an
// end, which waits for proof. Past the limit it forgets the oldest: the list has them.
func (h *hold) flow(out []Event) []Event {
	for ; h.flowed < len(h.events) && !h.events[h.flowed].Kind.Ends(); h.flowed++ {
		e := &h.events[h.flowed]
		ahead := *e
		ahead.Via, ahead.Floor = Ahead, 0
		if out = append(out, ahead); e.Kind.Preview() {
			h.cost -= len(e.Raw)
			*e = Event{Kind: PreviewDelta} // it does not come again
		}
	}
	for h.full() && h.flowed > 0 {
		clear(h.take(1))
	}
	return out
}

func (h *hold) full() bool { return h.cost > HoldLimit }

// Overtaking is for a reader that leaves some [Ahead] events until they come again in
// order. It keeps later ones from overtaking those. The zero value has left none.
type Overtaking struct{ left Key }

// Admit takes the next event of a log, and reports whether the reader should have
// it. wanted says whether the reader would take it, if it is Ahead.
func (o *Overtaking) Admit(e *Event, wanted bool) bool {
	switch {
	case e.Via != Ahead:
		if e.Key == o.left && !e.Kind.Preview() || e.Kind.Ends() || e.Kind == Break {
			o.left = 0
		}
		return true
	case wanted && o.left == 0:
		return true
	case !e.Kind.Preview() && e.Kind != Break:
		o.left = e.Key
	}
	return false
}
