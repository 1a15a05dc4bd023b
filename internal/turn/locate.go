package turn

import (
	"slices"

	"github.com/agentstream/agentstream/backfill"
)

// locatePrompt finds the origin of the turn that took up the seeker's prompt: rule 6.
// listed says that the list has been asked for its stamp since the last sign of a turn.
//
// Servers stamp a prompt as its turn begins, as it ends, just after its idle, or
// never. So a prompt is taken up by the turn in which it is stamped, or else by the
// first turn after its arrival that has no other prompt.
func (s *seeker) locatePrompt(quiet, listed bool) (origin backfill.Origin, found bool) {
	o := outlineOf(s.log, s.pauses())
	n := slices.IndexFunc(o.prompts, func(p prompt) bool { return p.key == s.key })
	for i, p := range o.prompts {
		if p.stamped >= 0 && i != n {
			o.claim(p, s.whole)
		}
	}
	// Where the answer turns on other prompts, only the whole log is sure to have them all.
	mine := o.prompts[n]
	if mine.stamped >= 0 {
		if s.needsWhole = !s.whole && o.followsAnothersTurn(mine); s.needsWhole {
			return origin, false
		}
		return o.byStamp(mine, quiet)
	}
	t := o.firstFree(mine)
	switch s.needsWhole = false; {
	case t == nil:
		s.needsWhole = !s.whole && o.mayLackStamp(mine)
	case s.found == resting && t == &o.turns[0]:
		return o.origin(t), true
	case !s.whole:
		s.needsWhole = true
	case listed:
		return o.byQueue(mine, o.prompts[:n])
	}
	return origin, false
}

// mayLackStamp reports whether a turn has begun since a prompt arrived, in a log that
// has another prompt's stamp only from the list. The floor may have passed this one's.
func (o *outline) mayLackStamp(p prompt) bool {
	begun := len(o.turns) > 0 && o.turns[len(o.turns)-1].running > p.arrived
	return begun && slices.ContainsFunc(o.prompts, func(other prompt) bool {
		return other.stamped > p.arrived && other.placed && other.arrived < other.stamped && o.log[other.stamped].Via == backfill.Listed
	})
}

// claim gives a turn to another's stamped prompt. whole says that the log has every turn.
func (o *outline) claim(p prompt, whole bool) {
	t, at := o.stampedIn(p, true), o.place(p)
	if t == nil {
		return
	}
	// A stamp before the log's first turn may be of a turn that the log lacks.
	mayBeBefore := at <= t.running || t.running < 0 && at <= t.end
	if whole || t != &o.turns[0] || !mayBeBefore {
		t.claimed, t.byIdle = true, t.byIdle || at <= t.end
	}
}

// byQueue finds the origin for a prompt with no stamp, given those that arrived before it.
// Each of them that has no stamp either takes a turn first.
func (o *outline) byQueue(mine prompt, before []prompt) (backfill.Origin, bool) {
	for _, p := range before {
		if t := o.firstFree(p); t != nil && p.stamped < 0 {
			t.claimed = true
		}
	}
	if t := o.firstFree(mine); t != nil {
		return o.origin(t), true
	}
	return backfill.Origin{}, false
}

// justAfter reports whether a prompt's stamp comes so soon after a turn's end that it may be that turn's.
func (o *outline) justAfter(p prompt, t *span) bool {
	stamp := o.log[p.stamped].Stamp
	if t.idle < 0 || stamp < o.log[t.idle].Stamp {
		return false
	}
	// Any one of the turn's last events may be stamped early.
	return slices.ContainsFunc(o.log[:t.idle+1], func(e backfill.Event) bool {
		return !e.Kind.Input() && e.Stamp <= stamp && stamp-e.Stamp <= LateStamp
	})
}

// followsAnothersTurn reports whether a prompt is stamped between two turns, and would
// be the first one's if that had no other prompt.
func (o *outline) followsAnothersTurn(p prompt) bool {
	ended, _ := o.around(o.place(p))
	return ended != nil && ended.byIdle && o.justAfter(p, ended)
}

