package turn

import "github.com/agentstream/agentstream/backfill"

// An opening is the stage of a reader that began at a time, and has yet to come to an event since.
// A stream that was live then has only such events. Of any others, only the stamp can tell.
type opening struct{ live bool }

// opening reports whether p is a time, with no event at it.
func (p *Position) opening() bool {
	return p.first == 0 && p.start > p.mark.Floor && p.flags == 0
}

// FromNow makes r start at the present. It takes the place of Begin, for a log that has just been opened.
// start is the stamp of that time. live says that the log has given out all that was committed.
func (r *Reader) FromNow(start int64, live bool) {
	r.opening = &opening{live}
	r.session = session{phase: phaseTaken, prompted: true, work: work{delegating: true}}
	r.turn.start = start
	r.window.Raise(start - backfill.Overlap)
}

// Opening reports whether r began at a time, and has yet to come to an event since.
func (r *Reader) Opening() bool { return r.opening != nil }

// Place corrects the stamp of that time, while r is [Reader.Opening].
func (r *Reader) Place(start int64) { r.turn.start = start }

// open returns the log from its first stamped event since the start, which becomes the origin. Until
// then it delivers what the stream carries with no stamp.
func (r *Reader) open(events []backfill.Event, present int64) []backfill.Event {
	o := r.opening
	for i := 0; i < len(events) && r.going(); i++ {
		switch e := &events[i]; {
		case e.Stamp == 0 && e.Via == backfill.Carried, e.Via == backfill.Queued:
			r.deliver(e)
		case e.Kind == backfill.Terminated: // the log ends here, however long ago that was
			e := *e
			e.Via = backfill.Carried
			r.deliver(&e)
		case e.Via == backfill.Carried && o.live, e.Via <= backfill.Listed && e.Stamp >= r.turn.start:
			if r.turn.first, r.opening = e.Key, nil; e.Stamp <= present+backfill.Near { // or else its stamp is ahead
				r.turn.start = e.Stamp
			}
			if e.Kind == backfill.Running {
				r.turn.flags |= leadIn
			}
			return events[i:]
		default:
			r.skip(e)
		}
	}
	return nil
}
