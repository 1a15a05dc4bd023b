package backfill

import (
	"slices"
	"time"
)

// A Merge makes one log of a list and a series of streams. It is told of opens,
// drops, carried events, pages and the time, and says what is ready and when to list.
//
// Its invariants:
//
//   - Each stamped event is given out once as [Carried], [Listed] or [Earlier]. An
//     input may also come with no stamp, and more than once so.
//   - An idle or a termination is given out only after all that was committed before it.
//   - Every commit stamped below the floor has been given out.
//
// A Merge is not safe for concurrent use.
type Merge struct {
	start  Start
	log    log
	link   link
	pass   *pass    // nil between passes
	last   lastPass // what the passes so far have left
	origin *Origin  // with Start.Now: the first stamped event that was carried
	asked  Schedule
	look   time.Time
	owed   owed
	ending *ending       // nil unless the session is known to have terminated
	skew   time.Duration // the server's clock, less the local one
}

// A link is what is known of the present stream. The zero value is no stream.
type link struct {
	opened     time.Time
	floor      int64 // when it opened
	proven     bool  // the list has shown all that it missed
	sighted    int64 // the stamp of an event that it and the list both have, or 0
	first      bool  // the log begins with it, and it has carried no stamped event
	hold       hold
	overtaking Overtaking // when the stream is another Merge's log
	waiting    time.Time  // when it began to have something for the list to show

	behind    Key  // the newest event that the list gave, until the stream catches up
	repeating bool // the last event that it carried was a repeat, and the log has later ones
	missed    bool // the list has an event that it should have carried
	anonymous bool // the list gave an input with no id, whose echo may yet come
}

// owed is the last event that a stream carried, until the list shows it. While it
// is set, the list is known to lag at least since then.
type owed struct {
	key Key
	at  time.Time
}

// NewMerge returns a Merge that has no stream yet.
func NewMerge(start Start) *Merge {
	return &Merge{start: start}
}

// Clock sets the server's time, as a response's Date gives it. The zero time is ignored.
func (m *Merge) Clock(server, now time.Time) {
	if !server.IsZero() {
		m.skew = server.Sub(now)
	}
}

// present converts a local time to a stamp.
func (m *Merge) present(now time.Time) int64 { return now.Add(m.skew).UnixMicro() }

// Open reports that a stream has opened. It carries every commit from now on.
func (m *Merge) Open(now time.Time) {
	first := m.start.Now && m.start.Since.IsZero()
	if first {
		m.start.Since = now
	}
	m.anchorAtFloor(now)
	m.link = link{opened: now, floor: m.log.floor(), proven: first, first: first}
}

// Drop reports that the stream has ended. What it carried unproven is left to the list.
func (m *Merge) Drop() {
	for _, e := range m.link.hold.events {
		if e.Stamp == 0 && e.Kind.Input() { // a time filter may hide it
			e.Via = Queued
			m.log.addUnstamped(&e)
		}
	}
	if p := m.pass; p != nil {
		if p.sighted = 0; m.link.hold.blocked > 0 {
			p.withhold() // it has gone past an event that only the next pass can give
		}
	}
	m.link = link{}
	m.log.ready = append(m.log.ready, Event{Kind: Break})
}

// Full reports whether the stream should not be read until a pass has made room.
func (m *Merge) Full() bool { return m.link.hold.full() }

// Carry takes the stream's next event.
func (m *Merge) Carry(e *Event, now time.Time) {
	l := &m.link
	if l.missed = false; !l.overtaking.Admit(e, l.proven) {
		return
	}
	if e.Stamp != 0 && e.Via <= Listed && m.repeats(e) {
		m.carryRepeat(e, now)
		return
	}
	if e.Stamp != 0 && e.Via == Carried && e.Kind != Prompt && e.Kind != Terminated {
		m.owed = owed{e.Key, now} // a filter may hide a prompt, and an archive is never listed
	}
	switch {
	case e.Kind.Preview() && (l.repeating || m.log.window.Has(e.Key)): // the list has given the final event
	case l.proven, e.Kind == Deleted:
		m.release(e, now)
	case e.Via == Queued, e.Via == Earlier && (e.Stamp == 0 || m.log.has(e)):
	default:
		m.holdBack(e, now)
	}
}

