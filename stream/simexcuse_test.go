package stream_test

import (
	"slices"
	"strings"
	"time"

	"github.com/agentstream/agentstream/stream/streamtest"
)

// This file is all that the simulation excuses. Each case is in docs/upstream.md, under "Known gaps".

func (v *verdict) longLag() bool { return v.opts.ListLag > 10*time.Second }

// misstamped reports whether an event's stamp is untrue, or the same as another's.
func (v *verdict) misstamped(i int) bool {
	return v.truth.commits[i].misstamp != 0 || slices.ContainsFunc(v.log[i+1:], func(e streamtest.Event) bool { return e.ProcessedAt.Equal(v.log[i].ProcessedAt) })
}

// looseInput reports whether an event is an input on a server whose stream or list does not have it in its place.
func (v *verdict) looseInput(i int) bool {
	return isInput(v.log[i].Type) && (v.opts.Echo != streamtest.EchoStamped || v.opts.InsertionOrder)
}

// mayMove: order is that of the stamps where only the list has it, and is given up past 10 s of lag.
func (v *verdict) mayMove(i int) bool {
	return v.misstamped(i) || v.looseInput(i) || v.longLag() || v.nearMisstampedEdge(i) || v.restsWithStray(i) ||
		v.beforeMisstampedStart(i) || isInput(v.log[i].Type) && v.overtaken(i) || v.behindStampAhead(i)
}

// behindStampAhead reports whether an earlier event is stamped ahead, just past this one, which then looks early.
func (v *verdict) behindStampAhead(i int) bool {
	for j, e := range v.log[:i] {
		if distance := e.ProcessedAt.Sub(v.log[i].ProcessedAt); v.truth.commits[j].misstamp > 0 && distance >= 0 && distance <= 20*time.Second {
			return true
		}
	}
	return false
}

// overtaken reports whether a later event is stamped before this one.
func (v *verdict) overtaken(i int) bool {
	return slices.ContainsFunc(v.log[i+1:], func(e streamtest.Event) bool { return e.ProcessedAt.Before(v.log[i].ProcessedAt) })
}

// mayTrail: an event can follow its turn's idle if its stamp is wrong, or those of the idle and the session.usage both are.
func (v *verdict) mayTrail(i int) bool {
	return v.misstamped(i) || v.to >= 2 && v.misstamped(v.to-1) && v.misstamped(v.to-2)
}

// beforeMisstampedStart reports whether a turn, or a stream, began with an event that is stamped before this earlier one.
func (v *verdict) beforeMisstampedStart(i int) bool {
	for j := i + 1; j < len(v.log); j++ {
		if (v.firstOnAStream(j) || v.isTurn() && j == v.from) && v.misstamped(j) && !v.log[j].ProcessedAt.After(v.log[i].ProcessedAt) {
			return true
		}
	}
	return false
}

// restsWithStray reports whether an event is an idle, or follows one, and another's wrong stamp puts that between the idle and the next turn.
func (v *verdict) restsWithStray(i int) bool {
	status := func(e streamtest.Event) bool { return strings.HasPrefix(e.Type, "session.status_") }
	idle := i
	for idle > 0 && !status(v.log[idle]) {
		idle--
	}
	next := slices.IndexFunc(v.log[i+1:], status)
	for j, e := range v.log {
		if v.log[idle].Type == "session.status_idle" && v.misstamped(j) && !e.ProcessedAt.Before(v.log[idle].ProcessedAt) &&
			(next < 0 || v.truth.commits[j].misstamp > 0 || !e.ProcessedAt.After(v.log[i+1+next].ProcessedAt)) && j != idle {
			return true
		}
	}
	return false
}

// nearMisstampedEdge reports whether an event is on the wrong side of a status
// that is stamped early, or of a session.usage that is.
func (v *verdict) nearMisstampedEdge(i int) bool {
	for j, e := range v.log {
		edge := strings.HasPrefix(e.Type, "session.status_") || e.Type == "session.usage"
		if edge && v.misstamped(j) && (j > i) != e.ProcessedAt.After(v.log[i].ProcessedAt) {
			return true
		}
	}
	return false
}

