package calls

import (
	"cmp"
	"maps"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/scan"
)

// stops are the events that end calls without naming them: idles, interrupts and the
// ends of threads and workflow runs. Only the newest of each kind is kept.
type stops struct {
	blocked     place // a session's idle that lists what it waits for
	ended       place // any other, but retries_exhausted, which calls outlive
	interrupted place // of the whole session
	terminated  bool

	threads map[string]*thread
	runs    map[string]*run
}

type thread struct {
	idled, interrupted place // idled includes its termination
	heard              bool  // it has had a status. An outcome's grader has none
	created            bool
	run                string
}

type run struct {
	created place
	ended   bool
}

// maxThreads is well over what the API lets a session have at once.
const maxThreads = 4096

func field(e *backfill.Event, name string) string { return scan.Value(e.Raw).Get(name).String() }

func stopReason(e *backfill.Event) scan.Value { return scan.Value(e.Raw).Get("stop_reason") }

func exhausted(e *backfill.Event) bool {
	return stopReason(e).Get("type").String() == "retries_exhausted"
}

// entry returns what a map has for a key, and adds that if it has nothing.
func entry[T any](m *map[string]*T, key string) *T {
	if *m == nil {
		*m = map[string]*T{}
	}
	if (*m)[key] == nil {
		(*m)[key] = new(T)
	}
	return (*m)[key]
}

func (s *stops) see(e *backfill.Event, at place) {
	switch e.Kind {
	case backfill.Blocked:
		s.blocked = latest(s.blocked, at)
	case backfill.Idle:
		if !exhausted(e) {
			s.ended = latest(s.ended, at)
		}
	case backfill.Terminated, backfill.Deleted:
		s.terminated = true
	case backfill.Interrupt:
		stop := &s.interrupted
		if id := field(e, "session_thread_id"); id != "" {
			stop = &entry(&s.threads, id).interrupted
		}
		*stop = latest(*stop, at)
	case backfill.ThreadCreated:
		t := entry(&s.threads, field(e, "session_thread_id"))
		t.created, t.run = true, field(e, "workflow_run_id")
	case backfill.ThreadRunning, backfill.ThreadStopped:
		t := entry(&s.threads, field(e, "session_thread_id"))
		if t.heard = true; e.Kind == backfill.ThreadStopped && !exhausted(e) {
			t.idled = latest(t.idled, at)
		}
	case backfill.RunCreated:
		entry(&s.runs, field(e, "workflow_run_id")).created = at
	case backfill.RunEnded:
		entry(&s.runs, field(e, "workflow_run_id")).ended = true
	}
}

// runOpen reports whether a workflow run from before a place is still open.
func (s *stops) runOpen(at place) bool {
	for _, r := range s.runs {
		if !r.ended && r.created != 0 && at.after(r.created) {
			return true
		}
	}
	return false
}

// of returns the newest event that ended the calls of a thread, but for those that it lists.
func (s *stops) of(threadID string) place {
	ended := s.ended
	if s.runOpen(ended) {
		ended = 0
	}
	t := cmp.Or(s.threads[threadID], &thread{})
	switch r := s.runs[t.run]; {
	case s.terminated, t.run != "" && r != nil && r.ended:
		return ahead + searchSpan
	case threadID == "":
		return latest(s.blocked, ended, s.interrupted)
	case t.run != "": // an interrupt ends no run
		return t.idled
	case t.heard:
		ended = 0
	}
	if !t.created && s.runOpen(ahead) { // it may be that run's
		return latest(t.idled, ended)
	}
	return latest(t.idled, ended, s.interrupted, t.interrupted)
}

func (s *stops) crowded() bool { return len(s.threads)+len(s.runs) > maxThreads }

// trim forgets the threads and runs that have stopped. No call may be open.
func (s *stops) trim() {
	maps.DeleteFunc(s.threads, func(_ string, t *thread) bool { return t.idled != 0 || !t.heard })
	maps.DeleteFunc(s.runs, func(_ string, r *run) bool { return r.ended })
}

// adopt adds what a search has found.
func (s *stops) adopt(found *stops) {
	age(&s.blocked, &s.ended, &s.interrupted)
	s.blocked, s.ended = latest(s.blocked, found.blocked), latest(s.ended, found.ended)
	s.interrupted, s.terminated = latest(s.interrupted, found.interrupted), s.terminated || found.terminated
	for _, t := range s.threads {
		age(&t.idled, &t.interrupted)
	}
	for id, f := range found.threads {
		t := entry(&s.threads, id)
		*t = thread{latest(t.idled, f.idled), latest(t.interrupted, f.interrupted), t.heard || f.heard, t.created || f.created, cmp.Or(t.run, f.run)}
	}
	for id, f := range found.runs {
		r := entry(&s.runs, id)
		if r.ended = r.ended || f.ended; r.created <= 0 {
			r.created = f.created
		}
	}
}
