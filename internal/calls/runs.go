package calls

import "github.com/agentstream/agentstream/backfill"

// RunTypes are the types of the events that [RunsOf] wants.
var RunTypes = []string{"workflow_run.created", "workflow_run.status_ended"}

// Runs has the stamps at which each of a session's workflow runs began and ended, or 0.
type Runs map[string]struct{ created, ended int64 }

// RunsOf returns the runs that some events show, in any order. It is never nil.
func RunsOf(events []backfill.Event) Runs {
	runs := Runs{}
	for i := range events {
		e := &events[i]
		if e.Kind != backfill.RunCreated && e.Kind != backfill.RunEnded {
			continue
		}
		id := field(e, "workflow_run_id")
		span := runs[id]
		if e.Kind == backfill.RunCreated {
			span.created = max(e.Stamp, 1)
		} else {
			span.ended = max(e.Stamp, 1)
		}
		runs[id] = span
	}
	return runs
}

// OpenAt reports whether a run was open at a stamp.
func (runs Runs) OpenAt(stamp int64) bool {
	for _, span := range runs {
		if span.created < stamp && (span.ended == 0 || span.ended > stamp) {
			return true
		}
	}
	return false
}
