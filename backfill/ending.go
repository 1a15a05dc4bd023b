package backfill

import "time"

// An ending is a termination that is known of and has not been given out. The list
// shows most terminations, and that ends the log. An archive is never listed, so
// there only time can say that the list has shown the rest.
type ending struct {
	event    Event
	heard    time.Time
	at       time.Time // no commit is later
	archived bool
	ownEnd   bool // it terminated before any archive, so the list will show that
}

func (m *Merge) terminate(now time.Time) *ending {
	if m.ending == nil {
		const typ = "session.status_terminated"
		made := Event{Type: typ, Raw: []byte(`{"type":"` + typ + `"}`), Kind: Terminated}
		m.ending = &ending{event: made, heard: now, at: now}
	}
	return m.ending
}

// Terminate reports that the API calls the session terminated. archivedAt is on
// the server's clock, and is the zero time if the session is not archived.
func (m *Merge) Terminate(archivedAt, now time.Time) {
	e := m.terminate(now)
	e.ownEnd = e.ownEnd || archivedAt.IsZero()
	e.archived = !e.ownEnd
	// The server's clock is trusted only to say that an archive is older than this log.
	if at := archivedAt.Add(time.Second - m.skew); e.archived && m.owed.key == 0 && !m.start.Now && at.Before(m.link.opened) {
		e.at = Sooner(e.at, at)
	}
	m.finish(now)
}

// Ending reports whether a termination is known of that the log has yet to reach.
func (m *Merge) Ending() bool { return m.ending != nil && !m.log.over }

// finish gives out the termination if the list has had its time.
func (m *Merge) finish(now time.Time) {
	if m.ending == nil || m.pass != nil {
		return
	}
	cover := m.ending.at
	// A thread is often archived as soon as it rests. If the list has yet to show it resting, the list lags.
	if !m.ending.archived || m.start.Thread && !m.log.resting {
		cover = cover.Add(LongLag - Lag)
	}
	if !m.last.covered.Before(cover) {
		m.prove(now)
		m.log.give(&m.ending.event)
	}
}
