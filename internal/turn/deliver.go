package turn

import (
	"slices"

	"github.com/agentstream/agentstream/backfill"
)

// deliverAll yields the events that are new, up to the loop's end.
func (r *Reader) deliverAll(events []backfill.Event) {
	for i := 0; i < len(events) && r.going(); i++ {
		e := &events[i]
		if e.Kind == backfill.Idle && r.turn.flags.has(inTurn) && !r.opts.Follow && e.Via <= backfill.Listed {
			n := r.deliverTrailing(e, events[i+1:])
			i += n
		}
		switch {
		case !r.going():
		case e.Kind == backfill.Prompt && e.Via == backfill.Listed && stampedLate(e, events[i+1:]) && !r.window.Has(e.Key):
			r.deliverLate(e)
		default:
			r.deliver(e)
		}
	}
}

// stampedLate reports whether a prompt is listed well before its stamp, as in insertion order.
func stampedLate(prompt *backfill.Event, after []backfill.Event) bool {
	next := slices.IndexFunc(after, func(e backfill.Event) bool { return e.Stamp != 0 && !e.Kind.Input() })
	return next >= 0 && prompt.ID != "" && prompt.Stamp-after[next].Stamp > backfill.Near && after[next].Via == backfill.Listed
}

// deliverLate yields a prompt that is stamped late. It stays out of the window: a time
// filter may go by its place, and a cursor that counted it could then not be matched.
func (r *Reader) deliverLate(e *backfill.Event) {
	in := r.queue.entry(e)
	fresh := !in.yielded && !in.stamped
	in.yielded, in.placed, in.waiting, in.queued = true, true, false, nil
	in.stamp, r.session.prompted = e.Stamp, true
	r.opts.Taken(in.key, e.Kind, max(r.reached, 1))
	if r.queue.save(); fresh {
		r.emit(e)
	}
}

// deliverTrailing delivers what is listed just after a turn's idle and says nothing
// of the session, and returns how much that was. The idle may be stamped early, and
// nothing after it is yielded.
func (r *Reader) deliverTrailing(idle *backfill.Event, after []backfill.Event) (n int) {
	if runs, subagents := r.session.work.open(); runs || subagents {
		return 0
	}
	for ; n < len(after) && r.going(); n++ {
		e := after[n]
		neutral := e.Kind == backfill.Other || e.Kind == backfill.ThreadStopped
		if !neutral || e.Via != backfill.Listed || e.Stamp == 0 || e.Stamp-idle.Stamp > backfill.Near {
			break
		}
		e.Floor = idle.Floor
		r.deliver(&e)
	}
	return n
}

// deliver yields e if it is new, and learns from it either way. It does not change e.
func (r *Reader) deliver(e *backfill.Event) {
	switch {
	case e.Kind.Preview():
		r.deliverPreview(e)
	case e.Kind == backfill.Break:
		r.previews = nil
	case e.Via == backfill.Earlier, e.Via == backfill.Listed && r.precedesOrigin(e):
		r.skip(e)
	case e.Via == backfill.Ahead:
		r.deliverAhead(e)
	case e.Kind.Input():
		r.deliverInput(e)
	default:
		if r.session.takesPrompt(e) && e.Stamp > r.target { // a cursor knows what was taken up before it
			r.takePrompt(e)
		}
		if !r.going() {
			return
		}
		fresh, before := r.count(e), r.session.phase
		r.track(e, fresh)
		if fresh {
			r.edge = edgeOf(e, before, r.session.phase)
			r.emit(e)
		}
	}
}