// outside reports whether an event is stamped outside the part of its turn that the reader follows.
func (v *verdict) outside(i int) bool {
	at := v.log[i].ProcessedAt
	start := v.log[v.from].ProcessedAt
	usageBefore := v.to >= 2 && v.log[v.to-2].ProcessedAt.Before(start)
	if v.log[v.from].Type == "session.status_running" && v.mode == "turn" && v.mayFrom > 0 && v.mayFrom == v.from &&
		!strings.HasPrefix(v.log[i].Type, "session.") && !usageBefore {
		// Work before a turn's start is still that turn's, unless it is near the idle before, or looks like an ended turn's.
		start = earliest(start, v.log[v.mayFrom-1].ProcessedAt.Add(17*time.Second))
	}
	return !at.After(start) || !at.Before(v.log[v.to-1].ProcessedAt)
}

func earliest(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }

func (v *verdict) mayLose(i int) bool {
	e, o := v.log[i], &v.opts
	switch {
	case v.terminated && v.longLag() && !v.truth.archived.IsZero() && v.truth.archived.Sub(v.truth.commits[i].at) < o.ListLag:
		return true // an archive, and a list that lags
	case isInput(e.Type) && (o.Echo == streamtest.EchoUnstamped || o.InsertionOrder) && v.leftNoTrace(i):
		return true
	case v.mode == "turn of an interrupt" && v.longLag() && len(v.stored) == 1:
		return v.silenced.Load() || v.Proxy != "" // only time says that there was nothing to interrupt
	case !v.isTurn():
		return false
	case v.mayMissInterrupt() && i > v.index(v.stored[len(v.stored)-1]):
		return true
	}
	for j, earlier := range v.log[:v.from] { // an earlier turn's start looks like a later one's
		if earlier.Type == "session.status_running" && v.beforeMisstampedStart(j) && v.opts.StampAfterTurn {
			return true
		}
	}
	// A session.usage with a true stamp shows where the turn ends.
	usage := v.to >= 2 && v.log[v.to-2].Type == "session.usage" && !v.misstamped(v.to-2)
	return v.misstamped(i) && v.outside(i) || !usage && v.misstamped(v.to-1) && v.outside(i) && i != v.to-1 ||
		v.misstamped(v.from) && !e.ProcessedAt.After(v.truth.commits[v.from].at.Add(v.opts.ClockSkew+time.Millisecond)) ||
		slices.ContainsFunc(v.log[v.to:], func(later streamtest.Event) bool {
			return later.Type == "session.status_running" && !later.ProcessedAt.After(e.ProcessedAt)
		})
}

// leftNoTrace reports whether the reader can have missed an input's only streamed copy.
func (v *verdict) leftNoTrace(i int) bool {
	anonymous := v.log[i].ID == ""
	return anonymous || v.log[i].Type == "user.message" || v.log[i].Type == "system.message"
}

// mayStray: a turn can have another's event if that is stamped inside it, or, past 10 s of lag, if it flowed on.
func (v *verdict) mayStray(i int) bool {
	trails := i >= v.mayTo && (isInput(v.log[i].Type) || v.longLag() || v.log[i].Type == "session.updated")
	return trails || v.misstamped(i) || v.nearMisstampedEdge(i) || v.beforeMisstampedStart(i) || v.looseInput(i)
}

// mayRepeat: a cursor is sure to match only if few events of its window are out of place.
func (v *verdict) mayRepeat(e received) bool {
	displaced := 0
	for i := range v.log {
		if v.misstamped(i) && v.log[i].ProcessedAt.Sub(e.ProcessedAt).Abs() < 5*time.Minute {
			displaced++
		}
	}
	heldEcho := e.ProcessedAt.IsZero() && v.Proxy == "buffers"
	return displaced > 1 || heldEcho || e.ID == "" && isInput(e.Type) || v.longLag() || v.opts.InsertionOrder || v.opts.Echo == streamtest.EchoUnstamped
}

// mayWait: an event waits for the list where only the list has an input's stamp, and an archive takes time to be sure of.
func (v *verdict) mayWait(i int, at time.Time) bool {
	joined := v.isTurn() && v.log[v.from].Type != "session.status_running"
	leadIn := v.isTurn() && v.opts.StampAfterTurn && i <= v.from+1 // it waits for the first work
	refused := (v.terminated || !v.truth.archived.IsZero() && v.truth.archived.Before(at)) && v.opts.Terminated >= streamtest.TerminatedRefuse
	return i < v.from || leadIn || refused || v.looseInput(i) || joined && (v.opts.Echo == streamtest.EchoUnstamped || i <= v.from+3)
}

