package backfill

import "time"

// A pass is one reading of the list, from the floor to its end.
//
// The log can grow between two pages, and an event that is stamped early then falls
// on a page that has been read. So a listed event shows that the pass has all the
// commits before it only if it is settled: it was listed before the pass left its
// first page. That holds on the first page, and for an event that an earlier pass
// showed or that is over [LongLag] old.
type pass struct {
	began    time.Time
	floor    int64
	old      int64 // stamps below this are settled
	history  bool  // it is the first reading of the whole log
	sighted  int64 // the link's, when the pass began
	pages    int   // that had events
	newest   int64
	repair   repair
	origin   *Origin
	unplaced []Event // inputs with no stamp, since the last stamped event

	unsettled bool         // it brought an event that is not settled
	withheld  map[Key]bool // the ends that it showed, from the first one that it could not give out
	recovered int
}

// withhold leaves the rest of the pass to the next one, which follows at once.
func (p *pass) withhold() {
	if p.withheld == nil {
		p.withheld = map[Key]bool{}
	}
}

// lastPass is what is kept of the passes that have ended.
type lastPass struct {
	began     time.Time
	whole     time.Time // when the last one that withheld nothing began
	covered   time.Time
	unsettled bool
	withheld  map[Key]bool
}

// Anchored reports whether the floor is known. If not, call [Merge.Anchor] before a pass.
func (m *Merge) Anchored() bool { return m.log.anchored || m.start.Since.IsZero() && !m.start.Now }

// Anchor finds the floor for [Start.Since], given the newest stamp that the list
// shows. It goes by the time that has passed, so the two clocks need not agree.
func (m *Merge) Anchor(newest int64, now time.Time) {
	if !m.Anchored() {
		m.log.anchor(min(newest, m.present(now)) - max(now.Sub(m.start.Since), 0).Microseconds() - Overlap)
	}
}

// anchorAtFloor sets the floor for [Start.Floor]. One in the future would hide events.
func (m *Merge) anchorAtFloor(now time.Time) {
	if m.Anchored() && !m.log.anchored {
		m.log.anchor(min(m.start.Floor, m.present(now)-Overlap))
	}
}

// Begin starts a pass, and returns the stamp to list from.
func (m *Merge) Begin(now time.Time) (floor int64) {
	m.anchorAtFloor(now)
	floor = m.log.floor()
	m.pass = &pass{
		floor:   floor,
		history: floor == 0 && m.last.began.IsZero() && m.start.Since.IsZero(),
		sighted: m.link.sighted,
	}
	return floor
}

// Page takes the next page of the pass, which was asked for at a time. It does not
// change events. Give the Merge all that the stream has carried first.
func (m *Merge) Page(events []Event, asked, now time.Time) {
	p := m.pass
	if p.pages == 0 {
		p.began, p.old = asked, m.present(asked.Add(-LongLag))
	}
	if len(events) > 0 {
		p.pages++
	}
	var repaired []Event
	for _, e := range events {
		e.Via = Listed
		e.settled = p.pages == 1 || e.Stamp < p.old || m.last.withheld[e.Key] || m.log.has(&e)
		if e.Key == m.owed.key && e.Stamp != 0 {
			m.owed = owed{}
		}
		p.newest = max(p.newest, e.Stamp)
		repaired = p.repair.add(repaired[:0], &e)
		m.place(repaired, now)
	}
}

// End ends the pass. It returns how many events the pass gave that no stream had carried.
func (m *Merge) End(now time.Time) (recovered int) {
	p, l := m.pass, &m.link
	p.history = false // the last idle has to be settled, even there
	m.place(p.repair.end(nil, nil), now)
	if p.origin != nil {
		m.listAll(p.origin.End(nil), now)
	}
	m.pass = nil
	m.last.began, m.last.unsettled, m.last.withheld = p.began, p.unsettled, p.withheld
	if p.withheld == nil {
		m.last.whole = p.began
		m.last.covered = Later(m.last.covered, p.began.Add(-m.lag(p.began)))
	}
	confirmed := p.sighted != 0 && p.newest >= p.sighted && p.withheld == nil
	if !l.proven && l.sighted != 0 && (!p.unsettled || confirmed) {
		m.prove(now)
	} else {
		m.flow()
	}
	if p.withheld == nil {
		m.placeInputs(p, Queued)
	}
	m.finish(now)
	return p.recovered
}

