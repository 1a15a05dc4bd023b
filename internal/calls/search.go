package calls

import (
	"slices"

	"github.com/agentstream/agentstream/backfill"
)

// RunTypes are the types of the events that [Search.AddRuns] wants.
var RunTypes = []string{"workflow_run.created", "workflow_run.status_ended"}

// A Search builds a Table from the list's newest events back, and says when it has
// gone far enough. That is at an idle, since an idle lists or ends the calls before it;
// but not before it has found those that are listed, nor before the start of a workflow
// run that is still open, whose calls outlast idles.
//
// Invariant: Table has every event from the newest back to the last one added.
type Search struct {
	Table
	// Newest is the newest stamp that it has seen.
	Newest int64

	at       place
	closings int // the idles that it has passed, of those that may have closed a turn
}

// Add takes the page before the last one, oldest event first.
func (s *Search) Add(page []backfill.Event) {
	for i := range slices.Backward(page) {
		e := &page[i]
		if s.at--; e.Stamp != 0 || e.Answers != 0 { // a queued interrupt has had no effect yet
			s.see(e, s.at)
		}
		if s.Newest = max(s.Newest, e.Stamp); e.Kind == backfill.Idle && !exhausted(e) {
			s.closings++
		}
	}
}

// AddRuns takes any page of the workflow runs' starts and ends. It reports whether
// the page has nothing else, and so whether the server obeys the filter.
func (s *Search) AddRuns(page []backfill.Event) (filtered bool) {
	for i := range page {
		e := &page[i]
		if e.Kind != backfill.RunCreated && e.Kind != backfill.RunEnded {
			return false
		}
		if r := entry(&s.stops.runs, field(e, "workflow_run_id")); e.Kind == backfill.RunEnded {
			r.ended = true
		} else if r.created == 0 {
			r.created = -searchSpan
		}
	}
	return true
}

// Stopped reports whether the search has come to an idle, and has the calls that idles list.
func (s *Search) Stopped() bool {
	// A call that waits is not from before the last turn, but its stamp may be.
	return s.stops.terminated || latest(s.stops.blocked, s.stops.ended) != 0 && (s.closings >= 2 || !s.Missing())
}

// Done reports whether the search has stopped, and has passed the start of each open run.
func (s *Search) Done() bool { return s.stops.terminated || s.Stopped() && !s.stops.runOpen(s.at) }
