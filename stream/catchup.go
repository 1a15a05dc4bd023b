package stream

import "time"

// A listing is what one pass over the list showed.
type listing struct {
	began     time.Time // when its last page was asked for
	recovered int
	lags      bool // it lacks events that have been delivered
}

// catchUp delivers what the list has from the window's floor on. If it begins
// after the deadline, a cursor that does not match is not waited for any longer.
func (l *loop) catchUp(deadline time.Time) (got listing, err error) {
	started, before, delivered := time.Now(), l.recovered, l.seen.Mark().Newest
	defer func() {
		l.slack, l.behind = 0, true
		if got.recovered = l.recovered - before; got.recovered > 0 {
			l.heardNow()
			l.reportRecovered(got.recovered)
		}
	}()
	var (
		trim    trimmer
		overlap []Event
		newest  int64
	)
	for page, err := range l.session.listFrom(l.ctx, l.seen.Mark().Floor) {
		if err != nil {
			return got, err
		}
		l.contact, got.began, l.slack = true, page.began, time.Since(started).Microseconds()
		newest = max(newest, newestOf(page.events))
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
	got.lags = newest < delivered
	if l.resume != nil {
		err = l.rejoinAtEnd(overlap, !got.began.Before(deadline))
	}
	if err == nil && l.endedAt != 0 {
		err = errEnd
	}
	return got, err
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

func (l *loop) reportRecovered(n int) {
	if l.dropped || l.checkingSilence {
		l.client.notify(l.ctx, Notice{Kind: Recovered, SessionID: l.session.id, Events: n})
	}
}
