package stream

import (
	"errors"
	"time"
)

// A listing is what reading the list showed.
type listing struct {
	began     time.Time // when its last page was asked for
	recovered int
	lags      bool // it lacks events that have been delivered
	// torn means that the log may have grown between two pages, so that an event
	// stamped early fell onto one that had already been read.
	torn bool
}

// catchUp delivers what the list has from the window's floor on. If it begins
// after the deadline, a cursor that does not match is not waited for any longer.
func (l *loop) catchUp(deadline time.Time) (got listing, err error) {
	const maxPasses = 4 // unless the loop is at its end, when the log holds still
	before, waiting := l.recovered, l.heldAndNew()
	for pass := 1; err == nil && (pass == 1 || got.torn && (pass <= maxPasses || l.endedAt != 0)); pass++ {
		if got, err = l.listOnce(deadline); errors.Is(err, errPastEnd) {
			err = nil
		}
	}
	l.slack, l.behind = 0, true
	if got.recovered = l.recovered - before; got.recovered > 0 {
		l.heardNow()
		l.reportRecovered(got.recovered - (waiting - l.heldAndNew())) // the stream had those too
	}
	if err == nil && l.endedAt != 0 {
		err = errEnd
	}
	return got, err
}

func (l *loop) listOnce(deadline time.Time) (got listing, err error) {
	started, from := time.Now(), l.seen.Mark()
	var (
		trim    trimmer
		overlap []Event
		newest  int64
	)
	for page, err := range l.session.listFrom(l.ctx, from.Floor) {
		if err != nil {
			return got, err
		}
		took := time.Since(started)
		l.contact, got.began, l.slack = true, page.began, took.Microseconds()
		// A quick read of a whole history is not worth repeating for so small a chance.
		if last := newestOf(page.events); last > newest {
			got.torn = got.torn || newest != 0 && last > from.Newest && (l.endedAt == 0 || from.Newest < l.endedAt) && (from.Floor > 0 || took > time.Second)
			newest = last
		}
		if page.unsorted {
			l.expectInputs(page.events)
		}
		events := l.trim(&trim, page.events)
		if l.resume != nil {
			if overlap = l.appendOverlap(overlap, events); !l.passesCursor(events) {
				continue
			}
			if err := l.rejoin(overlap, replayIfUnmatched); err != nil {
				return got, err
			}
			events, overlap = overlap, nil
		}
		if err := l.deliverAll(events); err != nil {
			return got, err
		}
		if l.hub != nil {
			l.hub.announce(feedBusy)
		}
	}
	got.lags = newest < from.Newest
	if l.resume != nil {
		err = l.rejoinAtEnd(overlap, !got.began.Before(deadline))
	}
	got.torn = got.torn && l.seen.Mark().Newest > from.Newest
	return got, err
}

// expectInputs holds the window still until these inputs are delivered. A server
// that filters on insertion time hides an input that was queued before the floor.
func (l *loop) expectInputs(events []Event) {
	for i := range events {
		if e := &events[i]; e.kind == kindPrompt && e.ID != "" && !l.known(e) {
			l.queue.note(e)
		}
	}
}

func (l *loop) deliverAll(events []Event) error {
	for i := range events {
		if err := l.deliver(&events[i]); err != nil {
			return err
		}
	}
	return nil
}

func newestOf(events []Event) (newest int64) {
	for i := range events {
		newest = max(newest, events[i].stamp)
	}
	return newest
}

func (l *loop) heldAndNew() (n int) {
	for i := range l.held {
		if e := &l.held[i]; e.stamp != 0 && !e.kind.input() && !l.known(e) {
			n++
		}
	}
	return n
}

func (l *loop) reportRecovered(n int) {
	if n > 0 && (l.dropped || l.checkingSilence) {
		l.client.notify(l.ctx, Notice{Kind: Recovered, SessionID: l.session.id, Events: n})
	}
}

// readLog is catchUp for a loop that may have yet to find where its turn begins.
func (l *loop) readLog(deadline time.Time) (listing, error) {
	if l.progress.is(awaiting) {
		began := time.Now()
		if err := l.seek(!began.Before(deadline)); err != nil || l.progress.is(awaiting) {
			return listing{began: began}, err
		}
	}
	return l.catchUp(deadline)
}