// count records e as yielded, and reports whether it was not so already.
func (r *Reader) count(e *backfill.Event) (fresh bool) {
	if e.Stamp == 0 {
		if e.ID == "" && e.Via == backfill.Carried {
			return true
		}
		in := r.queue.entry(e)
		fresh, in.yielded = !in.yielded, true
		r.queue.save()
		return fresh
	}
	floor := r.window.Mark().Floor
	// Below the floor, only a stream that has caught up can bring anything new.
	fresh = !r.window.Has(e.Key) && (e.Stamp >= floor || e.Via != backfill.Listed && r.reached >= r.target)
	if fresh {
		r.window.Add(e.Key, e.Stamp)
	}
	if e.Via != backfill.Ahead {
		r.reached = max(r.reached, e.Stamp)
	}
	if r.unmatched != nil && r.matcher == nil && e.Stamp >= r.unmatched.mark.Newest && !e.Kind.Input() {
		r.unmatched = nil
	}
	if e.Floor > floor {
		r.window.Raise(e.Floor)
		if second := int64(1e6); e.Floor/second != floor/second && r.session.work.since != 0 {
			r.session.work.forget(e.Floor)
		}
	}
	return fresh
}

// track follows the session, and ends the turn at its closing idle.
func (r *Reader) track(e *backfill.Event, fresh bool) {
	if e.Kind == backfill.Idle && r.awaitsFirstTurn() && phaseOfIdle(e) == phaseEndTurn {
		return // some servers announce a new session with an idle
	}
	r.session.see(e)
	opens := e.Kind == backfill.Running && r.session.opening
	if opens {
		r.queue.open()
	}
	if fresh { // or else the cursor has it. An answer's turn is not a new one, whatever its start looks like
		r.turn.flags = r.turn.flags.graded(e, opens && !r.turn.flags.has(answering))
	}
	if len(r.previews) > 0 {
		r.previews = slices.DeleteFunc(r.previews, func(key backfill.Key) bool { return key == e.Key || e.Kind.Ends() })
	}
	switch phase := r.session.phase; {
	case e.Kind == backfill.Deleted:
		r.end = sessionDeleted
	case e.Kind == backfill.Terminated:
		r.end, r.unmatched = turnEnded, nil
		r.turn.flags &^= inTurn | interrupting | answering
	case e.Kind == backfill.Idle && e.Key == r.opts.Until:
		r.end, r.unmatched = turnEnded, nil
	case e.Kind == backfill.Idle && phase.closed():
		if phase.halted() {
			r.queue.stopWaiting(true)
		}
		if fresh && r.turn.flags.has(inTurn) {
			r.closeTurn()
		}
	}
}

// awaitsFirstTurn reports whether r began at [FirstTurn], and the session has yet to run.
func (r *Reader) awaitsFirstTurn() bool {
	return r.turn.flags == inTurn && r.turn.first == 0 && r.turn.start == 0 && r.session.phase == phaseTaken
}

func (r *Reader) closeTurn() {
	r.turn.flags &^= inTurn | interrupting | answering
	if r.unmatched = nil; !r.opts.Follow {
		r.end = turnEnded
	}
}

// takePrompt has a turn with no prompt of its own take up one that was waiting. If
// the stream missed the prompt, it is yielded now, so that it comes before its answer.
func (r *Reader) takePrompt(work *backfill.Event) {
	for queued := r.queue.unyielded(); queued != nil && r.going(); queued = r.queue.unyielded() {
		in := r.queue.find(queued.Identity())
		in.queued, in.yielded = nil, true
		r.queue.save()
		r.emit(queued)
	}
	if !r.going() {
		return
	}
	if in := r.queue.takeUp(work.Stamp); in != nil {
		r.session.prompted = true
		r.opts.Taken(in.key, backfill.Prompt, work.Stamp)
	}
}

