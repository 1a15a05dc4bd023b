// Package turn decides which events of a gapless log a loop yields, with what
// cursor, and when the loop is over. It does no I/O and reads no clock.
//
// An event passes up to three stages, each of which goes away once its job is done:
// a seeker until the turn's input is taken up, or with no input an opening until the first event;
// a gate until the origin; and a matcher until the cursor is matched. [Reader.Judge] alone can end a loop.
package turn

import (
	"time"

	"github.com/agentstream/agentstream/backfill"
)

// Options say what kind of loop a [Reader] serves.
type Options struct {
	// Thread says that the log is a thread's.
	Thread           bool
	Follow, Previews bool
	// InOrder keeps events from flowing on ahead of a gap, however long that takes to close.
	InOrder bool
	// Until, if not 0, is an idle after which nothing is yielded.
	Until backfill.Key
	// Taken is told of each input that the log shows taken up, with its stamp or its turn's.
	Taken func(key backfill.Key, kind backfill.Kind, stamp int64)
}

// A Reader is one loop's place in a session.
//
// Invariant: window and queue hold exactly what has been yielded, at or above the
// floor, so that [Reader.Position] is valid after each yield.
type Reader struct {
	opts    Options
	turn    Position // its flags, first and start
	window  backfill.Window
	queue   queue
	session session

	accepted  []backfill.Event // the turn's own inputs that are still to be yielded
	unmatched *Position        // an unmatched cursor, which says where the turn stands until its events have been repeated
	end       ending
	edge      Edge // of the event that is being yielded
	rechecked bool // the past has been read again, in case the list lagged
	reading
	yield func(*backfill.Event) bool // during Step; nil once it has returned false
}

// reading is the part of a Reader that lasts for one log.
type reading struct {
	began   time.Time
	seeker  *seeker
	opening *opening
	gate    *backfill.Origin
	matcher *matcher

	target     int64          // the newest stamp that had been yielded when the log began
	reached    int64          // the newest that the log has given
	ahead      int64          // the newest that was yielded ahead of a gap
	before     phase          // of the session, before the origin
	previews   []backfill.Key // whose start has been yielded
	overtaking backfill.Overtaking
	reopen     bool // the log no longer has what the Reader needs

	past               []backfill.Event // see Past; until the origin is known
	hasPast, inherited bool             // inherited: it had jobs that were open at the origin
	waitedTill         time.Time        // see KeepWaiting
}

// An ending is an event after which a loop yields nothing.
type ending uint8

const (
	notEnded ending = iota
	turnEnded
	sessionDeleted
)

// NewReader returns a Reader that goes on from a position.
func NewReader(from Position, opts Options) *Reader {
	r := &Reader{opts: opts, turn: from}
	r.session.phase, r.target = from.phase, from.mark.Newest
	r.queue.restore(from.queued)
	r.window.Raise(from.mark.Floor)
	if from.mark.Count > 0 {
		r.unmatched, r.matcher = &from, &matcher{mark: from.mark}
	}
	if from.phase == phaseTerminated {
		r.end = turnEnded
	}
	return r
}

// Sent makes r follow the turn of inputs that were accepted. It takes the place of
// Begin, for a log that was open before the time of sending. live says that it had
// then given out all that was committed.
func (r *Reader) Sent(accepted []backfill.Event, at time.Time, live bool) {
	anchor := &accepted[Anchor(len(accepted), func(i int) backfill.Kind { return accepted[i].Kind })]
	r.accepted, r.began = accepted, at
	r.turn.flags, r.turn.first, r.turn.start = inTurn|awaiting, anchor.Identity(), at.UnixMicro()
	if anchor.Answers != 0 {
		r.turn.first = answerKey(anchor)
		r.turn.flags |= answering
	} else if anchor.ID == "" {
		r.turn.flags |= anonymous
	}
	if anchor.Kind == backfill.Interrupt {
		r.turn.flags |= interrupting
	}
	r.seeker = &seeker{key: r.turn.first, unbroken: live}
}

// Anchor picks the input whose turn is followed: the last one that makes the agent work.
func Anchor(n int, kindOf func(int) backfill.Kind) int {
	for i := n - 1; i >= 0; i-- {
		if k := kindOf(i); k != backfill.Interrupt && k != backfill.System {
			return i
		}
	}
	return n - 1
}

// A Start is the log that a Reader needs.
type Start struct {
	backfill.Start
	// First, if not 0, is the turn's origin, or with Since its input. A log that
	// has it will do, if it also has the lead-in.
	First  backfill.Key
	LeadIn bool
	// InTurn says that the Reader follows one turn.
	InTurn bool
	// Whole asks for the list's own order from the session's start, which no shared log has.
	Whole bool
}

