package turn

import (
	"cmp"
	"maps"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/scan"
)

// work tracks the workflow runs and the subagents that keep a turn open past an end_turn.
//
// Invariant: reading the log again from since rebuilds every job. A job that has
// stopped is kept until the floor passes its end, so that the idles in the window
// are judged the same way each time.
type work struct {
	jobs  map[backfill.Key]job
	since int64 // the oldest stamp of any job, or 0

	primary       backfill.Key // the session's own thread, which starts before any work, and is no subagent
	delegating    bool         // there has been work since the last status, so a thread that starts may be a subagent
	leading       bool         // the log begins with a lead-in, and has yet to come to its session.status_running
	justStopped   backfill.Key // a thread that stopped after the last work. Only work wakes a subagent
	justStoppedAt int64
	ranAt         int64 // when the session last began to run
	stoppedAt     int64 // when a job last stopped, since the session last began to run
	interrupted   bool  // since the last status
}

type job struct {
	first, stopped int64 // stamps; stopped is 0 while it is open
	run            bool
	created        bool // the log shows its creation, or addresses it, so it is surely not the session's own thread
}

// maxJobs is well over what the API lets a session have at once.
const maxJobs = 4096

func (w *work) see(e *backfill.Event) {
	w.delegating = e.Kind.Works() || w.delegating && !e.Kind.Status()
	if e.Kind.Works() && (e.Via != backfill.Listed || e.Stamp > w.justStoppedAt) { // equal stamps are listed in any order
		w.justStopped = 0
	}
	switch e.Kind {
	case backfill.Work:
		if e.Type == "agent.thread_message_sent" {
			w.addressed(e, "to_session_thread_id")
		}
	case backfill.Running:
		w.ranAt = e.Stamp
		if w.stoppedAt, w.interrupted = 0, false; w.leading {
			w.begin()
		}
	case backfill.Idle:
		w.interrupted = false
	case backfill.RunCreated, backfill.RunEnded:
		w.change(e, subject(e, "workflow_run_id"), true, e.Kind == backfill.RunEnded)
	case backfill.ThreadCreated:
		w.change(e, subject(e, "session_thread_id"), false, true)
	case backfill.ThreadRunning, backfill.ThreadStopped:
		thread := subject(e, "session_thread_id")
		switch _, known := w.jobs[thread]; {
		case e.Kind == backfill.ThreadStopped:
			w.justStopped, w.justStoppedAt = thread, e.Stamp
		case !known && e.Via == backfill.Listed && e.Stamp-w.ranAt <= LateStamp: // the work before it is stamped early
			w.notSubagent(thread)
		case !known && !w.delegating, thread == w.justStopped:
			w.notSubagent(thread)
		}
		if thread != w.primary {
			w.change(e, thread, false, e.Kind == backfill.ThreadStopped)
		}
	}
}

// addressed takes a task or an answer for the thread that a field names. Only a subagent's
// is named so, which matters if its creation is long forgotten.
func (w *work) addressed(e *backfill.Event, field string) {
	thread := subject(e, field)
	if w.justStopped = 0; thread == w.primary {
		w.primary = 0
	}
	w.change(&backfill.Event{Kind: backfill.ThreadCreated, Stamp: cmp.Or(e.Stamp, e.Floor)}, thread, false, true)
}

// notSubagent takes a thread for the session's own, unless the log has shown otherwise.
func (w *work) notSubagent(thread backfill.Key) {
	if w.primary == 0 && !w.jobs[thread].created {
		w.primary = thread
		delete(w.jobs, thread)
	}
}

// begin takes the start of a turn. A thread that began just before is stamped early.
func (w *work) begin() {
	w.leading = false
	for thread, j := range w.jobs {
		if !j.run && j.stopped == 0 {
			w.notSubagent(thread)
		}
	}
}

func subject(e *backfill.Event, field string) backfill.Key {
	return backfill.KeyOf(scan.Value(e.Raw).Get(field).Bytes())
}

func (w *work) change(e *backfill.Event, key backfill.Key, run, stops bool) {
	j, known := w.jobs[key]
	stamp := max(e.Stamp, 1)
	switch {
	case !known && (len(w.jobs) >= maxJobs || e.Kind == backfill.ThreadStopped), run && j.stopped != 0:
		return // a run's end can be listed before its start
	case e.Kind == backfill.ThreadCreated && known:
	case stops:
		if j.stopped = stamp; j.created {
			w.stoppedAt = max(w.stoppedAt, stamp)
		}
	default:
		j.stopped = 0
	}
	if w.jobs == nil {
		w.jobs = map[backfill.Key]job{}
	}
	j.created = j.created || e.Kind == backfill.RunCreated || e.Kind == backfill.ThreadCreated
	j.run, j.first = run, min(cmp.Or(j.first, stamp), stamp)
	w.jobs[key], w.since = j, min(cmp.Or(w.since, stamp), stamp)
}

// interrupt takes an interrupt. One for the whole session makes its next idle close the turn.
func (w *work) interrupt(e *backfill.Event) {
	w.interrupted = w.interrupted || len(scan.Value(e.Raw).Get("session_thread_id").Bytes()) == 0
}

// outlasts reports whether the turn goes on past an end_turn.
func (w *work) outlasts(idle *backfill.Event) bool {
	runs, subagents := w.open()
	// The list may have put the end of a job before an idle that it really follows.
	return !w.interrupted && (runs || subagents || idle.Via == backfill.Listed && idle.Stamp < w.stoppedAt)
}

func (w *work) open() (runs, subagents bool) {
	for _, j := range w.jobs {
		if j.stopped == 0 {
			runs, subagents = runs || j.run, subagents || !j.run
		}
	}
	return runs, subagents
}

// onlyJob returns the job that is open, if there is just one, or else 0.
func (w *work) onlyJob() (only backfill.Key) {
	for key, j := range w.jobs {
		if j.stopped == 0 && only != 0 {
			return 0
		} else if j.stopped == 0 {
			only = key
		}
	}
	return only
}

// stopAll ends the turn. The jobs that are still open are not the next one's.
func (w *work) stopAll(stamp int64) {
	for key, j := range w.jobs {
		j.stopped = cmp.Or(j.stopped, stamp, 1)
		w.jobs[key] = j
	}
}

// forget drops the jobs that stopped below the floor.
func (w *work) forget(floor int64) {
	maps.DeleteFunc(w.jobs, func(_ backfill.Key, j job) bool { return j.stopped != 0 && j.stopped < floor })
	w.since = 0
	for _, j := range w.jobs {
		w.since = min(cmp.Or(w.since, j.first), j.first)
	}
}
