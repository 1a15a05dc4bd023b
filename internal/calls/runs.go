package calls

import "github.com/agentstream/agentstream/backfill"

// RunTypes are the types of the events that [Runs.Add] wants.
var RunTypes = []string{"workflow_run.created", "workflow_run.status_ended"}

// Runs has the stamps at which each of a session's workflow runs began and ended, or 0.
type Runs map[string]struct{ created, ended int64 }

// Add takes a page of the list. It reports whether that has only RunTypes, and so
// whether the server obeys the filter.
func (runs Runs) Add(page []backfill.Event) (filtered bool) {
	filtered = true
	for i := range page {
		e := &page[i]
		if e.Kind != backfill.RunCreated && e.Kind != backfill.RunEnded {
			filtered = false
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
	return filtered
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
