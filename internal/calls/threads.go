package calls

import (
	"cmp"

	"github.com/agentstream/agentstream/backfill"
)

// busySince takes a session's thread creations and statuses, oldest first. It returns the stamp since which
// some subagent has been at work or waiting, or 0. Such a one's calls outlast the session's idles.
func busySince(events []backfill.Event) (oldest int64) {
	type subagent struct {
		since int64
		rests bool
	}
	subagents := map[string]*subagent{}
	for i := range events {
		e := &events[i]
		if e.Kind != backfill.ThreadCreated && e.Kind != backfill.ThreadRunning && e.Kind != backfill.ThreadStopped {
			continue
		}
		switch id := field(e, "session_thread_id"); {
		case e.Kind == backfill.ThreadCreated && field(e, "workflow_run_id") == "": // a run's are found with the run
			subagents[id] = &subagent{rests: true}
		case subagents[id] == nil:
		case e.Kind == backfill.ThreadStopped && stopReason(e).Get("type").String() != "requires_action":
			subagents[id].rests = true
		case subagents[id].rests:
			*subagents[id] = subagent{since: max(e.Stamp, 1)}
		}
	}
	for _, s := range subagents {
		if !s.rests {
			oldest = min(cmp.Or(oldest, s.since), s.since)
		}
	}
	return oldest
}
