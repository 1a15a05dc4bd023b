package calls

import (
	"slices"

	"github.com/agentstream/agentstream/backfill"
)

// A Search builds a Table from the list's newest events back, and says when it has
// gone far enough. That is at an idle, since an idle lists or ends the calls before it;
// but not before it has found those that are listed, nor before the start of a workflow
// run or a subagent's task that is still open, whose calls outlast idles.
//
// Invariant: Table has every event from the newest back to the last one added.
type Search struct {
	Table
	// Newest is the newest stamp that it has seen.
	Newest int64

	inputs   []backfill.Key // the identities of the newest few
	at       place
	closings int // the idles that it has passed, of those that may have closed a turn

	oldest, busySince int64 // the stamp that it has come to; see the function
}

// Add takes the page before the last one, oldest event first.
func (s *Search) Add(page []backfill.Event) {
	for i := range slices.Backward(page) {
		e := &page[i]
		if s.at--; e.Stamp != 0 || e.Answers != 0 { // a queued interrupt has had no effect yet
			s.see(e, s.at)
		}
		if e.Kind.Input() && len(s.inputs) < maxInputs {
			s.inputs = append(s.inputs, e.Identity())
		}
		if e.Stamp != 0 {
			s.oldest = e.Stamp
		}
		if s.Newest = max(s.Newest, e.Stamp); e.Kind == backfill.Idle && !exhausted(e) {
			s.closings++
		}
	}
}

const maxInputs = 64

// Reaches reports whether the list had come as far as an event, which may be an input with no stamp.
func (s *Search) Reaches(e *backfill.Event) bool {
	return e.Stamp != 0 && s.Newest >= e.Stamp || slices.Contains(s.inputs, e.Key)
}

// AddJobs takes the starts, statuses and ends of the session's workflow runs and subagents, oldest first.
func (s *Search) AddJobs(events []backfill.Event) {
	s.busySince = ShiftsOf(events).busySince()
	for id, span := range RunsOf(events) {
		if r := entry(&s.stops.runs, id); span.ended != 0 {
			r.ended = true
		} else if r.created == 0 {
			r.created = -searchSpan
		}
	}
}

// Stopped reports whether the search has come to an idle, and has the calls that idles list.
func (s *Search) Stopped() bool {
	// A call that waits is not from before the last turn, but its stamp may be.
	return s.stops.terminated || latest(s.stops.blocked, s.stops.ended) != 0 && (s.closings >= 2 || !s.Missing())
}

// Done reports whether the search has stopped, and has passed the start of each job that is open.
func (s *Search) Done() bool {
	return s.stops.terminated || s.Stopped() && !s.stops.runOpen(s.at) && (s.busySince == 0 || s.oldest < s.busySince)
}
