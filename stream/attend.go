package stream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/calls"
	"github.com/agentstream/agentstream/internal/follow"
	"github.com/agentstream/agentstream/internal/share"
	"github.com/agentstream/agentstream/internal/turn"
)

// An attendant is a log that keeps track of the calls in it, and has the loop's tools answer
// them. It sees every event before the reader does, those of other turns too: the loop's own
// input may be queued behind a call.
//
// When an event names a call from before the log, it holds the log back until a look back
// has found that call, so that the event can release it.
type attendant struct {
	follow.Log
	loop    *loop
	table   calls.Table
	lookout lookout

	held  []backfill.Event
	cost  int
	busy  bool      // see turn.Caller
	freed time.Time // likewise
	err   error     // ends the log, once held is given out
}

// Next implements [follow.Log].
func (a *attendant) Next(ctx context.Context, until time.Time) (events []backfill.Event, state backfill.State, err error) {
	for l := a.loop; a.err == nil; until = (time.Time{}) {
		events, state, err = a.Log.Next(l.bell.ctx, backfill.Sooner(until, a.lookout.tend(l)))
		if errors.Is(err, context.Canceled) && l.bell.ctx.Err() != nil {
			err = nil
		}
		if ctx.Err() != nil || errors.Is(err, share.ErrReopen) {
			return nil, state, cmp.Or(ctx.Err(), err)
		}
		l.bell.set(ctx)
		var ready bool
		if events, ready = a.take(events, &state, err); ready {
			return events, state, nil
		}
	}
	return nil, a.loop.state, a.err
}

// take learns from what the log has given, and returns the events to pass on, unless it holds them back.
func (a *attendant) take(events []backfill.Event, state *backfill.State, err error) (out []backfill.Event, ready bool) {
	a.lookout.see(events)
	for i := range events {
		a.table.See(&events[i])
	}
	if a.err = err; err == nil {
		a.err = a.attend(*state)
	}
	if a.holding() {
		for i := range events {
			a.cost += events[i].Cost()
		}
		a.held = append(a.held, events...)
		return nil, false
	}
	if a.held != nil {
		events, a.held, a.cost = append(a.held, events...), nil, 0
	}
	return events, len(events) > 0 || a.err == nil
}

// Close implements [follow.Log].
func (a *attendant) Close() {
	a.lookout.stop()
	a.Log.Close()
}

func (a *attendant) holding() bool {
	mayHold := a.err == nil && !a.loop.opts.unread && a.cost <= backfill.HoldLimit
	return mayHold && a.lookout.awaited()
}

// attend acts on the table as it now stands.
func (a *attendant) attend(state backfill.State) error {
	l := a.loop
	if err := a.lookout.collect(&a.table); err != nil || !l.opts.attends() || l.reader == nil {
		return err
	}
	busy := false
	if l.runner != nil {
		current, waiting := isCurrent(state, time.Now()), a.waiting()
		if err := l.runner.review(&a.table, current); err != nil {
			return err
		}
		due := l.runner.unstarted(waiting)
		if l.reader.Ended() && !a.table.Idle() { // it answers only the calls that have outlived its turn
			due = nil
		}
		switch {
		case !current, len(due) == 0 && !l.runner.heldUp():
		case state.Live, !state.Status.Asked.IsZero():
			l.runner.start(due)
			l.runner.vouch(&a.table)
			due = nil
		default: // the list does not show an archive
			a.Ask(backfill.Need{Status: backfill.Later(state.Status.News, state.Opened)})
		}
		busy = len(due) > 0 || l.runner.busy()
	}
	if a.busy && !busy {
		a.freed = time.Now()
	}
	a.busy = busy
	return nil
}

// isCurrent reports whether a log has given all that can be known of the session so far.
// Until it has, a call that seems to wait may have been answered long ago.
func isCurrent(s backfill.State, now time.Time) bool {
	switch {
	case s.Over, s.Live:
		return true
	case s.Behind, s.Unread:
		return false
	case s.Opened.IsZero():
		return now.Sub(s.Listed) < backfill.Lag
	}
	return !s.Listed.Before(s.Opened)
}

// waiting returns the calls that wait, but for those that this Client has just answered.
func (a *attendant) waiting() []calls.Call {
	waiting := a.table.Waiting()
	if s := a.loop.session; len(waiting) > 0 && s.client.sent.tell(s.id, &a.table) {
		return a.table.Waiting()
	}
	return waiting
}

// pending returns the calls that wait, and that no tool of the loop answers.
func (a *attendant) pending() []calls.Call {
	return append(slices.DeleteFunc(a.waiting(), a.loop.opts.answers), a.table.Stalled()...)
}

// describe fills in what the loop is doing about calls.
func (a *attendant) describe(c *turn.Caller) {
	l := a.loop
	c.Busy, c.Freed = a.busy || a.lookout.owed(), a.freed
	if !l.opts.untilAction || c.Busy {
		return
	}
	waiting := a.waiting()
	switch {
	case slices.ContainsFunc(waiting, l.opts.answers), a.lookout.awaited():
	case len(waiting) == 0:
		if len(a.table.Stalled()) > 0 {
			c.Action = turn.WhenStalled
		}
	case a.table.Idle():
		c.Action = turn.WhenIdle
	case !l.prompted || slices.ContainsFunc(waiting, func(c calls.Call) bool { return !c.Earlier }):
		// A prompt's turn does not wait for a call from before it, unless an idle says so.
		c.Action = turn.WhenQuiet
	}
}
