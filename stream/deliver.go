package stream

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
)

// closeInTime is how near two stamps are when their order may be an accident.
const closeInTime = int64(time.Second / time.Microsecond)

// errPastEnd stops a listing at the first event that follows the loop's end.
var errPastEnd = fmt.Errorf("%w: the rest is not this loop's", errEnd)

// delivery is the state that decides which events are yielded.
type delivery struct {
	seed     uint32
	seen     backfill.Window
	progress progress
	queue    queue
	resume   *position // a cursor that has yet to be matched to the log

	skipped    map[backfill.Key]bool // events from before the turn
	previewing []backfill.Key        // previews whose start has been yielded
	behind     bool                  // the feed may yet bring what the list has brought
	anonymous  bool                  // the list has brought an input with no id, which the feed may yet bring unstamped
	slack      int64                 // widens the overlap during a listing, whose pages are read at different times
	phaseAt    int64                 // the stamp of the newest status
	endedAt    int64                 // the stamp of a listed event that ended the loop
	pastEnd    bool                  // the list has gone on to what follows it
	recovered  int                   // how many new events the list has brought
}

// receive takes events from the feed.
func (l *loop) receive(events []Event) error {
	for i := range events {
		if err := l.receiveOne(&events[i]); err != nil {
			return err
		}
	}
	return nil
}

func (l *loop) receiveOne(e *Event) error {
	if e.kind.input() && e.origin == fromStream {
		if e.stamp == 0 {
			l.client.streamsUnstamped.Store(true)
		} else {
			l.client.streamsStamped.Store(true)
		}
	}
	if l.progress.is(awaiting) {
		return l.await(e)
	}
	if !l.gap.open() {
		if l.misjudgedByHub(e) {
			l.openGap(0) // the loop's own listing decides
			l.gap.audit = true
			return nil
		}
		l.checkBeforeEnd(e)
	}
	if l.gap.open() {
		l.hold(e)
		return nil
	}
	if err := l.deliver(e); !errors.Is(err, errPastEnd) || e.origin == fromStream {
		return err
	}
	return nil // a hub's listing may yet bring an event that was stamped early
}

// deliver yields e if it is new. It does not change e, which may be shared.
func (l *loop) deliver(e *Event) error {
	switch {
	case e.stamp != 0 && l.known(e):
		l.noteRepeat(e)
		return nil
	case l.excludes(e):
		return l.skip(e)
	case l.endedAt != 0 && !l.beforeEnd(e):
		l.pastEnd = true
		return errPastEnd
	case e.kind.preview():
		return l.deliverPreview(e)
	case e.stamp == 0:
		return l.deliverUnstamped(e)
	}

	echoed := false
	if e.kind.input() {
		echoed = l.queue.yielded(e)
		l.anonymous = l.anonymous || e.ID == "" && e.origin != fromStream
		l.settle(e)
	} else {
		l.slide(e)
	}
	l.seen.Add(e.key, e.stamp)
	if e.origin == fromStream {
		l.behind, l.anonymous, l.useful = false, false, true
	} else if !e.kind.input() {
		l.recovered++
	}
	if len(l.previewing) > 0 {
		l.closePreviews(e)
	}
	l.progress.countRuns(e)
	over := l.track(e)
	if !echoed {
		if err := l.emit(e); err != nil {
			return err
		}
	}
	return l.conclude(e, over)
}

// beforeEnd reports whether e may have been committed before the listed event
// that ended the loop: an idle stamped early is listed before the last work of its turn.
func (l *loop) beforeEnd(e *Event) bool {
	return e.stamp != 0 && (e.stamp < l.endedAt || !l.pastEnd && e.kind == kindWork && e.stamp-l.endedAt < closeInTime)
}

// known reports whether a stamped event has been dealt with.
func (l *loop) known(e *Event) bool {
	return l.seen.Has(e.key) ||
		l.skipped != nil && l.skipped[e.key] ||
		e.stamp < l.seen.Mark().Floor && (l.behind || e.origin != fromStream)
}

