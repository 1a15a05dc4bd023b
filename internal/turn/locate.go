package turn

import (
	"slices"

	"github.com/agentstream/agentstream/backfill"
)

// locatePrompt finds the origin of the turn that took up the seeker's prompt.
//
// Servers stamp a prompt as its turn begins, as it ends, just after its idle, or
// never. So a prompt is taken up by the turn in which it is stamped, or else by the
// first turn after its arrival that has no other prompt.
func (s *seeker) locatePrompt(quiet, checked bool) (backfill.Origin, bool) {
	o := outlineOf(s.log, s.paused)
	n := slices.IndexFunc(o.prompts, func(p prompt) bool { return p.key == s.key })
	mine := o.prompts[n]
	s.needsWhole = false
	for i, p := range o.prompts {
		if p.stamped >= 0 && i != n {
			o.claim(p, s.whole)
		}
	}
	if mine.stamped >= 0 {
		// Only the whole log is sure to have given the other prompts their own turns.
		if s.needsWhole = !s.whole && slices.ContainsFunc(o.turns, func(t span) bool { return t.byIdle && o.justAfterOnly(mine, &t) }); s.needsWhole {
			return backfill.Origin{}, false
		}
		return o.byStamp(mine, quiet)
	}
	t := o.firstFree(mine)
	switch {
	case t == nil:
	case s.found == resting && t == &o.turns[0]:
		return o.origin(t), true
	case !s.whole:
		s.needsWhole = true // the session was busy, so others may be in the queue, from any time before
	case checked: // the list has been asked for its stamp
		for _, p := range o.prompts[:n] {
			if t := o.firstFree(p); t != nil && p.stamped < 0 {
				t.claimed = true
			}
		}
		if t = o.firstFree(mine); t != nil {
			return o.origin(t), true
		}
	}
	return backfill.Origin{}, false
}

// claim gives a turn to another's stamped prompt. whole says that the log has every turn.
func (o *outline) claim(p prompt, whole bool) {
	t, at := o.stampedIn(p, true), o.place(p)
	switch {
	case t == nil:
	case t == &o.turns[0] && !whole && (at <= t.running || t.running < 0 && at <= t.end):
		// It may be of a turn that the log lacks.
	default:
		t.claimed, t.byIdle = true, t.byIdle || at <= t.end
	}
}

// justAfter reports whether a prompt's stamp comes so soon after a turn's end that it may be that turn's.
func (o *outline) justAfter(p prompt, t *span) bool {
	stamp := o.log[p.stamped].Stamp
	if t.idle < 0 || stamp < o.log[t.idle].Stamp {
		return false
	}
	// Any one of the turn's last events may be stamped early.
	return stamp-t.newest <= lateStamp || slices.ContainsFunc(o.log[t.begin():t.idle], func(e backfill.Event) bool {
		return !e.Kind.Input() && e.Stamp <= stamp && stamp-e.Stamp <= lateStamp
	})
}

// justAfterOnly is justAfter, for a stamp that no later turn had begun before.
func (o *outline) justAfterOnly(p prompt, t *span) bool {
	at := o.place(p)
	return o.justAfter(p, t) && !slices.ContainsFunc(o.turns, func(next span) bool { return next.begin() > t.idle && next.begin() < at })
}

// stampedIn returns the turn that a stamped prompt belongs to, or nil if that has yet
// to begin. A stamp just after an idle is that turn's if none of the turn's came sooner,
// and, unless it may have joined it, this prompt can have come in time to start it.
func (o *outline) stampedIn(p prompt, joins bool) *span {
	at := o.place(p)
	n := slices.IndexFunc(o.turns, func(t span) bool { return t.end >= at })
	if n < 0 {
		n = len(o.turns)
	}
	if n > 0 && (n == len(o.turns) || at <= o.turns[n].begin()) {
		ended := &o.turns[n-1]
		// An outcome is stamped on receipt, but a message's stamp does not say when it arrived.
		unknown := p.arrived == p.stamped && ended.running >= 0 && o.log[p.stamped].Type == "user.message"
		if o.justAfter(p, ended) && !ended.byIdle && (joins || unknown || p.arrived < ended.running) {
			return ended
		}
	}
	if n == len(o.turns) {
		return nil
	}
	return &o.turns[n]
}

