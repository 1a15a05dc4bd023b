package chat

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/agentstream/agentstream/internal/exchange"
)

// This file has subagents, outcomes and workflow runs. Each step of one is an Activity, which stays in the
// reply. AG-UI also has events for a subagent's start and end, and no run may end between the two.

// maxSubagents are open in a place, which is as many as a session may have besides a run's. The rest have only activities.
const maxSubagents = 25

// A subagent is one whose start the client has had in this run, or is owed.
type subagent struct {
	thread string
	id     string // of this start: a client takes each once in a run
	name   string
	stage  stage  // untold or started
	result string // once it has ended

	interrupted uint8 // 1 if it has been
}

// Unmet is the stop reason of a turn that has not met its outcome. The API's own is end_turn.
const Unmet = "outcome_not_met"

func (r *run) progressed(u *exchange.Update) {
	p := u.Progress
	i := slices.IndexFunc(r.subagents, func(s subagent) bool { return s.thread == p.Thread && s.result == "" })
	// An end needs a start in this run too, if an earlier run has had the real one.
	needsStart := p.Kind == exchange.SubagentStart || p.Kind == exchange.SubagentTask || p.Kind == exchange.SubagentEnd
	if needsStart && i < 0 && len(r.subagents) < maxSubagents {
		i, r.subagents = len(r.subagents), append(r.subagents, subagent{thread: p.Thread, id: u.ID, name: p.Name})
	}
	switch p.Kind {
	case exchange.SubagentEnd:
		if r.endCallsOf(p.Thread, Unseen); i >= 0 {
			r.subagents[i].result = p.Result
		}
		if i >= 0 && (r.is(interrupted) || r.subagents[i].interrupted == 1) {
			r.subagents[i].result = Interrupted
		}
	case exchange.ThreadTerminated:
		if r.endCallsOf(p.Thread, Unseen); i >= 0 {
			r.subagents[i].result = "terminated"
		}
	case exchange.ThreadInterrupted:
		if r.endCallsOf(p.Thread, Cancelled); i >= 0 {
			r.subagents[i].interrupted = 1
		}
	}
	data, _ := json.Marshal(p) // it has only strings and numbers
	r.speak()
	r.tell(Beat{Kind: Activity, ID: u.ID, Text: data})
}

// endCallsOf ends a thread's calls, whose results can stay in its own log. answered is the outcome of those that have had an answer.
func (r *run) endCallsOf(thread string, answered Outcome) {
	for i := range r.calls {
		switch c := &r.calls[i]; {
		case c.Thread != thread, c.Outcome != 0, c.isClients():
		case c.held():
			c.Outcome = Cancelled
		default:
			c.Outcome = answered
		}
	}
}

// settleSubagents tells the starts and the ends that are owed. With a result, the run is ending, and so must they all.
func (r *run) settleSubagents(result string) {
	for i := 0; i < len(r.subagents); i++ {
		s := &r.subagents[i]
		if s.stage == untold {
			s.stage = started
			r.tell(Beat{Kind: SubagentStart, ID: s.id, Call: Call{Name: s.name, Thread: s.thread}})
		}
		if id, result := s.id, cmp.Or(s.result, result); result != "" {
			r.subagents = slices.Delete(r.subagents, i, i+1)
			r.tell(Beat{Kind: SubagentEnd, ID: id, Text: exchange.Quote(result)})
			i--
		}
	}
}

// Suspended is the result of a subagent that goes on after the run.
const Suspended = "suspended"
