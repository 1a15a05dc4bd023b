package calls

import (
	"slices"

	"github.com/agentstream/agentstream/backfill"
)

// Shifts are the times for which a session's subagents were at work or waiting, in the order of their starts.
// A shift outlasts the session's idles, and so do its calls. Those of a workflow run's subagents are left to the run.
type Shifts []shift

type shift struct{ from, to int64 } // stamps; to is 0 until it ends

// ShiftsOf returns the shifts that thread creations and statuses show, oldest first.
func ShiftsOf(events []backfill.Event) (shifts Shifts) {
	const resting = -1
	subagents := map[string]int{} // the index of each one's shift
	for i := range events {
		e := &events[i]
		if e.Kind != backfill.ThreadCreated && e.Kind != backfill.ThreadRunning && e.Kind != backfill.ThreadStopped {
			continue
		}
		id := field(e, "session_thread_id")
		switch at, known := subagents[id]; {
		case !known:
			if e.Kind == backfill.ThreadCreated && field(e, "workflow_run_id") == "" {
				subagents[id] = resting
			}
		case e.Kind == backfill.ThreadStopped && stopReason(e).Get("type").String() != "requires_action":
			if subagents[id] = resting; at != resting {
				shifts[at].to = max(e.Stamp, 1)
			}
		case at == resting && e.Kind != backfill.ThreadCreated:
			subagents[id], shifts = len(shifts), append(shifts, shift{from: max(e.Stamp, 1)})
		}
	}
	return shifts
}

// OpenAt reports whether a subagent was busy at a stamp.
func (shifts Shifts) OpenAt(stamp int64) bool {
	return slices.ContainsFunc(shifts, func(s shift) bool { return s.from < stamp && (s.to == 0 || s.to > stamp) })
}

// busySince returns the start of the oldest shift that has not ended, or 0.
func (shifts Shifts) busySince() int64 {
	for _, s := range shifts {
		if s.to == 0 {
			return s.from
		}
	}
	return 0
}
