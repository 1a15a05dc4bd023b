package turn

import (
	"errors"
	"fmt"
	"time"

	"github.com/agentstream/agentstream/backfill"
)

var (
	// ErrDeleted means that the session was deleted.
	ErrDeleted = errors.New("stream: session deleted or not found")
	// ErrNotProcessed means that the session stopped without taking up a turn's input.
	ErrNotProcessed = errors.New("stream: the session did not process the input")
)

// How long an idle session may stay silent before what it owes is given up.
const (
	// interruptGrace is for an interrupt to show an effect.
	interruptGrace = time.Second
	// firstLook is for a turn to show itself, before the list is asked where the session stands.
	firstLook = 4 * time.Second
	// actionQuiet is for a running session to show that it has work besides a call that waits.
	actionQuiet = 5 * time.Second
	// haltPatience is for a session that is out of retries or budget to start a turn.
	haltPatience = 2 * backfill.Lag
	// patience is for any other session to start a turn.
	patience = time.Minute
	// subagentPatience is for a subagent that was last heard to be running.
	subagentPatience = 4 * time.Minute
)

// A Verdict says what a loop does next.
type Verdict struct {
	// Over ends the loop: with Err, or, if that is nil, because it saw the real end.
	Over bool
	Err  error
	// Action says that the end is not the turn's: the session waits for the caller.
	Action bool
	// Reopen asks for a new log: see [Reader.Begin].
	Reopen bool
	// Otherwise the loop asks its log for Need, and waits for it, or until Wake if that is set.
	Need backfill.Need
	Wake time.Time
}

// A Sent is an input that this process sent, and that the log may not show yet.
type Sent struct {
	Key    backfill.Key // 0 if its id is not known
	Kind   backfill.Kind
	At     time.Time
	Unsure bool  // it may not have landed
	Stamp  int64 // set once a loop has seen it taken up
}

// A Caller is what the loop's own side of the session is doing.
type Caller struct {
	// Sent returns what this process has sent to the session from a time on.
	Sent func(from time.Time) []Sent
	// Busy says that the loop is answering calls, or looking for those that it must answer.
	Busy bool
	// Freed is when it was last busy.
	Freed time.Time
	// Action, if not 0, says that the loop is to end because a call waits for its caller.
	Action Action
}

// An Action says how sure it is that the session can do nothing until a call is answered.
type Action uint8

// The kinds of Action.
const (
	WhenQuiet   Action = iota + 1 // the session is running, and may have other work
	WhenIdle                      // its newest status is an idle
	WhenStalled                   // it is idle for a call that the server may be about to run itself
)

// Judge decides whether the loop is over. It is the only way to end with no error.
func (r *Reader) Judge(state backfill.State, now time.Time, caller Caller) Verdict {
	j := judge{Reader: r, state: state, now: now, caller: caller}
	j.decide()
	j.Over = j.Over && (j.Err != nil || !caller.Busy)
	return j.Verdict
}

func (j *judge) decide() {
	switch r, state, phase := j.Reader, j.state, j.session.phase; {
	case r.end == sessionDeleted:
		j.Over, j.Err = true, ErrDeleted
	case r.end == turnEnded:
		j.Over = true
	case r.reopen:
		j.Reopen = true
	case state.Behind, state.Status.Terminated: // the log will go on, or end
	case j.needsCaller():
		j.Over, j.Action = true, true
	case r.seeker != nil:
		j.awaiting()
	case r.matcher != nil:
		j.matching()
	case r.opts.Until != 0:
		if j.covered(r.began, r.began) {
			j.Over, j.Err = true, fmt.Errorf("%w: the turn's end to stop at does not come after the start", ErrCursor)
		}
	case r.reached < r.target && !state.Live && !j.covered(r.began, r.began.Add(backfill.LongLag)):
	case phase == phaseTaken:
		j.taken()
	case phase == phasePaused:
		j.paused()
	case phase.closed() && r.turn.flags.has(answering): // its idle was taken for a pause, from a past that lagged
		j.closeTurn()
		j.Over = !r.opts.Follow
	case phase.resting():
		j.Over = j.rests(phase)
	default:
		j.running()
	}
}

// A judge is one call of Judge. Its conditions also record what it would take to make them true.
type judge struct {
	*Reader
	Verdict
	state  backfill.State
	now    time.Time
	caller Caller
}

