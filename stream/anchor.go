package stream

import (
	"slices"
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

// A probe schedules reads with backoff, until one begins after the list's lag.
type probe struct {
	at, until time.Time
	pause     time.Duration
}

func (p *probe) start(after time.Duration) {
	now := time.Now()
	if at := now.Add(after); p.at.IsZero() || at.Before(p.at) {
		p.at, p.pause = at, firstRelist
	}
	p.until = now.Add(listLag)
}

// next is called before each read. It reports whether that read is the last.
func (p *probe) next() (last bool) {
	now := time.Now()
	if !now.Before(p.until) {
		*p = probe{}
		return true
	}
	p.at = now.Add(min(p.pause, p.until.Sub(now)))
	p.pause *= 4
	return false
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

// askAfterInput reads the list if a doubt about the input is due.
func (l *loop) askAfterInput() error {
	if l.ask.at.IsZero() || time.Now().Before(l.ask.at) {
		return nil
	}
	if l.progress.is(awaiting) && l.sharing() {
		if err := l.drain(); err != nil { // the hub's buffer may have the answer
			return err
		}
	}
	if !l.progress.is(awaiting) && (!l.progress.is(interrupting) || l.progress.phase != phaseTaken) {
		l.ask = probe{}
		return nil
	}
	last := l.ask.next()
	if l.progress.is(awaiting) {
		if err := l.seek(last); err != nil {
			return err
		}
		if !l.progress.is(awaiting) {
			l.openGap(listLag)
			l.gap.reconnected = l.dropped
			return nil
		}
	}
	if l.progress.is(interrupting) || last && (l.tail.halted() || l.opts.after != "") {
		return l.checkStatus(last)
	}
	return nil
}

// seek begins the turn if the list shows its input processed.
func (l *loop) seek(lagOver bool) error {
	events, err := l.lookBack(lagOver)
	if err != nil {
		return err
	}
	// An input with no id can only be taken for the newest of its kind, once the turn is over.
	at := l.findInput(events)
	if at < 0 || l.progress.is(anonymous) && (l.continuous || !lagOver || !l.tail.resting()) {
		return nil
	}
	from, started, _ := leadIn(events, at)
	l.begin(events[from:at+1], started)
	l.progress.phase = phaseTaken
	return nil
}

func (l *loop) findInput(events []Event) int {
	for i := len(events) - 1; i >= 0; i-- {
		if events[i].stamp != 0 && l.isInput(&events[i]) {
			return i
		}
	}
	return -1
}

// lookBack pages back from the newest event to the awaited input and its lead-in,
// and returns the oldest of what it read. It sets l.tail on the way.
func (l *loop) lookBack(lagOver bool) (events []Event, err error) {
	l.tail = phaseEmpty
	reach, newest, queued := l.reach, int64(0), !l.progress.is(awaiting)
	for page, err := range l.session.listBack(l.ctx) {
		if err != nil {
			return nil, err
		}
		l.contact = true
		if l.findInput(events) < 0 {
			events = events[:min(len(events), pageLimit)]
		}
		events = slices.Concat(page.events, events)
		sortByStamp(events)
		if last := newestOf(page.events); newest != 0 && last > newest && l.progress.is(awaiting) {
			if at := l.findInput(events); at >= 0 && events[at].stamp == last {
				// In insertion order, the input was stamped between two pages, and its lead-in is on neither.
				l.ask.start(firstRelist)
				return nil, nil
			}
		}
		newest = max(newest, newestOf(page.events))
		if l.tail == phaseEmpty {
			l.tail = tailPhase(page.events)
		}
		if at := l.findInput(events); at >= 0 && !queued {
			if _, _, bounded := leadIn(events, at); bounded {
				return events, nil
			}
			continue
		}
		queued = queued || slices.ContainsFunc(page.events, func(e Event) bool { return e.stamp == 0 && l.isInput(&e) })
		if l.reach == 0 && newest != 0 && (!lagOver || l.progress.is(anonymous)) {
			// It may not be listed yet. The sender's clock saves reading the whole log to learn that.
			reach = overlapBefore(newest - max(time.Now().UnixMicro()-l.progress.start, 0))
		}
		oldest := slices.IndexFunc(page.events, func(e Event) bool { return !e.kind.input() })
		if l.tail != phaseEmpty && (queued || oldest >= 0 && page.events[oldest].stamp < reach) {
			break
		}
	}
	if l.tailStamp = newest; queued || lagOver {
		l.reach = max(l.reach, overlapBefore(newest))
	}
	return events, nil
}

// tailPhase returns where the newest of events leave a session.
func tailPhase(events []Event) phase {
	for i := len(events) - 1; i >= 0; i-- {
		if e := &events[i]; e.kind.status() {
			return new(progress).phaseAfter(e)
		} else if e.kind == kindWork && e.Type != "session.usage" {
			return phaseRunning
		}
	}
	return phaseEmpty
}

// endInterrupt ends the turn of an interrupt that found the session idle.
func (l *loop) endInterrupt() error {
	if !l.opts.follow {
		return errEnd
	}
	wasAwaiting := l.progress.is(awaiting)
	if wasAwaiting {
		l.begin([]Event{{stamp: max(l.tailStamp, 1)}}, false)
	}
	l.progress.flags &^= inTurn | interrupting
	l.progress.phase = l.tail
	if wasAwaiting && l.feed != nil {
		l.openGap(listLag)
	}
	return nil
}
