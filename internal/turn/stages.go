package turn

import (
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
)

// This file has the three stages that hold a log back until the loop's place in it is known.

// seek returns the log once it has the turn's origin, and until then nothing.
func (r *Reader) seek(events []backfill.Event, state backfill.State, now time.Time) []backfill.Event {
	s, over := r.seeker, false
	for i := range events {
		s.add(&events[i], now)
		over = over || events[i].Kind == backfill.Terminated || events[i].Kind == backfill.Deleted
	}
	if !state.Status.Busy.IsZero() {
		s.hear(busy)
	}
	if state.Partial && (!s.unbroken || !s.listedAt.IsZero()) { // the rest of the pass may come before what it has given
		return nil
	}
	quiet := over || !state.Behind && !state.Covered.Before(r.lastNews(state).Add(nextTurn))
	origin, found := s.locate(r.turn.flags, quiet, state.Listed, r.began)
	if found && !quiet && origin.Stamp > now.Add(state.Skew).UnixMicro()+backfill.Near {
		found = s.log[len(s.log)-1].Key != origin.Key // its stamp may be ahead, which the next event will show
	}
	switch {
	case !r.going():
		return nil
	case found:
	case over && s.mayHaveJoined() && events[len(events)-1].Kind == backfill.Terminated:
		s.whole, r.reopen = true, true
		return nil
	case over:
		r.turn.flags &^= awaiting
		r.seeker, r.turn.start = nil, 0
		return events[len(events)-1:]
	default:
		return nil
	}
	log := s.log
	r.begin(origin)
	if r.reopen = s.trimmed >= origin.Stamp-backfill.Overlap; r.reopen {
		return nil
	}
	// The log may have the input before the origin, where it was queued.
	if i := slices.IndexFunc(log, func(e backfill.Event) bool { return s.isInput(&e) }); i >= 0 {
		r.opts.Taken(s.key, log[i].Kind, origin.Stamp)
		if log[i].Stamp == 0 && !r.queue.yielded(&log[i]) && log[i].ID != "" {
			r.queue.entry(&log[i]).yielded = true
			r.queue.stopWaiting(false)
			r.emit(&log[i])
		}
	}
	return log
}

// begin starts the turn at its origin.
func (r *Reader) begin(origin backfill.Origin) {
	r.turn.first, r.turn.start = origin.Key, origin.Stamp
	if r.turn.flags &^= awaiting | anonymous; origin.LeadIn {
		r.turn.flags |= leadIn
	}
	floor := origin.Stamp - backfill.Overlap
	for _, e := range r.seeker.log {
		if e.Key == origin.Key && e.Floor != 0 {
			floor = min(floor, e.Floor)
		}
	}
	r.window.Raise(floor)
	r.seeker, r.gate = nil, &origin
	r.session = session{phase: phaseTaken, prompted: true, work: work{delegating: !origin.LeadIn, leading: origin.LeadIn}}
	r.turn.flags |= r.inherit()
	r.queue.stopWaiting(false)
}

// pass marks the events from before the origin.
func (r *Reader) pass(events []backfill.Event) (out []backfill.Event) {
	for i := range events {
		out = r.gate.Add(out, &events[i])
	}
	if r.gate.Passed() {
		r.gate = nil
	}
	return out
}

// match returns the log since the floor once the cursor is matched or given up, and until then nothing.
func (r *Reader) match(events []backfill.Event, state backfill.State) []backfill.Event {
	m, over := r.matcher, false
	for i := range events {
		e := &events[i]
		if e.Stamp != 0 && e.Stamp < m.mark.Floor && e.Via <= backfill.Listed {
			r.deliver(e) // it only tells what work is open
		} else {
			queued := e.Kind.Input() && r.queue.yielded(e)
			m.add(e, (e.Stamp == 0 || e.Stamp >= m.mark.Floor) && !queued)
		}
		over = over || e.Kind == backfill.Terminated || e.Kind == backfill.Deleted
	}
	if len(events) > 0 && m.match(&r.window) {
		r.unmatched = nil
	} else if !over && !r.pastCursor(state) && !m.hopeless() {
		return nil
	}
	r.matcher, r.reopen = nil, m.overflowed
	return r.withoutOldNews(m.held)
}

// pastCursor reports whether the log has had all that the cursor can stand for.
func (r *Reader) pastCursor(state backfill.State) bool {
	switch m := r.matcher; {
	case state.Live && (m.newest > m.mark.Newest || !m.short()): // if not, the cursor's stream may have been ahead of this one
		return true
	case !state.Behind && m.passed > m.mark.Newest:
		return true
	}
	return !state.Covered.Before(r.matchedBy(state))
}

// matchedBy returns the instant that a pass must cover before the cursor is given up.
func (r *Reader) matchedBy(state backfill.State) time.Time {
	if r.listLags(state) {
		return r.began.Add(backfill.LongLag - backfill.Lag)
	}
	return r.began
}

// listLags reports whether the cursor is recent, and the list has yet to reach it.
func (r *Reader) listLags(state backfill.State) bool {
	age := r.began.Add(state.Skew).Sub(time.UnixMicro(min(r.target, 1<<62)))
	return r.matcher.newest < r.target && age.Abs() < backfill.LongLag
}

// withoutOldNews drops what a shared log repeats from before the last event that was
// yielded, and the cursor cannot recognize: previews, and echoes with no id.
func (r *Reader) withoutOldNews(log []backfill.Event) []backfill.Event {
	old := len(log)
	for old > 0 && (log[old-1].Stamp == 0 || !r.window.Has(log[old-1].Key)) {
		old--
	}
	rest := log[old:]
	return append(slices.DeleteFunc(log[:old:old], func(e backfill.Event) bool {
		echo := e.ID == "" && e.Stamp == 0 && e.Via == backfill.Carried
		return e.Kind.Preview() || echo && !r.queue.yielded(&e)
	}), rest...)
}
