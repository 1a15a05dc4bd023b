package stream

import "github.com/agentstream/agentstream/backfill"

// A phase is where a session stands, by its log. Cursors store these values.
type phase uint8

const (
	phaseEmpty   phase = iota // no status yet
	phaseTaken                // an input was processed, and no work has followed
	phaseRunning              // or rescheduled
	phaseBlocked              // idle with requires_action
	phasePaused               // idle with end_turn, while a workflow run was open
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
	phaseBlocked:    "requires_action",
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

// turnFlags describe the turn that a loop follows. Cursors store these values.
type turnFlags uint8

const (
	inTurn       turnFlags = 1 << iota // the next closing idle ends the loop
	awaiting                           // the turn's input has not been seen processed
	fromIdle                           // the turn began with the session starting to run
	interrupting                       // the turn's inputs are all interrupts
	anonymous                          // the awaited input has no id
	allTurnFlags = 1<<iota - 1
)

// progress answers "is it over?" from the events that it is shown. It does no I/O.
type progress struct {
	// While awaiting, first is the input and start is when it was sent, by the
	// sender's clock. Afterwards they are the turn's first event and its stamp.
	first backfill.Key
	start int64

	runBits uint32 // a Bloom filter of the open workflow runs
	runs    uint8
	phase   phase
	flags   turnFlags
}

func (p *progress) is(flag turnFlags) bool { return p.flags&flag != 0 }

// phaseAfter returns the phase that e leads to.
func (p *progress) phaseAfter(e *Event) phase {
	switch e.kind {
	case kindRunning, kindRescheduled:
		return phaseRunning
	case kindTerminated:
		return phaseTerminated
	case kindIdle:
		reason, _ := e.StopReason()
		if reason.Type == "end_turn" && p.runs > 0 {
			return phasePaused
		}
		for stopped, name := range stopReasons[:phaseTerminated] {
			if name != "" && name == reason.Type {
				return phase(stopped)
			}
		}
		return phaseOtherStop
	case kindPrompt:
		if p.phase.resting() && p.phase != phaseBudget {
			return phaseTaken
		}
	case kindWork:
		if p.phase == phaseTaken {
			return phaseRunning
		}
	}
	return p.phase
}

// countRuns keeps track of open workflow runs. The end of a run that began
// before the loop did is not counted.
func (p *progress) countRuns(e *Event) {
	if e.kind != kindRunCreated && e.kind != kindRunEnded {
		return
	}
	h := backfill.KeyOf(e.field("workflow_run_id"))
	bits := uint32(1)<<(h&31) | 1<<(h>>8&31) | 1<<(h>>16&31) | 1<<(h>>24&31)
	switch {
	case e.kind == kindRunCreated && p.runs < 255:
		p.runs++
		p.runBits |= bits
	case e.kind == kindRunEnded && p.runs > 0 && p.runBits&bits == bits:
		if p.runs--; p.runs == 0 {
			p.runBits = 0
		}
	}
}
