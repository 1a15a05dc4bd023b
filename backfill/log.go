package backfill

// A log is the output side of a [Merge]: what has been given out, and the floor.
//
// Invariant: the floor is at most [Overlap] less than the older of two stamps that
// were given out in a row, so that one stamp in the future does not move it.
type log struct {
	window   Window
	anchored bool  // the floor has been set, if only to 0
	from     int64 // the first floor
	previous int64 // the stamp of the last event that is not an input
	resting  bool
	over     bool // nothing follows
	ready    []Event
}

func (l *log) floor() int64 { return l.window.mark.Floor }

func (l *log) anchor(floor int64) {
	l.window.Raise(floor)
	l.anchored, l.from = true, l.floor()
}

// has reports whether a listed, stamped event has been given out.
func (l *log) has(e *Event) bool { return e.Stamp < l.floor() || l.window.Has(e.Key) }

// add gives out a new, stamped event. The floor stays [Overlap] below limit.
func (l *log) add(e *Event, limit int64) {
	if !e.Kind.Input() && e.Via != Earlier { // an input can be stamped long after its place
		floor := min(e.Stamp, l.previous, limit) - Overlap
		if e.Floor != 0 {
			floor = min(floor, e.Floor)
		}
		l.window.Raise(floor)
		l.previous = e.Stamp
	}
	l.window.Add(e.Key, e.Stamp)
	l.give(e)
}

// addUnstamped gives out a preview, or an event with no stamp unless it has had one.
func (l *log) addUnstamped(e *Event) {
	if !l.window.Has(e.Key) {
		l.give(e)
	}
}

func (l *log) give(e *Event) {
	if l.over {
		return
	}
	if e.Kind.Status() && e.Via <= Listed {
		l.resting = e.Kind == Idle
	}
	l.over = e.Kind == Terminated || e.Kind == Deleted
	l.ready = append(l.ready, *e)
	l.ready[len(l.ready)-1].Floor = l.floor()
}

// take returns what is ready. Its array is used again, unless that would stay with an idle loop.
func (l *log) take() []Event {
	const keep = 256 // a larger one came from a page
	ready := l.ready
	if l.ready = ready[:0]; cap(ready) > keep || l.resting {
		l.ready = nil
	}
	return ready
}