// firstFree returns the first turn that began after a prompt arrived, did work, and
// has no other prompt. A session that has rested since then was not holding the prompt.
func (o *outline) firstFree(p prompt) *span {
	const rest = 5_000_000
	for i := range o.turns {
		switch t := &o.turns[i]; {
		case t.running <= p.arrived:
		case i > 0 && o.turns[i-1].idle > p.arrived && o.log[t.running].Stamp-o.turns[i-1].newest > rest && o.arrivesBefore(t, o.turns[i-1].idle):
			return nil
		case t.first >= 0 && !t.claimed:
			return t
		}
	}
	return nil
}

// arrivesBefore reports whether a prompt arrived after an index, and before a turn began.
func (o *outline) arrivesBefore(t *span, after int) bool {
	return slices.ContainsFunc(o.prompts, func(p prompt) bool { return p.arrived > after && p.arrived < t.running })
}

// byStamp finds the origin for a prompt that has its stamp.
func (o *outline) byStamp(p prompt, quiet bool) (backfill.Origin, bool) {
	e, at, t := &o.log[p.stamped], o.place(p), o.stampedIn(p, false)
	first := e // of the inputs that were taken up together, which may be of one request
	for i := p.stamped - 1; i >= 0 && o.log[i].Kind.Input() && o.log[i].Stamp <= first.Stamp && e.Stamp-o.log[i].Stamp <= lateStamp; i-- {
		first = &o.log[i]
	}
	own := backfill.Origin{Key: first.Key, Stamp: first.Stamp}
	switch {
	case t == nil && len(o.turns) > 0 && o.justAfter(p, &o.turns[len(o.turns)-1]):
		return o.afterLastTurn(p, own), quiet // until then, the next turn may be its own
	case t == nil, t.running >= at:
		return own, true // it was stamped on receipt
	case t.running >= 0 && (o.unworked(t, e, at) || !t.claimed && p.arrived < t.running || at > t.end):
		return o.origin(t), true
	case t.last >= at || t.last >= 0 && o.log[t.last].Stamp > e.Stamp:
		return own, true // it joined the turn
	case t.idle >= 0 && t.running >= 0 && !t.claimed:
		return o.origin(t), true // it was stamped as its turn ended
	}
	return own, t.idle >= 0 || quiet
}

// afterLastTurn finds the origin for a prompt that is stamped just after the last turn, and so is that turn's.
func (o *outline) afterLastTurn(p prompt, own backfill.Origin) backfill.Origin {
	t := &o.turns[len(o.turns)-1]
	if joined, ok := originAt(o.log, p.arrived+1); ok && p.arrived < t.idle && p.arrived > t.running {
		return joined
	}
	if !t.claimed && t.running >= 0 {
		return o.origin(t)
	}
	return own
}

// unworked reports whether a turn had done no work when a prompt was stamped in it.
// Work that is listed just before the prompt may be stamped early.
func (o *outline) unworked(t *span, e *backfill.Event, at int) bool {
	since := e.Stamp - o.log[t.running].Stamp
	switch {
	case t.claimed && since >= backfill.Near:
		return false
	case t.first < 0:
		return true
	case e.Via == backfill.Carried && o.log[t.first].Via == backfill.Carried:
		return t.first >= at
	}
	if t.claimed {
		return since <= lateStamp || o.log[t.first].Stamp >= e.Stamp
	}
	return since < backfill.MaxEarly
}

// origin returns a turn's start.
func (o *outline) origin(t *span) backfill.Origin {
	e := &o.log[t.running]
	origin := backfill.Origin{Key: e.Key, Stamp: e.Stamp, LeadIn: true}
	if next := t.running + 1; next < len(o.log) && o.log[next].Via <= backfill.Listed {
		origin.Refine(&o.log[next])
	}
	return origin
}
