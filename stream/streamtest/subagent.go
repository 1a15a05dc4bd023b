package streamtest

import (
	"context"
	"slices"
)

// A Subagent is an agent that a turn has given a task, on a thread of its own.
type Subagent struct {
	// Thread is its log. Its ID is the thread's, and it can be written to and broken as a session can.
	Thread *Session

	report string
}

// Delegate starts a subagent, and lets the turn go on. play is its script, whose [Turn] has the task as
// its Message, and the thread as its Session. The last thing that it says is its report. Its calls that wait
// for the client are cross-posted to the session. The turn does not end before its subagents have.
func (t *Turn) Delegate(name, task string, play func(*Turn)) *Subagent {
	a := &Subagent{Thread: t.Session.server.newLog("")} // which nothing reads, if the turn has stopped
	t.step(func(s *Session) {
		if s.parent != nil {
			panic("streamtest: a subagent cannot delegate")
		}
		id := s.server.newID("sthr")
		s.emit(0, object{"type": "session.thread_created", "session_thread_id": id, "agent_name": name, "workflow_run_id": orNull(t.run)})
		a.Thread = s.thread(id)
		t.assign(a, task, play)
	})
	return a
}

// FollowUp waits for a subagent, of this turn or an earlier one, and wakes it with another task. One that has terminated stays so.
func (t *Turn) FollowUp(a *Subagent, task string, play func(*Turn)) {
	t.Join(a)
	t.step(func(*Session) { t.assign(a, task, play) })
}

// Join waits for subagents, and returns their reports. One that was interrupted has none. Meanwhile the
// session's own thread is idle, and so is the session if all that are at work wait for the client.
func (t *Turn) Join(agents ...*Subagent) []string {
	s := t.Session
	busy := func() bool {
		return slices.ContainsFunc(agents, func(a *Subagent) bool { return a.Thread.turn != nil })
	}
	waited := false
	t.step(func(*Session) {
		if waited = busy(); waited {
			s.emit(0, idle(s.threadStatus("idle"), object{"type": "end_turn"}))
		}
	})
	t.await(busy)
	reports := make([]string, len(agents))
	t.step(func(*Session) {
		if waited {
			s.emit(0, s.threadStatus("running"))
		}
		for i, a := range agents {
			reports[i] = a.report
		}
	})
	return reports
}

// assign starts a subagent's turn, unless its thread has terminated.
func (t *Turn) assign(a *Subagent, task string, play func(*Turn)) {
	s, thread := t.Session, a.Thread
	if thread.parent != s || thread.status() == "terminated" {
		return
	}
	own := &Turn{Session: thread, Message: task, playing: &playing{reason: "end_turn", begun: true, news: make(chan struct{}, 1)}}
	own.ctx, own.stop = context.WithCancel(t.ctx)
	a.report, thread.turn, t.agents = "", own, append(t.agents, a)
	if thread.run == "" {
		s.emit(0, letter("sent", "to", thread.ID, thread.name, task))
	}
	thread.announce("running", nil)
	thread.emit(0, letter("received", "from", primaryThread, s.name, task))
	t.working.Go(func() {
		play(own)
		own.await(func() bool { return len(thread.open) > 0 })
		defer s.lock()()
		own.conclude(a)
	})
}

// conclude ends a subagent's turn.
func (t *Turn) conclude(a *Subagent) {
	thread, s := t.Session, t.Session.parent
	reports := !t.Stopped()
	if reports {
		a.report = t.said
		thread.emit(0, letter("sent", "to", primaryThread, s.name, a.report))
	}
	t.stop()
	thread.turn, thread.open = nil, nil
	thread.announce("idle", object{"type": t.reason})
	if reports && thread.run == "" {
		s.emit(0, letter("received", "from", thread.ID, thread.name, a.report))
	}
	if t.reason == "retries_exhausted" {
		thread.announce("terminated", nil)
	}
	s.nudge()
}

// letter is one side's copy of a message between two threads.
func letter(verb, direction, threadID, name, text string) object {
	return object{
		"type": "agent.thread_message_" + verb, "content": []object{textBlock(text)},
		direction + "_session_thread_id": threadID, direction + "_agent_name": name,
	}
}

func orNull(s string) any {
	if s == "" {
		return nil
	}
	return s
}