// noteRepeat learns what it can from another copy of a known event.
func (l *loop) noteRepeat(e *Event) {
	if e.kind.input() && (e.ID != "" || !l.queue.yielded(e)) {
		l.settle(e)
	}
	if e.kind == kindIdle && e.origin == fromStream && e.stamp >= l.seen.Mark().Newest {
		l.restLive = true
	}
}

// settle records that an input has its stamp.
func (l *loop) settle(e *Event) {
	l.queue.settle(e)
	l.client.sent.settle(l.session.id, e)
}

// slide moves the window on, unless the list may still owe something inside it.
func (l *loop) slide(e *Event) {
	if waiting, _ := l.queue.waiting(); waiting || !l.auditAt.IsZero() {
		return
	}
	floor := overlapBefore(e.stamp - l.slack)
	if e.after.session != 0 { // from a hub, which knows what its own listing may have missed
		floor = min(floor, e.after.mark.Floor)
	}
	l.seen.Raise(floor)
	if l.skipped != nil && !l.gated() {
		l.skipped = nil
	}
}

// track shows a new event to the turn logic, and reports whether the loop is over.
func (l *loop) track(e *Event) (over bool) {
	if e.origin != fromStream && e.stamp != 0 && e.stamp < l.phaseAt && e.kind != kindTerminated {
		return false
	}
	p := &l.progress
	p.phase = p.phaseAfter(e)
	if !e.kind.status() {
		return false
	}
	l.phaseAt = e.stamp
	l.restLive, l.contradicted, l.restAt = e.origin == fromStream, 0, time.Time{}
	if !p.phase.closed() {
		return false
	}
	l.queue.age(p.phase.halted())
	l.sawHalt = l.sawHalt || p.phase.halted()
	over = p.phase == phaseTerminated || p.is(inTurn) && !l.opts.follow
	p.flags &^= inTurn | interrupting
	return over
}

// conclude ends the loop if e did: at once, or after the listed events that may belong before e.
func (l *loop) conclude(e *Event, over bool) error {
	switch {
	case e.kind == kindDeleted:
		return ErrDeleted
	case over && (e.origin == fromStream || e.stamp == 0):
		return errEnd
	case over:
		l.endedAt = e.stamp
	}
	return nil
}

// deliverUnstamped handles a queued input, or an event that has no stamp at all.
func (l *loop) deliverUnstamped(e *Event) error {
	switch {
	case l.seen.Has(e.key):
		return nil
	case e.queued() && (e.origin != fromStream || l.hub != nil || e.ID == "" && l.anonymous):
		// A listed input waits for its stamp. A hub leaves yielding once to its viewers.
		if news := l.queue.note(e); l.hub == nil || !news && e.origin != fromStream {
			return nil
		}
	case e.ID != "" || e.origin != fromStream || e.queued():
		if !l.queue.claim(e) {
			return nil
		}
	}
	over := !e.queued() && l.track(e)
	if err := l.emit(e); err != nil {
		return err
	}
	return l.conclude(e, over)
}

// deliverPreview passes a preview on only from its start, so that its text has no hole.
func (l *loop) deliverPreview(e *Event) error {
	const maxOpen = 64
	open := slices.Contains(l.previewing, e.key)
	switch {
	case !l.opts.previews, l.seen.Has(e.key), open == (e.kind == kindPreviewStart):
		return nil
	case !open:
		l.previewing = append(l.previewing[max(0, len(l.previewing)-maxOpen):], e.key)
	}
	return l.emit(e)
}

func (l *loop) closePreviews(e *Event) {
	l.previewing = slices.DeleteFunc(l.previewing, func(key backfill.Key) bool { return key == e.key || e.kind == kindIdle })
}

func (l *loop) position() position {
	return position{mark: l.seen.Mark(), progress: l.progress, queued: l.queue.slots, session: l.seed}
}

func (l *loop) emit(e *Event) error {
	out := *e
	out.after = l.position()
	return l.hand(&out)
}

func (l *loop) hand(e *Event) error {
	if !l.yield(*e, nil) {
		return errEnd
	}
	return interrupted(l.ctx)
}

// overlapBefore returns the floor that goes with a stamp. A floor of 0 means the start of the log.
func overlapBefore(stamp int64) int64 { return max(stamp-backfill.Overlap, 0) }
