package stream

import (
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
)

const (
	// holdLimit bounds the live events kept while a gap is open. Past it the loop stops reading.
	holdLimit = 2 * hubCapacity
	// firstRelist gives a list with the usual small lag time to show the first live event.
	firstRelist = 250 * time.Millisecond
	// laterRelist spaces the lists of a gap that is slow to close.
	laterRelist = 2 * time.Second
	// auditAfter is when a gap that closed by time alone is listed once more.
	auditAfter = 3 * listLag
)

// splicing is the state that joins the list to a feed.
type splicing struct {
	gap      gap
	held     []Event // live events that wait for the gap to close
	heldCost int
	heard    int64        // the newest stamp that a feed has brought
	heardEnd bool         // a feed brought a termination, which may have been dropped with it
	auditAt  time.Time    // if set, the list may still owe events, and the window stays put
	checked  backfill.Key // the last end that checkBeforeEnd held back
}

// A gap is the stretch between what has been delivered and the start of a feed.
// One list does not close it, because the list lags. It is closed when the list
// shows an event that the feed has too, or by a list begun after the deadline.
type gap struct {
	deadline time.Time
	at       time.Time // of the next list
	floor    int64     // of the window, when the gap opened
	lists    int
	relists  int // those made early because live events wait
	proven   bool

	reconnected bool // it follows a drop
	fromMemory  bool // a hub's buffer stands in for the list
	audit       bool // it only gives the list a last say
}

func (g *gap) open() bool { return !g.deadline.IsZero() }

func (l *loop) openGap(lag time.Duration) {
	now := time.Now()
	l.gap = gap{deadline: now.Add(lag), at: now, floor: l.seen.Mark().Floor}
}

func (l *loop) hold(e *Event) {
	l.held = append(l.held, *e)
	l.heldCost += e.cost()
	l.heard = max(l.heard, e.stamp)
	l.heardEnd = l.heardEnd || e.kind == kindTerminated
	if g := &l.gap; g.lists > 0 && e.stamp != 0 {
		g.proven = g.proven || l.proves(e)
		if g.relists == 0 {
			l.relistIn(firstRelist)
		}
	}
}

func (l *loop) holdFull() bool { return l.gap.open() && l.heldCost > holdLimit }

func (l *loop) takeHeld() (held []Event) {
	held, l.held, l.heldCost = l.held, nil, 0
	return held
}

// proves reports whether the list has reached an event of the feed.
func (l *loop) proves(e *Event) bool {
	return e.stamp != 0 && e.origin != fromBefore && (l.seen.Has(e.key) || e.stamp > l.gap.floor && e.stamp < l.seen.Mark().Floor)
}

// relistIn brings the next list forward, if there are reads to spare.
func (l *loop) relistIn(d time.Duration) {
	if at := time.Now().Add(d); at.Before(l.gap.at) && !l.client.pacer.scarce() {
		l.gap.at = at
	}
	l.gap.relists++
}

// splice works on an open gap, and releases the held events once it is closed.
func (l *loop) splice() error {
	g := &l.gap
	if !g.open() {
		if l.auditAt.IsZero() || !l.useful || time.Now().Before(l.auditAt) {
			return nil
		}
		l.openGap(0)
		g.audit = true
	}
	if g.fromMemory {
		if err := l.spliceFromMemory(); err != nil || g.fromMemory || !g.open() {
			return err
		}
	}
	if g.proven {
		return l.closeGap()
	}
	if time.Now().Before(g.at) {
		return nil
	}

	got, err := l.catchUp(g.deadline)
	if err != nil {
		return err
	}
	if err := l.drain(); err != nil {
		return err
	}
	g.lists++
	g.proven = l.resume == nil && slices.ContainsFunc(l.held, func(e Event) bool { return l.proves(&e) })
	if g.proven || !got.began.Before(g.deadline) {
		return l.closeGap()
	}
	g.at = g.deadline
	waiting := slices.ContainsFunc(l.held, func(e Event) bool { return e.stamp != 0 })
	switch {
	case g.relists == 0 && waiting:
		l.relistIn(firstRelist)
	case g.relists == 1 && waiting,
		g.lists == 1 && (got.lags || got.recovered > 0 && l.dropped || l.resume != nil || l.inputWaits()):
		l.relistIn(laterRelist)
		if !waiting {
			g.relists = 0
		}
	}
	return nil
}

// drain holds all that the feed has ready. The feed's own error waits for the next pull.
func (l *loop) drain() error {
	for {
		arrived, err := l.pull()
		if isA[feedError](err) {
			return nil
		}
		if err != nil || !arrived {
			return err
		}
	}
}

func (l *loop) closeGap() error {
	closed := l.gap
	l.gap = gap{}
	switch {
	case closed.audit || closed.proven && !closed.fromMemory:
		l.auditAt = time.Time{}
	case !closed.proven:
		l.auditAt = closed.deadline.Add(auditAfter - listLag)
	}
	if closed.reconnected && l.client.streamsUnstamped.Load() && !l.client.streamsStamped.Load() {
		l.queue.suspect() // a time filter may hide an input that was queued in the gap
	}
	held := l.takeHeld()
	if !closed.proven && len(held) == 0 && !l.dropped && l.opts.after != "" {
		// A loop that lives for one short segment might never reach a silence check.
		return l.checkStatus(false)
	}
	return l.release(held)
}

// release delivers held events. Those before the last repeat are old news: their
// previews are over, and their queued inputs have been yielded or have a stamp by now.
func (l *loop) release(held []Event) error {
	stale := len(held)
	for stale > 0 && (held[stale-1].stamp == 0 || !l.known(&held[stale-1])) {
		stale--
	}
	for i := range held {
		e := &held[i]
		if i < stale && e.kind.preview() {
			continue
		}
		if i < stale && e.queued() {
			e.origin = fromList
		}
		if err := l.receiveOne(e); err != nil {
			return err
		}
	}
	return nil
}

// checkBeforeEnd opens a gap before a live event that ends a turn, if the list
// may know more: events that it showed too late, or the stamp of an input.
func (l *loop) checkBeforeEnd(e *Event) {
	if e.kind != kindIdle && e.kind != kindTerminated || e.origin != fromStream ||
		l.checked == e.key || e.stamp != 0 && l.known(e) || !l.progress.phaseAfter(e).closed() {
		return
	}
	switch queued, _ := l.queue.waiting(); {
	case !l.client.streamsStamped.Load() && (queued || l.hub == nil && l.promptUnseen()):
		l.openGap(listLag)
	case !l.auditAt.IsZero():
		l.openGap(0)
	default:
		return
	}
	l.gap.audit, l.checked = true, e.key
}
