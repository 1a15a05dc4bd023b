package stream

import (
	"strings"

	"github.com/agentstream/agentstream/internal/scan"
	"github.com/agentstream/agentstream/internal/turn"
)

// This file has the accessors for work that outlasts one reply: threads, outcomes and workflow runs.

// A ThreadStatus tells of a thread's creation, or a change in its status.
type ThreadStatus struct {
	ThreadID, AgentName string
	// Status is "created", "running", "rescheduled", "idle" or "terminated".
	Status     string
	StopReason StopReason // with "idle"
	RunID      string     // with "created": the workflow run that made it, if any
	// Subagent says that the loop knows the thread not to be the session's own, which has statuses too.
	// It does from the thread's creation, or a task or an answer for it, until it has next rested.
	Subagent bool
}

// ThreadStatus decodes a session.thread_created or a session.thread_status_*.
func (e Event) ThreadStatus() (status ThreadStatus, ok bool) {
	if status.Status, ok = strings.CutPrefix(e.Type, "session.thread_status_"); e.Type == "session.thread_created" {
		status.Status, status.RunID, status.Subagent = "created", e.field("workflow_run_id"), true
	} else if !ok {
		return ThreadStatus{}, false
	}
	status.ThreadID, status.AgentName, status.Subagent = e.field("session_thread_id"), e.field("agent_name"), status.Subagent || e.subagent
	status.StopReason = stopReasonOf(scan.Value(e.Raw))
	return status, true
}

// An Evaluation is a grading of the agent's work against an [Outcome].
type Evaluation struct {
	OutcomeID string
	Iteration int // from 0
	// Result is empty while the grader works. Then it is "satisfied", or "needs_revision" if the agent is
	// to try again, or else "max_iterations_reached", "failed", "interrupted" or one added since.
	Result      string
	Explanation string
}

// Unmet reports whether the grader has found the outcome not met, so far or for good.
func (v Evaluation) Unmet() bool { return turn.Unmet(v.Result) }

// Evaluation decodes a span.outcome_evaluation_start, _ongoing or _end.
func (e Event) Evaluation() (Evaluation, bool) {
	if !strings.HasPrefix(e.Type, "span.outcome_evaluation_") {
		return Evaluation{}, false
	}
	return Evaluation{e.field("outcome_id"), int(scan.Value(e.Raw).Get("iteration").Int()), e.field("result"), e.field("explanation")}, true
}

// A RunProgress is one step of a workflow run.
type RunProgress struct {
	RunID string // empty for an error that kept a run from being created
	// Step is "created", "running", "idle", "phase_started", "phase_ended", "error", "ended" or one added since.
	Step string

	Name, Description string  // with "created"
	Phases            []Phase // with "created": those that its plan declares
	PhaseID           string  // with "phase_started" and "phase_ended"
	Result            string  // with "ended": "completed", "stopped" or "error"

	ErrorType, ErrorMessage string // with "error", as a Step or as a Result
}

// A Phase is a part of a workflow run's plan.
type Phase struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// RunProgress decodes a workflow_run.*.
func (e Event) RunProgress() (run RunProgress, ok bool) {
	step, ok := strings.CutPrefix(e.Type, "workflow_run.")
	if !ok {
		return run, false
	}
	run.Step = strings.TrimPrefix(step, "status_")
	var failure scan.Value
	for name, value := range scan.Value(e.Raw).Members() {
		switch string(name) {
		case "workflow_run_id":
			run.RunID = value.String()
		case "name":
			run.Name = value.String()
		case "description":
			run.Description = value.String()
		case "phases":
			for phase := range value.Elements() {
				run.Phases = append(run.Phases, Phase{phase.Get("id").String(), phase.Get("name").String()})
			}
		case "workflow_run_phase_id":
			run.PhaseID = value.String()
		case "result":
			run.Result, failure = value.Get("type").String(), value.Get("error")
		case "error":
			failure = value
		}
	}
	run.ErrorType, run.ErrorMessage = failure.Get("type").String(), failure.Get("message").String()
	return run, true
}
