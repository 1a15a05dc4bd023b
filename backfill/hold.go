package backfill

import "slices"

// A hold keeps what an unproven stream has carried, in the stream's order.
//
// Invariants: reached has exactly the events of events that can be proof, and
// events[:flowed] have been passed on as [Ahead].
type hold struct {
	events    []Event
	reached   map[Key]bool // true once the list has shown the event
	blocked   int          // how many are true: they wait for one that was carried before them
	previewed map[Key]bool // the events whose previews it may have
	flowed    int
	cost      int
}

// provable reports whether the list's copy of e shows that the list has all of the gap.
// An Earlier event, which a stream carries if it is another Merge's log, may be in the gap itself.
func provable(e *Event) bool { return e.Stamp != 0 && e.Via != Earlier }

// add holds e. misplaced says that the list may have it elsewhere, or hide it, so that
// nothing should wait for the list to reach it.
func (h *hold) add(e *Event, misplaced bool) {
	if provable(e) {
		if h.has(e.Key) {
			return
		}
		if h.reached == nil {
			h.reached = map[Key]bool{}
		}
		h.reached[e.Key] = false
	}
	if e.Kind == PreviewStart {
		if h.previewed == nil {
			h.previewed = map[Key]bool{}
		}
		h.previewed[e.Key] = true
	}
	h.events = append(h.events, *e)
	h.events[len(h.events)-1].misplaced = misplaced
	h.cost += e.Cost()
}

// dropEcho forgets the echo of an input that has been given out with its stamp.
func (h *hold) dropEcho(stamped *Event) {
	key := stamped.Identity()
	if i := slices.IndexFunc(h.events, func(e Event) bool { return e.Stamp == 0 && e.Key == key }); i >= 0 {
		if h.cost -= h.events[i].Cost(); i < h.flowed {
			h.flowed--
		}
		h.events = slices.Delete(h.events, i, i+1)
	}
}

// dropPreviews forgets the previews of an event that the list has given. By the time
// that they are due, the floor may have passed it.
func (h *hold) dropPreviews(key Key) {
	if !h.previewed[key] {
		return
	}
	for i := range h.events {
		if e := &h.events[i]; e.Kind.Preview() && e.Key == key {
			h.blank(e)
		}
	}
}

// blank leaves of a preview only its place.
func (h *hold) blank(e *Event) {
	delete(h.previewed, e.Key)
	h.cost -= len(e.Raw)
	*e = Event{Kind: PreviewDelta}
}

func (h *hold) has(key Key) bool {
	_, ok := h.reached[key]
	return ok
}

// waits reports whether it has a stamped event for the list to show.
func (h *hold) waits(out *log) bool {
	return len(h.reached) > 0 || slices.ContainsFunc(h.events[h.flowed:], func(e Event) bool { return e.Stamp != 0 && !out.has(&e) })
}

// reach records that the list has come to a held event. It returns the events that
// are now due: no event overtakes one that the stream carried before it.
func (h *hold) reach(key Key, floor int64) []Event {
	if !h.reached[key] {
		h.reached[key] = true
		h.blocked++
	}
	n, at := 0, slices.IndexFunc(h.events, func(e Event) bool { return e.Key == key && provable(&e) })
	for i := range h.events {
		switch e := &h.events[i]; {
		case !provable(e):
		case h.reached[e.Key]:
			n = i + 1
		case e.misplaced, e.Stamp < floor:
		case i > at || awaited(e, &h.events[at]):
			return h.take(n)
		}
	}
	return h.take(n)
}

// awaited reports whether the list is about to reach e, now that it has reached an
// event that was carried later. If not, e is stamped ahead, or fell on a page that had been read.
func awaited(e, later *Event) bool {
	switch distance := e.Stamp - later.Stamp; {
	case e.Kind.Ends(), later.Kind.Input() && later.Via != Carried:
		return true
	case distance < 0:
		return later.Kind.Input() // a list in insertion order has it too soon
	default:
		return distance <= MaxEarly
	}
}

// oldestBlocked returns the oldest stamp of an event that the list has shown and that is still held.
func (h *hold) oldestBlocked() int64 {
	oldest := NoStamp
	for i := 0; h.blocked > 0 && i < len(h.events); i++ {
		if e := &h.events[i]; provable(e) && h.reached[e.Key] {
			oldest = min(oldest, e.Stamp)
		}
	}
	return oldest
}

// take removes and returns the first n events.
func (h *hold) take(n int) []Event {
	taken := h.events[:n:n]
	for i := range taken {
		e := &taken[i]
		if e.Kind == PreviewStart {
			delete(h.previewed, e.Key)
		}
		if h.cost -= e.Cost(); !provable(e) {
			continue
		}
		if h.reached[e.Key] {
			h.blocked--
		}
		delete(h.reached, e.Key)
	}
	if h.events, h.flowed = h.events[n:], max(h.flowed-n, 0); len(h.events) == 0 {
		*h = hold{}
	}
	return taken
}

// flow gives out, as Ahead, the events that have not flowed yet. It stops at an end,
// which waits for proof, and at an Earlier event, which waits for the list. Past the
// limit it forgets the oldest: the list has them.
func (h *hold) flow(out *log) {
	for ; h.flowed < len(h.events); h.flowed++ {
		e := &h.events[h.flowed]
		if e.Via == Earlier && out.has(e) || e.Kind.Input() && out.window.Has(e.Key) {
			continue
		}
		if e.Kind == Other && e.ID == "" && e.Stamp == 0 { // nothing would show that it had come before
			continue
		}
		if e.Via == Earlier || e.Kind.Ends() {
			break
		}
		ahead := *e
		ahead.Via, ahead.Floor = Ahead, 0
		if out.ready = append(out.ready, ahead); e.Kind.Preview() {
			h.blank(e) // it does not come again
		}
	}
	for h.full() && h.flowed > 0 {
		clear(h.take(1))
	}
}

func (h *hold) full() bool { return h.cost > HoldLimit }
