package exchange

import (
	"github.com/agentstream/agentstream/internal/scan"
	"github.com/agentstream/agentstream/stream"
)

// The kinds of [Progress], with the fields that each has.
const (
	SubagentStart     = "subagent_start"     // Thread, Name, and Run if it is a run's
	SubagentTask      = "subagent_task"      // Thread, Name: it is given its first task, or a follow-up, which wakes it
	SubagentEnd       = "subagent_end"       // Thread, Name: it rests. Result is its stop reason
	ThreadInterrupted = "thread_interrupted" // Thread
	ThreadTerminated  = "thread_terminated"  // Thread, Name: at work or at rest, it is over for good
	Evaluating        = "evaluating"         // Attempt
	Verdict           = "verdict"            // Attempt, Result
	RunStart          = "run_start"          // Run, Name, Phases
	PhaseStart        = "phase_start"        // Run, Phase
	PhaseEnd          = "phase_end"          // Run, Phase
	RunEnd            = "run_end"            // Run, Result
)

// A Progress is what a browser may know of a subagent, an outcome or a workflow run. That leaves out
// tasks, reports, rubrics, the grader's explanations and errors' texts.
type Progress struct {
	Kind    string         `json:"kind"`
	Thread  string         `json:"thread,omitempty"`
	Run     string         `json:"run,omitempty"`
	Name    string         `json:"name,omitempty"`
	Phases  []stream.Phase `json:"phases,omitempty"`
	Phase   string         `json:"phase,omitempty"`   // the ID of one of the run's Phases
	Attempt int            `json:"attempt,omitempty"` // from 1
	Result  string         `json:"result,omitempty"`
}

var runKinds = map[string]string{"created": RunStart, "phase_started": PhaseStart, "phase_ended": PhaseEnd, "ended": RunEnd}

// progressOf returns nil if an event tells of none. It keeps no state, so a resumed response has the same as a whole one.
func progressOf(event *stream.Event) *Progress {
	if status, ok := event.ThreadStatus(); ok && !InThread(event) {
		return threadProgress(&status)
	}
	if run, _ := event.RunProgress(); runKinds[run.Step] != "" {
		return &Progress{Kind: runKinds[run.Step], Run: run.RunID, Name: run.Name, Phases: run.Phases, Phase: run.PhaseID, Result: run.Result}
	}
	switch grade, _ := event.Evaluation(); event.Type {
	case "span.outcome_evaluation_start":
		return &Progress{Kind: Evaluating, Attempt: grade.Iteration + 1}
	case "span.outcome_evaluation_end":
		return &Progress{Kind: Verdict, Attempt: grade.Iteration + 1, Result: grade.Result}
	case "agent.thread_message_sent": // a thread's own status cannot tell a follow-up from the end of a wait
		raw := scan.Value(event.Raw)
		return &Progress{Kind: SubagentTask, Thread: raw.Get("to_session_thread_id").String(), Name: raw.Get("to_agent_name").String()}
	}
	return nil
}

func threadProgress(status *stream.ThreadStatus) *Progress {
	p := &Progress{Thread: status.ThreadID, Name: status.AgentName, Run: status.RunID}
	switch {
	case status.Status == "created":
		p.Kind = SubagentStart
	case status.Status == "terminated":
		p.Kind = ThreadTerminated
	case status.Status == "idle" && status.Subagent && status.StopReason.Type != "requires_action":
		p.Kind, p.Result = SubagentEnd, status.StopReason.Type
	default:
		return nil
	}
	return p
}