// mayLinger: a loop waits for a prompt that the session may yet take up.
func (v *verdict) mayLinger() bool {
	return v.mode == "events" && (v.halted() || v.opts.Echo == streamtest.EchoUnstamped) || v.mode == "turn of an interrupt" && v.mayMistakeDrop()
}

func (s *sim) firstOnAStream(i int) bool {
	before := i - 1
	for before > 0 && s.truth.commits[before].unstreamed {
		before--
	}
	return i > 0 && slices.ContainsFunc(s.truth.opens, func(at time.Time) bool {
		return !at.Before(s.truth.commits[before].at) && !at.Add(-s.RoundTrip).After(s.truth.commits[i].at)
	})
}

// mayMistakeDrop: an event from before a stream opened looks like one that the stream
// missed, if it is stamped ahead or the stream's first event is stamped early.
func (s *sim) mayMistakeDrop() (may bool) {
	for i, c := range s.truth.commits {
		may = may || c.misstamp > 0 || c.misstamp < 0 && s.firstOnAStream(i)
	}
	return may
}

// mayMissInterrupt: past 10 s of lag, only time says that an interrupt has had no effect.
func (v *verdict) mayMissInterrupt() bool {
	return v.longLag() && v.broken.Load() && len(v.stored) > 0 && v.stored[len(v.stored)-1].Type == "user.interrupt" && len(v.truth.paused) > 0
}

// mayMissTurn: past 10 s of lag, Events can end before a turn whose POST failed, or that follows a halt.
func (v *verdict) mayMissTurn() bool { return v.longLag() && (v.Faults > 0 || v.halted()) }

func (v *verdict) halted() bool {
	return slices.ContainsFunc(v.log, func(e streamtest.Event) bool {
		return strings.Contains(string(e.Raw), "retries_exhausted") || strings.Contains(string(e.Raw), "budget_reached")
	})
}

// mayTakeAnothersTurn: on a server that stamps late, an idle session may be about to start on a
// prompt that was sent before the reader's stream opened.
func (v *verdict) mayTakeAnothersTurn(input int) bool {
	if !v.opts.StampAfterTurn || len(v.stored) <= v.accepted {
		return false
	}
	first, sent := v.index(v.stored[v.accepted]), v.stored[0].at
	return first >= 0 && first < input-2 && v.log[first].Type == "session.status_running" &&
		v.truth.commits[first].at.Sub(sent) <= v.opts.InputDelay && (first == 0 || v.truth.commits[first-1].at.Before(sent) || isInput(v.log[first-1].Type))
}

// mayWaitForEver: the event that a turn misses, because it is stamped before it, can be a call or its idle.
// And old work that is stamped ahead can look like a turn that has begun.
func (v *verdict) mayWaitForEver() bool {
	input := v.takenUp()
	if last := v.index(v.stored[len(v.stored)-1]); last >= 0 && last < input && v.truth.commits[last].misstamp > 0 {
		return true
	}
	for i := input + 1; input >= 0 && i < len(v.log); i++ {
		awaited := strings.HasSuffix(v.log[i].Type, "tool_use") || v.closes(v.log[i])
		if awaited && !v.has(i) && v.stampedBefore(i, input) {
			return true
		}
	}
	return false
}

// mayMissEnd: a turn whose idle is stamped before its start goes on to the next one's.
func (v *verdict) mayMissEnd(input int) bool {
	end := input + slices.IndexFunc(v.log[input:], v.closes)
	return end > input && !v.has(end) && v.stampedBefore(end, input)
}

// stampedBefore reports whether an event has a wrong stamp, no later than another's commit.
func (v *verdict) stampedBefore(i, other int) bool {
	return v.misstamped(i) && !v.log[i].ProcessedAt.After(v.truth.commits[other].at.Add(v.opts.ClockSkew+time.Millisecond))
}

// mayGiveUp: with no stream to go by, a list that lags by most of a minute makes an input look unprocessed.
func (v *verdict) mayGiveUp() bool { return v.opts.ListLag > 40*time.Second && v.broken.Load() }
