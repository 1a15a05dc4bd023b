package turn

import (
	"math"
	"slices"

	"github.com/agentstream/agentstream/backfill"
)

// An outline is the turns and the prompts of a log, in order.
type outline struct {
	log     []backfill.Event
	turns   []span
	prompts []prompt
	listed  int // the index of the last event, other than an input, that came from the list
}

// A span is one turn. Its places are indexes into the log, or -1.
type span struct {
	running int // its session.status_running, unless it began before the log
	first   int // its first work; or its idle, if it did none
	last    int // its last work
	idle    int
	end     int   // its idle; or, if the log lacks that, the next turn's start or never
	newest  int64 // stamp
	claimed bool  // a prompt is known to be its own
	byIdle  bool  // one of those was stamped before its idle, so a stamp just after is not its own
}

// begin returns the index at which the log first shows the turn.
func (t *span) begin() int {
	if t.running < 0 {
		return t.first
	}
	return t.running
}

// A prompt is what a log shows of one prompt.
type prompt struct {
	key     backfill.Key
	arrived int // the index of its first copy with a place, or else the last at which it is known to have waited
	placed  bool
	stamped int // of its stamped copy, or -1
}

func outlineOf(log []backfill.Event, paused []backfill.Key) *outline {
	o := &outline{log: log, listed: -1}
	var t *span      // the turn under way
	resumes := false // the next session.status_running goes on with it
	open := func(running int) {
		if t != nil {
			t.end = running
		}
		o.turns = append(o.turns, span{running: running, first: -1, last: -1, idle: -1, end: math.MaxInt})
		t = &o.turns[len(o.turns)-1]
	}
	for i := range log {
		e, between := &log[i], t == nil && len(o.turns) > 0
		closes := e.Kind == backfill.Idle && !slices.Contains(paused, e.Key) || e.Kind == backfill.Terminated && !between
		answers := e.Kind == backfill.Answer && e.Via == backfill.Carried && len(o.turns) == 0
		pauses := e.Kind == backfill.Idle && !closes || e.Kind == backfill.Blocked || e.Kind == backfill.Rescheduled || answers
		if e.Via == backfill.Listed && !e.Kind.Input() {
			o.listed = i
		}
		switch {
		case e.Kind == backfill.Prompt:
			o.notePrompt(e, i)
			continue
		case e.Via == backfill.Earlier:
			continue
		case e.Kind == backfill.Running && (t == nil || !resumes):
			open(i)
		case closes, !between && (e.Kind.Works() || pauses):
			if t == nil {
				open(-1)
			}
			if t.first < 0 {
				t.first = i
			}
			if e.Kind.Works() {
				t.last = i
			}
		}
		if resumes = pauses || resumes && !e.Kind.Status(); t != nil && (e.Kind.Status() || e.Kind == backfill.Usage || e.Kind == backfill.ThreadStopped) {
			t.newest = max(t.newest, e.Stamp)
		}
		if closes {
			t.idle, t.end, t = i, i, nil
		}
	}
	return o
}

func (o *outline) notePrompt(e *backfill.Event, at int) {
	key := e.Identity()
	i := slices.IndexFunc(o.prompts, func(p prompt) bool { return p.key == key })
	if i < 0 {
		i, o.prompts = len(o.prompts), append(o.prompts, prompt{key: key, stamped: -1})
	}
	p := &o.prompts[i]
	if !p.placed {
		p.arrived, p.placed = at, e.Via <= backfill.Listed
		if e.Via == backfill.Queued {
			p.arrived = o.listed // the list may not have reached what was carried since
		}
	}
	if e.Stamp != 0 {
		p.stamped = at
	}
}

// place returns the index before which a prompt was stamped. The list can show a
// stamp before its place, in insertion order, or after it, in a later pass. Only
// statuses are sure to keep their order with it.
func (o *outline) place(p prompt) int {
	stamped, at := &o.log[p.stamped], p.stamped
	for i := range o.log {
		switch e := &o.log[i]; {
		case stamped.Via == backfill.Carried, !e.Kind.Status(), e.Stamp == 0:
		case i < p.stamped && e.Stamp > stamped.Stamp:
			return i
		case i > p.stamped && e.Stamp < stamped.Stamp:
			at = i + 1
		}
	}
	return at
}