// Begin readies r for a new log, and says where that must start.
func (r *Reader) Begin(now time.Time) Start {
	at, search := r.Position(), search{}
	if r.seeker != nil {
		search = r.seeker.search
	}
	matching := r.matcher != nil
	r.reading = reading{began: now, target: at.mark.Newest}
	r.session = session{phase: at.phase, work: work{delegating: !at.phase.resting()}}
	r.turn.start, r.turn.open = at.start, at.open
	for i := range r.queue.inputs {
		r.queue.inputs[i].placed, r.queue.inputs[i].echoed = false, false
	}
	if matching {
		r.matcher = &matcher{mark: at.mark}
	}
	start := Start{First: at.first, LeadIn: at.flags.has(leadIn), InTurn: at.flags.has(inTurn), Whole: search.whole}
	switch start.Floor = at.mark.Floor; {
	case at.opening():
		r.opening = &opening{}
	case at.flags.has(awaiting):
		if r.seeker, start.Floor = (&seeker{key: at.first, search: search}), 0; !search.whole {
			start.Since = time.UnixMicro(max(at.start, 1))
		}
	case at.start != 0 && at.start >= at.mark.Floor:
		r.gate = &backfill.Origin{Key: at.first, Stamp: at.start, LeadIn: start.LeadIn}
		r.session.work = work{delegating: !start.LeadIn, leading: start.LeadIn}
	case at.open > 0:
		start.Floor = at.start
	}
	return start
}

// Position returns the place after the last event that was yielded.
func (r *Reader) Position() Position {
	p := r.turn
	if p.phase = r.session.phase; r.ahead > r.reached && p.phase.resting() && r.end == notEnded {
		p.phase = phaseTaken // a turn may have begun in the gap
	}
	if r.unmatched != nil {
		if p = *r.unmatched; r.matcher != nil {
			return p
		}
	}
	p.mark, p.queued = r.window.Mark(), r.queue.slots
	p.mark.Newest = max(p.mark.Newest, r.target, r.ahead)
	if r.reached < r.target || r.unmatched != nil {
		return p // the open work is still being learnt again
	}
	w := &r.session.work
	if p.open = uint8(min(len(w.jobs), 255)); p.open > 0 && p.start < p.mark.Floor {
		p.start = min(w.since, p.mark.Floor-1)
	}
	return p
}

// Step takes the log's next events and the state after them, and yields those that
// are the loop's. If yield returns false it stops, and the Reader needs a new log.
func (r *Reader) Step(events []backfill.Event, state backfill.State, now time.Time, yield func(*backfill.Event) bool) {
	r.yield = yield
	r.emitAccepted()
	events = r.admitAhead(events)
	if r.seeker != nil {
		events = r.seek(events, state, now)
	}
	if r.opening != nil {
		events = r.open(events, now.Add(state.Skew).UnixMicro())
	}
	if r.gate != nil {
		events = r.pass(events)
	}
	if r.matcher != nil {
		events = r.match(events, state)
	}
	r.deliverAll(events)
	r.reopen, r.yield = r.reopen || r.yield == nil, nil
}

// YieldAccepted is a [Reader.Step] that yields only the turn's own inputs.
func (r *Reader) YieldAccepted(yield func(*backfill.Event) bool) {
	r.yield = yield
	r.emitAccepted()
	r.reopen, r.yield = r.reopen || r.yield == nil, nil
}

func (r *Reader) emitAccepted() {
	for len(r.accepted) > 0 && r.going() {
		e := &r.accepted[0]
		r.accepted = r.accepted[1:]
		r.queue.entry(e).yielded = true
		r.queue.save()
		r.emit(e)
	}
}

// KeepWaiting starts afresh the time for which a silent session is waited for.
func (r *Reader) KeepWaiting(now time.Time) { r.waitedTill = now }

// Yielded reports whether a stamped event of the window has been yielded, by this loop or before its cursor.
func (r *Reader) Yielded(key backfill.Key) bool { return r.window.Has(key) }

// Edge says, during a yield, whether the event starts or ends a turn.
func (r *Reader) Edge() Edge { return r.edge }

// OfSubagent says, during a yield, whether the event is the status of a thread that is known to be a subagent's.
func (r *Reader) OfSubagent(e *backfill.Event) bool {
	if e.Kind != backfill.ThreadRunning && e.Kind != backfill.ThreadStopped {
		return false
	}
	return r.session.work.jobs[subject(e, "session_thread_id")].created
}

// Repeating says, during a yield, whether the event is of a cursor's window that could not be matched.
func (r *Reader) Repeating() bool { return r.unmatched != nil && r.matcher == nil }

// Ended reports whether r has yielded its last event.
func (r *Reader) Ended() bool { return r.end != notEnded }

func (r *Reader) going() bool { return r.yield != nil && r.end == notEnded && !r.reopen }

func (r *Reader) emit(e *backfill.Event) {
	if r.yield != nil && !r.yield(e) {
		r.yield = nil
	}
	r.edge = 0
}