// lag returns how far a pass that began at a time is taken to lag.
func (m *Merge) lag(began time.Time) time.Duration {
	if m.owed.key != 0 && began.Sub(m.owed.at) >= Lag {
		return LongLag
	}
	return Lag
}

// place takes listed events in their repaired order.
func (m *Merge) place(events []Event, now time.Time) {
	if o := m.origin; m.pass.origin == nil && o != nil && o.Stamp >= m.pass.floor {
		m.pass.origin = &Origin{Key: o.Key, Stamp: o.Stamp, LeadIn: o.LeadIn}
	}
	if o := m.pass.origin; o != nil && !o.Passed() {
		var sorted []Event
		for i := range events {
			sorted = o.Add(sorted, &events[i])
		}
		events = sorted
	}
	m.listAll(events, now)
}

func (m *Merge) listAll(events []Event, now time.Time) {
	for i := range events {
		m.list(&events[i], now)
	}
}

// list gives out a listed event if it is new.
func (m *Merge) list(e *Event, now time.Time) {
	p, l := m.pass, &m.link
	if e.Stamp == 0 && e.Kind.Input() {
		p.unplaced = append(p.unplaced[max(0, len(p.unplaced)-maxUnplaced):], *e)
		return
	}
	if e.Stamp != 0 && m.log.has(e) {
		if e.Stamp < m.log.floor() {
			p.unplaced = nil
		}
		m.placeInputs(p, Queued)
		return
	}
	held := l.hold.has(e.Key)
	if p.unsettled = p.unsettled || !e.settled; held {
		l.sighted = max(l.sighted, e.Stamp)
	}
	// What blocks the hold may be on a page that has been read. One more pass will show.
	if l.hold.blocked > 0 && !held && p.unsettled && m.last.withheld == nil {
		p.withhold()
	}
	// Nobody stops at an old turn's idle while reading a whole history.
	if e.Kind.Ends() && (p.withheld != nil || !e.settled && !p.history) {
		p.withhold()
		p.withheld[e.Key] = true
	}
	if p.withheld != nil {
		p.unplaced = nil
		return
	}
	if e.Via != Earlier { // which the origin may have held back
		m.placeInputs(p, Listed)
	}
	switch {
	case held:
		m.releaseAll(l.hold.reach(e.Key, m.log.floor()), now)
	case e.Stamp == 0:
		m.log.addUnstamped(e)
	default:
		m.recover(e, now)
	}
}

// maxUnplaced bounds the inputs with no stamp that a pass holds in a row.
const maxUnplaced = 1024

// placeInputs gives out the inputs with no stamp. Those that are listed before a
// new event have a place, as on a server that lists in insertion order.
func (m *Merge) placeInputs(p *pass, via Via) {
	for i := range p.unplaced {
		e := &p.unplaced[i]
		if e.Via != Earlier || m.pass == nil {
			e.Via = via
		}
		m.log.addUnstamped(e)
	}
	p.unplaced = nil
}

// recover gives out an event that only the list has.
func (m *Merge) recover(e *Event, now time.Time) {
	p, l := m.pass, &m.link
	switch l.hold.dropPreviews(e.Key); {
	case e.Via == Earlier:
	case e.Kind.Input():
		if e.ID == "" {
			l.hold.dropEcho(e)
			l.anonymous = true
		}
	default:
		p.recovered++
		l.behind = e.Key
		afterOpen := !l.opened.IsZero() && e.Stamp > m.present(l.opened)+Near && e.Stamp < m.present(now)+Near
		l.missed = l.missed || e.Stamp > m.log.window.mark.Newest && (l.proven && !l.first || afterOpen)
	}
	limit := m.limit(now)
	if p.unsettled { // a proven stream may be dead
		limit = min(limit, p.old)
	}
	m.log.add(e, limit)
}
