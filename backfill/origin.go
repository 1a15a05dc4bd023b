package backfill

import "strings"

// An Origin is the event at which a log begins. Given a log that reaches further
// back, it marks what is from before as [Earlier].
//
// Invariant: lead is empty once the origin has been passed. With LeadIn, it holds only
// events since the last sign of an earlier turn. Without, it holds the interrupts and
// answers that came with an id and no stamp: they are on the same side as the next
// event that has one. (An echo with no id may be the reader's own input, from before.)
type Origin struct {
	Key   Key
	Stamp int64
	// LeadIn says that the session began to run at the origin. It was idle until
	// then, so the work that is listed just before is stamped early, and is kept.
	LeadIn bool

	seen, passed bool
	beyond       bool // a later stamp has come
	running      bool // lead has the session.status_running
	lead         []Event
	cost         int
}

// Refine takes the event that follows the origin, and moves the origin there if that
// stamp is more to be trusted: at most one of the two is wrong.
func (o *Origin) Refine(next *Event) {
	opensToo := o.LeadIn && next.Kind == ThreadRunning && next.Stamp > o.Stamp && next.Stamp-o.Stamp <= Near
	if originAhead := next.Stamp != 0 && o.Stamp-next.Stamp > MaxEarly; opensToo || originAhead {
		o.Key, o.Stamp = next.Key, next.Stamp
	}
}

// Passed reports whether all further events are after the origin.
func (o *Origin) Passed() bool { return o.passed }

// Add takes the next event, and appends to out those whose side is now known.
func (o *Origin) Add(out []Event, e *Event) []Event {
	// An input can be stamped long after its place, and a stream knows the order better than a stamp does.
	later := e.Stamp > o.Stamp && !e.Kind.Input() && (e.Via == Listed || !o.LeadIn || e.Floor > o.Stamp)
	switch {
	case !o.passed && e.Kind == Break && e.Via == Earlier:
		out = o.End(out)
	case o.passed, e.Via > Listed, e.Kind == Break:
	case e.Key == o.Key && e.Stamp != 0:
		// A list in insertion order has an input where it was queued, which is too soon.
		o.seen, o.passed = true, !e.Kind.Input() || e.Via == Carried
		if e.Kind == Running && o.running { // the log lacks the idle between the two
			out = o.End(out)
		}
		out = append(out, o.lead...)
		o.lead = nil
	case later, e.Kind == Terminated, e.Kind == Deleted:
		if o.beyond = true; !o.LeadIn {
			out, o.lead = append(out, o.lead...), nil
		}
		if o.passed = o.seen || e.Floor > o.Stamp; o.passed {
			out = o.End(out)
		}
	case (o.seen || o.beyond) && (e.Stamp == 0 || e.Stamp >= o.Stamp):
	case e.Stamp == o.Stamp && !o.LeadIn && !e.Kind.Status(): // equal stamps are listed in any order
	default:
		return o.addBefore(out, e)
	}
	return append(out, *e)
}

func (o *Origin) addBefore(out []Event, e *Event) []Event {
	ends, leads := e.Stamp != 0, e.Stamp == 0 && e.ID != "" && (e.Kind == Interrupt || e.Kind == Answer)
	if o.LeadIn {
		ends = e.Kind.Status() && (e.Kind != Running || o.running) || e.Kind == Usage && !o.running
	}
	if ends || o.cost > HoldLimit {
		out = o.End(out)
	}
	if o.running = o.running || e.Kind == Running; o.LeadIn {
		leads = o.running || mayLead(e)
	}
	if leads {
		o.lead, o.cost = append(o.lead, *e), o.cost+e.Cost()
		return out
	}
	return appendEarlier(out, *e)
}

// End appends what is held back. The origin has not come, so it is from before.
func (o *Origin) End(out []Event) []Event {
	out = appendEarlier(out, o.lead...)
	o.lead, o.cost, o.running = nil, 0, false
	return out
}

// mayLead reports whether e can come neither from an idle session nor from the end of a turn.
func mayLead(e *Event) bool {
	if e.Kind == Other {
		return !strings.HasPrefix(e.Type, "session.")
	}
	return e.Kind.Works() || e.Kind == ThreadRunning
}

func appendEarlier(out []Event, events ...Event) []Event {
	for _, e := range events {
		e.Via = Earlier
		out = append(out, e)
	}
	return out
}