// needsCaller reports whether the loop ends because the session waits for an answer to a call.
func (j *judge) needsCaller() bool {
	news := j.lastNews(j.state)
	switch {
	case j.caller.Action == 0, j.caller.Busy, j.state.Unread, j.matcher != nil, j.reached < j.target:
		return false
	case j.seeker != nil && (j.turn.flags.has(interrupting) || !j.seeker.stuck(j.state.Listed)):
		return false // the input may settle the call, or be about to find its turn
	case j.caller.Action == WhenStalled:
		return j.idleFor(news, backfill.Lag+nextTurn)
	case j.caller.Action == WhenIdle && (j.state.Live && j.seeker == nil || j.idleAt(news)):
		return true
	}
	return j.silentFor(news, actionQuiet)
}

// awaiting judges a turn whose input has not been seen taken up.
func (j *judge) awaiting() {
	s, since := j.seeker, backfill.Later(j.lastNews(j.state), j.seeker.listedAt)
	switch {
	case s.needsWhole && !s.whole && !j.state.Listed.Before(s.listAt):
		s.whole, j.Reopen = true, true
		return
	case !s.listAt.IsZero():
		j.covered(s.listAt, s.listAt)
	case s.seen && s.tail.phase == phaseRunning:
		j.glance()
	case s.tail.phase == phaseEmpty && j.state.Listed.IsZero() && j.after(j.began.Add(firstLook)):
		j.covered(j.began, j.began.Add(firstLook-backfill.Lag))
	}
	// After an echo, a turn's start may look just like the end of a retry. The API can tell them apart.
	if s.seen && s.found == unheard && j.state.Status.Asked.IsZero() {
		j.idleAt(since)
	}
	wait := func(d time.Duration) time.Duration {
		switch newest := max(s.newest, 1); {
		case newest == s.overdue:
			return 0
		case newest < s.overdue, s.listedAt.IsZero() && (s.newest == 0 || !j.state.Live):
			return backfill.LongLag // the list may lag by more than usual
		}
		return d
	}
	switch phase := s.tail.phase; {
	case j.turn.flags.has(interrupting):
		lag := wait(backfill.Lag)
		if !phase.resting() {
			lag = backfill.LongLag
		}
		if j.covered(since.Add(interruptGrace), since.Add(interruptGrace)) && j.idleFor(since, lag) {
			j.begin(backfill.Origin{Stamp: s.newest + 1})
			j.endInterrupt()
		}
	case phase.halted():
		if j.silentFor(since, wait(haltPatience)) {
			j.giveUp("it is idle with " + stopReasons[phase])
		}
	case phase.resting(), phase == phasePaused:
		if j.idleFor(since, wait(patience)) {
			j.giveUp("it stayed idle")
		}
	case phase == phaseRunning && !s.whole: // the log may only have old work, with a wrong stamp
		if j.idleFor(since, backfill.LongLag) {
			j.giveUp("it stayed idle")
		}
	}
}

// giveUp fails the turn, after a search of the whole log: a time filter can hide an input.
func (j *judge) giveUp(why string) {
	switch s, freed := j.seeker, j.caller.Freed; {
	case j.caller.Busy, !freed.IsZero() && !j.idleFor(freed, patience): // the session may have been waiting for a tool
	case s == nil:
		j.Over, j.Err = true, fmt.Errorf("%w: %s", ErrNotProcessed, why)
	case !s.whole:
		s.search, j.Reopen = search{true, max(s.newest, 1)}, true
	case !j.state.Listed.Before(s.listAt):
		j.Over, j.Err = true, fmt.Errorf("%w: %s, and the input is still queued; its cursor follows it", ErrNotProcessed, why)
	}
}

// matching judges a loop whose cursor the log has yet to reach.
func (j *judge) matching() {
	if at, m := j.unmatched, j.matcher; j.opts.Until == 0 && m.short() && !m.news && j.listLags(j.state) && at.phase.closed() && j.rests(at.phase) {
		j.Over = true // the list lags, and nothing has happened since the cursor
		return
	}
	j.covered(j.began, j.matchedBy(j.state))
}