// around returns the turn that is under way at an index or comes next, and, if the
// index is before its start, the turn that ended. Either may be nil.
func (o *outline) around(at int) (ended, next *span) {
	n := slices.IndexFunc(o.turns, func(t span) bool { return t.end >= at })
	if n < 0 {
		n = len(o.turns)
	} else {
		next = &o.turns[n]
	}
	if n > 0 && (next == nil || at <= next.begin()) {
		ended = &o.turns[n-1]
	}
	return ended, next
}

// stampedIn returns the turn that a stamped prompt belongs to, or nil if that has yet
// to begin. A stamp between two turns is the first one's if that had no other prompt, and
// began while this one waited. Where the log does not show that, the stamp must be just
// after the idle, and the prompt must have been able to start the turn, or to join it.
func (o *outline) stampedIn(p prompt, joins bool) *span {
	ended, next := o.around(o.place(p))
	switch {
	case ended == nil, ended.byIdle:
		return next
	case p.arrived < ended.running && !ended.claimed:
		return ended
	case !o.justAfter(p, ended):
		return next
	}
	// An outcome is stamped on receipt, but a message's stamp does not say when it arrived.
	unknown := p.arrived == p.stamped && ended.running >= 0 && o.log[p.stamped].Type == "user.message"
	if joins || unknown || p.arrived < ended.running {
		return ended
	}
	return next
}

// firstFree returns the first turn that began after a prompt arrived, did work, and
// has no other prompt. A session that has rested since then was not holding the prompt.
func (o *outline) firstFree(p prompt) *span {
	for i := range o.turns {
		switch t := &o.turns[i]; {
		case t.running <= p.arrived:
		case i > 0 && o.turns[i-1].idle > p.arrived && o.wokenByAnother(&o.turns[i-1], t):
			return nil
		case t.first >= 0 && !t.claimed:
			return t
		}
	}
	return nil
}

// wokenByAnother reports whether the session rested between two turns, until a prompt arrived.
func (o *outline) wokenByAnother(ended, next *span) bool {
	const rest = 5_000_000
	return o.log[next.running].Stamp-ended.newest > rest &&
		slices.ContainsFunc(o.prompts, func(p prompt) bool { return p.arrived > ended.idle && p.arrived < next.running })
}

// byStamp finds the origin for a prompt that has its stamp.
func (o *outline) byStamp(p prompt, quiet bool) (backfill.Origin, bool) {
	e, at, t := &o.log[p.stamped], o.place(p), o.stampedIn(p, false)
	own := backfill.Origin{Key: e.Key, Stamp: e.Stamp}
	// Inputs that were taken up together may be of one request.
	for _, before := range slices.Backward(o.log[:p.stamped]) {
		if !before.Kind.Input() || before.Via == backfill.Earlier || before.Stamp > own.Stamp || e.Stamp-before.Stamp > LateStamp {
			break
		}
		own = backfill.Origin{Key: before.Key, Stamp: before.Stamp}
	}
	switch {
	case t == nil && len(o.turns) > 0 && o.justAfter(p, &o.turns[len(o.turns)-1]):
		return o.afterLastTurn(p, own), quiet // until then, the next turn may be its own
	case t == nil && len(o.turns) > 0 && e.Via == backfill.Listed && e.Type == "user.message":
		return own, quiet // the list may show its stamp sooner than the turn that came before that
	case t == nil, t.running >= at:
		return own, true // it was stamped on receipt
	case t.running >= 0 && (at > t.end || o.unworked(t, e, at)):
		return o.origin(t), true // it was stamped just after its turn, or as that began
	case t.running >= 0 && p.arrived < t.running && !t.claimed:
		return o.origin(t), true // it came in time to start the turn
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
	case t.claimed:
		return since <= LateStamp || o.log[t.first].Stamp >= e.Stamp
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
