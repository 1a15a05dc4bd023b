package stream

import (
	"slices"
	"time"
)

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
	if l.progress.is(interrupting) || last && l.opts.after != "" {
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
		at, last := l.findInput(events), newestOf(page.events)
		newerThanPagesBefore := at >= 0 && events[at].stamp == last && newest != 0 && last > newest
		if newerThanPagesBefore && l.progress.is(awaiting) && !lagOver {
			// In insertion order, the input may have been stamped between two pages, with its lead-in on neither.
			l.ask.start(firstRelist)
			return nil, nil
		}
		newest = max(newest, last)
		if l.tail == phaseEmpty {
			l.tail = tailPhase(page.events)
		}
		if at >= 0 && !queued {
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