// taken judges a session that has taken up an input and done no work for it.
func (j *judge) taken() {
	since := j.lastNews(j.state)
	switch {
	case j.turn.flags.has(interrupting):
		// If the list shows that there was something to interrupt, its idle gets longer to come.
		at := since.Add(interruptGrace)
		idle, listed := j.idleAt(at), !j.state.Listed.Before(at) && !j.state.Lagging
		if covered := j.covered(at, at); idle && (covered || listed && j.state.Live && j.before != phaseRunning) {
			j.endInterrupt()
		}
	case j.turn.flags.has(inTurn):
		if j.idleFor(since, j.allowing(patience)) {
			j.giveUp("it stayed idle")
		}
	case j.opts.Follow:
	case j.reached == 0: // a thread's log is never empty, so the list lags
		j.Over = j.idleFor(since, backfill.LongLag)
	case j.reached-j.session.statusAt <= LateStamp: // it may be the prompt of the turn that ended
		j.Over = j.idleFor(since, backfill.Lag+nextTurn)
	default:
		j.Over = j.idleFor(since, patience)
	}
}

// endInterrupt ends the turn of an interrupt that found nothing to stop.
func (j *judge) endInterrupt() {
	j.session.phase = phaseEmpty
	j.closeTurn()
	j.Over = !j.opts.Follow
}

// paused judges a session that is idle in mid-turn.
func (j *judge) paused() {
	wait := j.allowing(patience) // for the work that a job's end leads to
	switch runs, subagents := j.session.work.open(); {
	case j.opts.Follow:
		return
	case j.session.work.interrupted:
		wait = j.allowing(backfill.Lag + interruptGrace)
	case j.inherited && !j.rechecked: // the list may have lagged behind a job's end
		j.Reopen = j.after(j.began.Add(backfill.Lag))
		j.rechecked = j.Reopen
		return
	case runs:
		return
	case subagents:
		wait = subagentPatience
	}
	j.Over = j.idleFor(j.lastNews(j.state), wait)
}

// running judges a session at work. It looks for the stamp of a prompt that the stream may not carry.
func (j *judge) running() {
	// What an interrupt found may be old work with a wrong stamp, which no idle follows.
	if j.turn.flags.has(interrupting) && j.idleFor(j.lastNews(j.state), backfill.LongLag) {
		j.endInterrupt()
	}
	// A grader's thread has no statuses. A loop that resumes may only have passed them.
	if wait := backfill.Lag + nextTurn; j.opts.Thread && !j.opts.Follow && j.session.statusAt == 0 {
		if j.target != 0 {
			wait = backfill.LongLag
		}
		j.Over = j.idleFor(j.lastNews(j.state), wait)
	}
	if _, unyielded := j.queue.waiting(); unyielded {
		j.glance()
	}
}

// rests reports whether a session whose newest status closed a turn is going to stay so.
func (j *judge) rests(phase phase) bool {
	if j.opts.Follow || j.turn.flags.has(inTurn) || j.ahead > j.reached {
		return false
	}
	since, wait := j.promptWaits(phase)
	status := j.state.Status
	switch {
	case wait > 0 && phase.halted():
		return j.silentFor(since, wait)
	case wait > 0:
		j.covered(since.Add(nextTurn), since.Add(nextTurn))
		return j.idleFor(since, wait)
	case j.state.Live && phase != phaseEmpty:
		return true
	case !status.Busy.IsZero():
		// The idle may be an old one, in a list that lags. A session at its budget can show as running.
		gap := backfill.Sooner(j.state.Opened, status.Busy)
		covered := j.covered(gap, gap)
		return (phase.halted() || j.idleAt(status.News)) && covered
	}
	return j.idleAt(status.News)
}

// promptWaits returns how long to wait for a prompt that is on its way to a turn, and from when.
func (j *judge) promptWaits(phase phase) (since time.Time, wait time.Duration) {
	since = j.state.Status.News
	if waiting, _ := j.queue.waiting(); waiting && !phase.halted() {
		wait = patience
	}
	for _, sent := range j.caller.Sent(j.began.Add(-backfill.LongLag)) {
		in, newest := j.queue.find(sent.Key), max(j.reached, j.target)
		switch {
		case sent.Kind != backfill.Prompt, sent.Stamp != 0 && sent.Stamp <= newest:
			continue
		case sent.Stamp == 0 && j.began.Sub(sent.At) > 3*backfill.Lag && j.target > sent.At.Add(j.state.Skew).UnixMicro():
			continue // the cursor is past it, and it may be below the floor
		case in != nil && !in.waiting && !phase.halted():
			continue
		case sent.Unsure:
			wait = max(wait, backfill.Lag+nextTurn)
		case phase.halted() && sent.Stamp == 0:
			wait = max(wait, haltPatience)
		case !j.state.Live:
			wait = backfill.LongLag
		default:
			wait = max(wait, patience)
		}
		since = backfill.Later(since, sent.At)
	}
	return since, wait
}
