package turn

import (
	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/scan"
)

// This file has what a turn carries across an answer: its open jobs, and the grader's last verdict.

// VerdictType is the type of the event that has a grader's verdict.
const VerdictType = "span.outcome_evaluation_end"

// Unmet reports whether a grader's result says that the outcome is not met, so far or for good.
func Unmet(result string) bool {
	return result != "" && result != "satisfied" && result != "interrupted"
}

// UnmetAt reports whether, at a cursor, the last verdict of the newest turn was [Unmet].
func UnmetAt(cursor string) bool {
	b, err := decode(cursor)
	return err == nil && flags(b[2]).has(unmet)
}

// graded returns f as it is after an event. opens says that the event begins a turn.
func (f flags) graded(e *backfill.Event, opens bool) flags {
	switch {
	case e.Type == VerdictType && Unmet(scan.Value(e.Raw).Get("result").String()):
		return f | unmet
	case e.Type == VerdictType, opens:
		return f &^ unmet
	}
	return f
}

// NeedsPast reports whether r follows a turn from an answer, and must be given [Reader.Past] before its log.
func (r *Reader) NeedsPast() bool {
	return r.turn.flags.has(answering) && !r.hasPast && (r.seeker != nil || r.gate != nil)
}

// Past takes the session's statuses, interrupts, verdicts and the starts and ends of its jobs, as they
// are listed. There need be none if it has never had a job or a verdict.
func (r *Reader) Past(events []backfill.Event) {
	if r.past, r.hasPast = events, true; r.gate != nil {
		r.inherit() // the cursor has the verdict
	}
}

// inherit takes from the past the jobs that were open at the origin, and returns unmet if the turn then was.
func (r *Reader) inherit() (verdict flags) {
	var before session
	var began int64 // when the turn did
	for i := range r.past {
		switch e := &r.past[i]; {
		case e.Stamp == 0 || e.Stamp >= r.turn.start:
		case e.Kind.Input():
			before.seeInput(e)
		default:
			opens := e.Kind == backfill.Running && before.phase.resting()
			if before.see(e); opens {
				began = e.Stamp
			}
			verdict = verdict.graded(e, opens)
		}
	}
	r.past = nil
	for key, j := range before.work.jobs {
		if w := &r.session.work; j.created && j.stopped == 0 {
			if w.jobs == nil {
				w.jobs = map[backfill.Key]job{}
			}
			j.first = max(j.first, began) // a subagent that an earlier turn made has been given a task since
			w.jobs[key], r.inherited = j, true
		}
	}
	r.session.work.forget(0) // which sets since
	return verdict
}

// AwaitsSubagents reports whether the session is idle in mid-turn, and a subagent was last heard to be running.
func (r *Reader) AwaitsSubagents() bool {
	_, subagents := r.session.work.open()
	return subagents && r.session.phase == phasePaused && !r.session.work.interrupted
}