// repeats reports whether a stamped event that the stream carried has been given out.
// Below the floor that cannot be looked up, and goes by whether the stream is behind.
func (m *Merge) repeats(e *Event) bool {
	if e.Stamp < m.log.floor() {
		return !m.link.proven || m.link.behind != 0 || e.Via == Listed
	}
	return m.log.window.Has(e.Key)
}

func (m *Merge) carryRepeat(e *Event, now time.Time) {
	l := &m.link
	if e.Kind.Input() {
		l.hold.dropEcho(e)
	}
	if l.behind == e.Key {
		l.behind = 0
	}
	l.repeating, l.first = l.behind != 0 || e.Stamp < m.log.previous, false
	if !l.proven && e.Stamp >= l.floor {
		if l.sighted = max(l.sighted, e.Stamp); m.pass == nil && !m.last.unsettled {
			m.prove(now)
		}
	}
}

func (m *Merge) holdBack(e *Event, now time.Time) {
	l := &m.link
	if e.Stamp != 0 && !l.hold.waits(&m.log) {
		l.waiting = now
	}
	if provable(e) {
		l.repeating = false
	}
	if e.Kind == Terminated {
		m.terminate(now).event = *e
	}
	l.hold.add(e, e.Stamp > m.present(now)+Near || e.Kind.Input() && e.Via == Listed)
	m.flow()
}

// flow lets what is held go on ahead, once the gap has had its time to be listed.
func (m *Merge) flow() {
	if m.overdue() {
		m.link.hold.flow(&m.log)
	}
}

// overdue reports whether the gap has had its time to be listed.
func (m *Merge) overdue() bool {
	return !m.link.opened.IsZero() && !m.last.whole.Before(m.link.opened.Add(Lag))
}

// prove closes the gap before the stream.
func (m *Merge) prove(now time.Time) {
	l := &m.link
	l.proven = true
	m.releaseAll(l.hold.take(len(l.hold.events)), now)
}

// releaseAll gives out held events, but for the previews of those that are finished.
func (m *Merge) releaseAll(events []Event, now time.Time) {
	finished := map[Key]bool{}
	if slices.ContainsFunc(events, func(e Event) bool { return e.Kind == PreviewStart }) {
		for i := range events {
			finished[events[i].Key] = events[i].Stamp != 0
		}
	}
	for i := range events {
		if e := &events[i]; !m.log.window.Has(e.Key) && (!e.Kind.Preview() || !finished[e.Key]) {
			m.release(e, now)
		}
	}
}

// release gives out a carried event whose turn has come.
func (m *Merge) release(e *Event, now time.Time) {
	l := &m.link
	switch {
	case e.Kind.Preview() && (l.repeating || e.Raw == nil), e.Kind == Break && e.Via == Earlier:
	case e.Kind.Input() && e.Stamp == 0 && e.ID == "" && l.anonymous:
	case e.Stamp == 0:
		m.log.addUnstamped(e)
	case e.Via == Ahead:
		m.log.ready = append(m.log.ready, *e)
	case e.Via == Earlier:
		// The stream is another Merge's log, and its origin is not this one's.
		if listed := *e; !m.log.has(e) {
			listed.Via = Listed
			m.log.add(&listed, m.limit(now))
		}
	default:
		l.behind, l.repeating, l.anonymous = 0, false, false
		m.findOrigin(e, now)
		m.log.add(e, m.limit(now))
	}
}

// limit returns the stamp that the floor must stay the overlap below. Until the stream
// is proven, it must not pass what the pass may have missed, or has shown and is still held.
func (m *Merge) limit(now time.Time) int64 {
	switch p := m.pass; {
	case m.link.proven || p == nil:
		return m.present(now)
	case p.unsettled:
		return min(p.old, m.link.hold.oldestBlocked())
	}
	return min(m.present(now), m.link.hold.oldestBlocked())
}

