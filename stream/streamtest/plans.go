package streamtest

import "fmt"

// Grade has the grader evaluate the work so far against the session's last outcome. result is its verdict:
// "needs_revision", "satisfied", "max_iterations_reached" or "failed".
func (t *Turn) Grade(result, explanation string) {
	t.step(func(s *Session) {
		event := func(step string) object {
			return object{"type": "span.outcome_evaluation_" + step, "outcome_id": s.outcome, "iteration": s.iteration}
		}
		end := event("end")
		end["outcome_evaluation_start_id"], end["result"], end["explanation"] = s.emit(0, event("start")).ID, result, explanation
		end["usage"] = object{"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
		s.emit(0, end)
		s.iteration++
	})
}

// A Phase is one part of a workflow run.
type Phase struct {
	Name string
	// Play, if not nil, is its work. The subagents that it starts are the run's.
	Play func(*Turn)
}

// Workflow plays a workflow run, one phase after another. A phase ends when its subagents have, and the run's
// end archives their threads. An interrupt leaves the run open, as the API's does.
func (t *Turn) Workflow(name string, phases ...Phase) {
	run := *t
	emit := func(step string, event object) (id string) {
		t.step(func(s *Session) {
			event["type"], event["workflow_run_id"] = "workflow_run."+step, run.run
			id = s.emit(0, event).ID
		})
		return id
	}
	t.step(func(s *Session) { run.run = s.server.newID("wfrun") })
	declared := make([]object, len(phases))
	for i, phase := range phases {
		declared[i] = object{"id": fmt.Sprint("phase_", i+1), "name": phase.Name, "description": nil}
	}
	emit("created", object{"name": name, "description": nil, "phases": declared})
	emit("status_running", object{})
	first := len(t.agents)
	for i, phase := range phases {
		started := emit("phase_started", object{"workflow_run_phase_id": declared[i]["id"]})
		if phase.Play != nil {
			phase.Play(&run)
		}
		t.Join(t.agents[first:]...)
		emit("phase_ended", object{"workflow_run_phase_id": declared[i]["id"], "phase_started_id": started})
	}
	t.step(func(*Session) {
		for _, a := range t.agents[first:] {
			a.Thread.archiveThread()
		}
	})
	emit("status_ended", object{"result": object{"type": "completed"}})
}
