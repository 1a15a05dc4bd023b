package stream

import (
	"time"
)

// interruptGrace is how long an interrupt gets to show an effect before the loop
// asks whether the session was idle anyway.
const interruptGrace = time.Second

// seeking is the state of a loop that looks for the place where its turn begins.
// Until it is found, live events are held and none is yielded.
type seeking struct {
	ask        probe // of the list, when the stream leaves a doubt
	continuous bool  // the feed has been open since before the send
	reach      int64 // if not 0, the input's stamp is no older than this
	tail       phase // what the end of the list last showed
	tailStamp  int64

	sawRunning, sawEcho bool // since the last doubt
}

// await takes a live event while the turn has not begun.
func (l *loop) await(e *Event) error {
	if l.hub != nil {
		return l.anchorHub(e)
	}
	switch {
	case e.origin == fromBefore:
		return nil
	case e.kind == kindTerminated && (!l.ask.at.IsZero() || l.heard != 0 && !l.client.streamsStamped.Load()):
		return l.finish(e)
	case e.kind == kindTerminated, e.kind == kindDeleted:
		l.progress.flags &^= awaiting
		l.progress.start = 0
		return l.deliver(e)
	}
	l.holdRecent(e)
	if l.continuous && l.reach == 0 && e.stamp != 0 {
		l.reach = overlapBefore(e.stamp)
	}

	at := len(l.held) - 1
	if l.progress.is(interrupting) && l.continuous && e.stamp != 0 && e.origin == fromStream {
		// An interrupt's turn is whichever one is running.
		return l.beginInHeld(at, at, false)
	}
	if !l.isInput(e) || e.stamp == 0 || l.progress.is(anonymous) {
		l.doubt(e)
		return nil
	}
	from, started, bounded := leadIn(l.held, at)
	if !bounded && !l.continuous || e.origin == fromList {
		// The turn may have begun in the gap, or a hub learnt the stamp out of order.
		l.ask.start(0)
		return nil
	}
	return l.beginInHeld(from, at, started)
}

// holdRecent holds e, and forgets the oldest events rather than stop reading. The list has them.
func (l *loop) holdRecent(e *Event) {
	l.hold(e)
	for l.heldCost > holdLimit && len(l.held) > 1 {
		l.heldCost -= l.held[0].cost()
		l.held[0] = Event{}
		l.held, l.continuous = l.held[1:], false
	}
}

func (l *loop) isInput(e *Event) bool { return e.kind.input() && e.identity() == l.progress.first }

// doubt asks the list when the stream suggests that the input was processed
// unseen. Some servers never stream an input's stamp.
func (l *loop) doubt(e *Event) {
	switch {
	case e.origin != fromStream && !e.kind.status() && !l.sawRunning:
	case l.isInput(e):
		l.sawEcho = true
	case e.kind == kindRunning:
		l.sawRunning = true
	case e.kind == kindIdle:
		l.ask.start(time.Second) // time for the next turn to show itself
	case e.kind != kindWork && e.kind != kindPreviewStart:
	case l.sawRunning:
		l.sawRunning = false
		l.ask.start(0)
	case l.sawEcho && !l.client.streamsStamped.Load():
		l.ask.start(laterRelist)
	}
}

// leadIn walks back from the input at events[at] to the first event of its turn:
// the session starts to run before the input is stamped. started is false if the
// input joined a turn, and bounded is false if events do not go back far enough to tell.
func leadIn(events []Event, at int) (from int, started, bounded bool) {
	if from = at; events[at].kind == kindInterrupt {
		return at, false, true
	}
	worked := false
	for i := at - 1; i >= 0; i-- {
		e := &events[i]
		near := events[at].stamp-e.stamp < closeInTime
		switch {
		case e.stamp == 0, e.kind == kindThreadRunning, e.kind == kindOther:
		case e.kind == kindRunning && (near || !worked):
			return i, true, true
		case e.kind == kindWork && near && e.origin != fromStream: // perhaps stamped early
			worked = true
		case e.kind.input() && near && !worked: // perhaps of the same request
			from = i
		default:
			return from, false, true
		}
	}
	return from, false, worked
}

// begin fixes the start of the turn at the oldest of its first events.
func (l *loop) begin(first []Event, started bool) {
	p := &l.progress
	p.start = 0
	for i := range first {
		if e := &first[i]; e.stamp != 0 && (p.start == 0 || e.stamp < p.start) {
			p.start, p.first = e.stamp, e.key
		}
	}
	p.flags &^= awaiting | anonymous
	if started {
		p.flags |= fromIdle
	}
	l.seen.Raise(overlapBefore(p.start))
	if !p.is(interrupting) {
		l.ask = probe{}
	}
}

func (l *loop) beginInHeld(from, at int, started bool) error {
	held := l.takeHeld()
	l.begin(held[from:at+1], started)
	l.progress.phase = phaseTaken
	for i := range held[:from] {
		if e := &held[i]; e.queued() {
			l.queue.note(e)
		} else if e.kind.input() {
			l.settle(e)
		}
	}
	return l.receive(held[from:])
}