// findOrigin fixes the start of a log that began with Start.Now.
func (m *Merge) findOrigin(e *Event, now time.Time) {
	switch {
	case m.link.first:
		if m.log.previous != 0 {
			m.log.ready = append(m.log.ready, Event{Kind: Break, Via: Earlier})
		}
		m.origin = &Origin{Key: e.Key, Stamp: e.Stamp, LeadIn: e.Kind == Running}
		if e.Stamp > m.present(now)+Near {
			m.origin.Stamp = m.present(now)
		}
		m.link.first = false
		return // the floor trails by one event
	case m.origin == nil:
		return
	case m.log.previous == m.origin.Stamp:
		m.origin.Refine(e)
	}
	if !m.log.anchored && !e.Kind.Input() {
		m.log.anchor(min(e.Stamp, m.origin.Stamp, m.present(now)) - Overlap)
	}
}

// Ask has passes made until an instant is covered.
func (m *Merge) Ask(s Schedule) { m.asked = m.asked.Join(s) }

// Look has one pass made, at a time or later.
func (m *Merge) Look(at time.Time) { m.look = at }

// Due returns when the next pass should begin, or the zero time if none is needed.
func (m *Merge) Due(scarce bool) (at time.Time) {
	l := &m.link
	if m.pass != nil || m.log.over || m.start.Now && m.start.Since.IsZero() {
		return at
	}
	want := func(s Schedule) { at = Sooner(at, s.Next(m.last.began, scarce)) }
	gap := !l.opened.IsZero() && !l.proven
	switch {
	case m.last.withheld != nil, gap && m.last.began.Before(l.opened):
		return Later(m.last.began, l.opened)
	case gap && (!m.overdue() || m.last.unsettled || l.hold.waits(&m.log) || l.sighted != 0):
		want(Schedule{Later(l.opened, l.waiting), l.opened})
	case m.owes():
		want(Schedule{Since: m.owed.at})
	}
	if m.last.covered.Before(m.asked.Cover) {
		want(m.asked)
	}
	if m.last.began.Before(m.look) {
		at = Sooner(at, m.look)
	}
	if m.ending != nil {
		want(Schedule{m.ending.heard, m.ending.at})
	}
	return at
}

// owes reports whether an event that a stream carried has yet to be given out.
func (m *Merge) owes() bool {
	return m.owed.key != 0 && !m.link.proven && !m.log.window.Has(m.owed.key) && m.last.covered.Before(m.owed.at)
}

// Ready returns the events that have become ready since the last call. They are
// valid until the Merge is next told of anything. Before that the caller may clear them, to free their memory.
func (m *Merge) Ready() []Event { return m.log.take() }

// State describes the log as of the last event that is ready.
func (m *Merge) State() State {
	l := &m.link
	listing := m.pass != nil && m.pass.pages > 0 || m.last.withheld != nil
	holding := l.hold.waits(&m.log) || len(l.hold.events) > l.hold.flowed || l.overtaking.left != 0
	unread := !m.start.Now && m.last.began.IsZero()
	s := State{From: m.from(), Skew: m.skew, Over: m.log.over, Opened: l.opened, Listed: m.last.whole, Covered: m.last.covered}
	s.Lagging = m.owed.key != 0
	s.Partial = !m.log.over && (listing || unread)
	s.Behind = !m.log.over && (s.Partial || holding || m.owes() || m.ending != nil)
	s.Live = l.proven && l.behind == 0 && !s.Behind
	return s
}

func (m *Merge) from() int64 {
	switch {
	case m.origin != nil:
		return m.origin.Stamp + Overlap // an earlier commit can have a later stamp
	case m.start.Now && m.link.first, !m.Anchored():
		return NoStamp
	}
	return max(m.log.from, m.start.Floor)
}

// Floor returns the stamp below which every event has been given out.
func (m *Merge) Floor() int64 { return m.log.floor() }

// Missed reports whether the list has given an event that the stream should have
// carried, and the stream has carried nothing since.
func (m *Merge) Missed() bool { return m.link.missed }

// Resting reports whether the newest status is an idle that may have closed a turn.
func (m *Merge) Resting() bool { return m.log.resting }

// Over reports whether the log has come to the session's termination or deletion.
func (m *Merge) Over() bool { return m.log.over }
