package turn

import (
	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/scan"
)

// A phase is where a session stands, by its log. Cursors store these values.
type phase uint8

const (
	phaseEmpty   phase = iota // no status yet
	phaseTaken                // an input was taken up, and no work has followed
	phaseRunning              // or rescheduled
	phaseBlocked              // idle with requires_action
	phasePaused               // idle with end_turn, while a workflow run or a subagent was open
	// The rest follow a closing idle, or termination.
	phaseEndTurn
	phaseRefusal
	phaseOtherStop
	phaseExhausted
	phaseBudget
	phaseTerminated
	phaseCount
)

var stopReasons = [phaseCount]string{
	phaseEndTurn:    "end_turn",
	phaseRefusal:    "refusal",
	phaseExhausted:  "retries_exhausted",
	phaseBudget:     "budget_reached",
	phaseTerminated: "terminated",
}

func (p phase) closed() bool  { return p >= phaseEndTurn }
func (p phase) resting() bool { return p.closed() || p == phaseEmpty }

// halted reports whether the session has stopped taking up queued inputs.
func (p phase) halted() bool { return p == phaseExhausted || p == phaseBudget }

// phaseOfIdle returns the phase that an idle leads to if it closes its turn.
func phaseOfIdle(e *backfill.Event) phase {
	reason := scan.Value(e.Raw).Get("stop_reason").Get("type").String()
	for p, name := range stopReasons[:phaseTerminated] {
		if name != "" && name == reason {
			return phase(p)
		}
	}
	return phaseOtherStop
}

// An Edge is an event's place in its turn. Zero is any place but the two ends.
type Edge uint8

// The kinds of Edge.
const (
	Starts Edge = iota + 1
	Ends
)

// edgeOf returns the edge of an event that takes a session from one phase to another.
func edgeOf(e *backfill.Event, before, after phase) Edge {
	switch {
	case e.Kind == backfill.Running && (before.resting() || before == phaseTaken):
		return Starts
	case after.closed() && !before.resting():
		return Ends
	}
	return 0
}

// LateStamp is how soon after a turn's idle, in microseconds, a server may stamp that turn's own prompt.
const LateStamp = 100_000

// A session works out the phase from the events of a log, in order.
type session struct {
	phase    phase
	statusAt int64 // the stamp of the newest status
	work     work

	opening  bool // the session has begun to run, and has done no work yet
	prompted bool // the turn, or at rest the next one, has its prompt
	orphan   bool // the turn that ended had no prompt
}

// see takes an event other than an input.
func (s *session) see(e *backfill.Event) {
	switch e.Kind {
	case backfill.Running:
		if s.phase.resting() || s.phase == phaseTaken {
			s.opening = true
			s.work.begin()
		}
		s.phase = phaseRunning
	case backfill.Rescheduled:
		s.phase = phaseRunning
	case backfill.Blocked:
		s.phase = phaseBlocked
	case backfill.Terminated:
		s.phase = phaseTerminated
	case backfill.Idle:
		if s.phase = phaseOfIdle(e); s.phase == phaseEndTurn && s.work.outlasts(e) {
			s.phase = phasePaused
		} else {
			s.orphan, s.prompted, s.opening = !s.prompted, false, false
			s.work.stopAll(e.Stamp)
		}
	case backfill.Work, backfill.RunCreated, backfill.ThreadCreated:
		if s.opening = false; s.phase == phaseTaken {
			s.phase = phaseRunning
		}
	}
	if e.Kind.Status() {
		s.statusAt = e.Stamp
	}
	s.work.see(e)
}

// takesPrompt reports whether e shows that a turn has begun with no prompt of its
// own, so that it has taken up one that was waiting.
func (s *session) takesPrompt(e *backfill.Event) bool {
	return s.opening && !s.prompted && (e.Kind.Works() || e.Kind == backfill.Idle)
}

// seeInput takes an input at its place in the log: a prompt only once it is taken up.
func (s *session) seeInput(e *backfill.Event) {
	switch {
	case e.Answers != 0 && e.NamesThread:
		s.work.addressed(e, "session_thread_id")
	case e.Stamp != 0 && e.Stamp < s.statusAt && e.Via == backfill.Listed:
		// The stream did not carry its stamp, and its place is past.
	case e.Kind == backfill.Interrupt && !s.phase.resting():
		s.work.interrupt(e)
	case e.Kind != backfill.Prompt:
	case s.phase.closed() && s.orphan && e.Stamp-s.statusAt <= LateStamp:
		s.orphan = false
	default:
		if s.prompted = true; s.phase.resting() && s.phase != phaseBudget {
			s.phase = phaseTaken
		}
	}
}