// deliverInput yields an input once, with or without its stamp. One that only the
// list's queue has shown waits for its place.
func (r *Reader) deliverInput(e *backfill.Event) {
	known := r.window.Has(e.Key)
	if e.Stamp == 0 && (known || e.ID == "" && e.Via == backfill.Queued) {
		return
	}
	if known && e.ID == "" {
		r.session.seeInput(e)
		r.count(e)
		return
	}
	in := r.queue.entry(e)
	fresh := !in.yielded && !in.stamped
	switch {
	case e.Via == backfill.Queued:
		if fresh {
			in.queued = new(*e)
		}
		return
	case e.Stamp != 0:
		// A prompt that is yielded, and waits no more, had its place when it was taken up.
		if !in.placed && (in.waiting || !in.prompt) || in.placed && in.waiting {
			r.session.seeInput(e)
		}
		r.opts.Taken(in.key, e.Kind, e.Stamp)
		if in.prompt {
			in.stamp = e.Stamp
		}
		// A late copy from the list stays out of the window, for the reason in deliverLate.
		if in.waiting = false; !in.yielded || !in.placed || e.Via != backfill.Listed || e.Kind == backfill.Answer || e.ID == "" {
			in.stamped, fresh = true, r.count(e) && fresh
		}
	case !in.prompt && !in.placed:
		r.session.seeInput(e)
		fallthrough
	default:
		in.yielded = true
	}
	in.placed, in.queued = true, nil
	if r.queue.save(); fresh {
		r.emit(e)
	}
}

// precedesOrigin reports whether an event that the list shows late is from before the
// turn. A shared log begins before the turn does, and leaves that to its viewers.
func (r *Reader) precedesOrigin(e *backfill.Event) bool {
	nearOrigin := r.turn.start != 0 && r.turn.start >= r.window.Mark().Floor
	return nearOrigin && e.Stamp != 0 && e.Stamp < r.turn.start && (!r.turn.flags.has(leadIn) || e.Kind.Ends() || e.Kind.Input())
}

// skip passes over an event from before the origin.
func (r *Reader) skip(e *backfill.Event) {
	switch {
	case e.Kind.Input() && e.Stamp != 0:
		r.opts.Taken(e.Identity(), e.Kind, e.Stamp)
		if in := r.queue.find(e.Identity()); in != nil && !in.yielded {
			in.queued, in.waiting = nil, false
		}
	case e.Kind == backfill.Idle:
		r.before = phaseEndTurn
	case e.Kind.Status(), e.Kind.Works():
		r.before = phaseRunning
	}
}

// admitAhead returns events with a Break in place of each Ahead event that is left
// until it comes again in order. Only order can show where a turn or a cursor is.
func (r *Reader) admitAhead(events []backfill.Event) []backfill.Event {
	ordered := r.opts.InOrder || r.seeker != nil || r.opening != nil || r.gate != nil || r.unmatched != nil
	oneTurn := r.turn.flags.has(inTurn) && !r.opts.Follow
	for i, copied := 0, false; i < len(events); i++ {
		e := &events[i]
		nextTurn := oneTurn && (e.Kind == backfill.Running || e.Kind == backfill.Prompt)
		if r.overtaking.Admit(e, !ordered && !nextTurn) {
			continue
		}
		if !copied {
			events, copied = slices.Clone(events), true
		}
		events[i] = backfill.Event{Kind: backfill.Break}
	}
	return events
}

// deliverAhead yields an event ahead of a gap that is slow to close. What it says of
// the session waits until it comes again in order.
func (r *Reader) deliverAhead(e *backfill.Event) {
	r.ahead = max(r.ahead, e.Stamp)
	switch {
	case !e.Kind.Input():
		if r.count(e) {
			r.edge = edgeOf(e, r.session.phase, r.session.phase)
			r.emit(e)
		}
	case (e.ID != "" || e.Stamp != 0) && !r.window.Has(e.Key):
		in := r.queue.entry(e)
		fresh := !in.yielded && !in.stamped
		if in.yielded, in.queued = true, nil; e.Stamp != 0 && e.ID != "" {
			in.stamped, fresh = true, r.count(e) && fresh
		}
		if r.queue.save(); fresh {
			r.emit(e)
		}
	}
}

// deliverPreview passes a preview on only from its start, so that its text has no hole.
func (r *Reader) deliverPreview(e *backfill.Event) {
	const maxOpen = 64
	open := slices.Contains(r.previews, e.Key)
	switch {
	case !r.opts.Previews, e.Via == backfill.Earlier, r.reached < r.target:
		return
	case open == (e.Kind == backfill.PreviewStart), r.window.Has(e.Key):
		return
	case !open:
		r.previews = append(r.previews[max(0, len(r.previews)-maxOpen):], e.Key)
	}
	r.emit(e)
}
