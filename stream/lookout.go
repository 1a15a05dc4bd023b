package stream

import (
	"context"
	"errors"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/calls"
)

// A lookout finds the calls from before a log, by looking back in a goroutine of its own.
// It looks when the log names a call that it lacks; and, in a loop that attends to calls,
// until one look is sure to have reached the log's start, however the list lags.
type lookout struct {
	start   backfill.Start
	opened  time.Time // when the log did
	attends bool      // see options.attends
	survey  bool      // no look has yet been sure to reach the log's start

	first backfill.Event // the log's first, without its body

	missingSince time.Time // zero unless the table lacks a call
	looked       time.Time // when the last finished look began
	result       chan look // nil unless a look is under way
	cancel       context.CancelFunc
}

type look struct {
	began time.Time
	found *calls.Search
	err   error
}

func newLookout(start backfill.Start, attends bool) lookout {
	o := lookout{start: start, opened: time.Now(), attends: attends}
	o.survey = attends && !o.whole()
	return o
}

// see takes the log's next events.
func (o *lookout) see(events []backfill.Event) {
	for i := 0; i < len(events) && o.first.Key == 0; i++ {
		// What the list gives a log that starts now can be from well before it.
		if e := events[i]; !e.Kind.Preview() && (e.Via == backfill.Carried || e.Via == backfill.Listed && !o.start.Now) {
			o.first = backfill.Event{Key: e.Key, Stamp: e.Stamp}
		}
	}
}

// whole reports whether the log begins with the session's first event.
func (o *lookout) whole() bool { return o.start == backfill.Start{} }

// awaited reports whether the table lacks a call that a look may be about to find.
func (o *lookout) awaited() bool {
	return !o.missingSince.IsZero() && o.looked.Before(backfill.Later(o.missingSince, o.opened.Add(backfill.Lag)))
}

// owed reports whether the loop resumes, and has yet to learn what was waiting before.
func (o *lookout) owed() bool {
	return o.survey && !o.start.Now
}

// due returns when to look next, or the zero time.
func (o *lookout) due(scarce bool) time.Time {
	switch covers := o.opened.Add(backfill.Lag); {
	case o.result != nil:
		return time.Time{}
	case !o.missingSince.IsZero():
		return backfill.Later(backfill.Schedule{Since: o.missingSince, Cover: o.opened}.Next(o.looked, scarce), o.missingSince)
	case o.owed():
		return backfill.Later(backfill.Schedule{Since: o.opened}.Next(o.looked, scarce), o.opened)
	case o.survey: // a turn that is over by then has cost no read
		return covers
	}
	return time.Time{}
}

// tend starts a look if one is due, and otherwise returns when one is.
func (o *lookout) tend(l *loop) time.Time {
	if !o.survey && o.missingSince.IsZero() {
		return time.Time{}
	}
	if due := o.due(l.session.client.pacer.Scarce()); due.IsZero() || time.Now().Before(due) {
		return due
	}
	ctx, cancel := context.WithCancel(l.ctx)
	result := make(chan look, 1)
	o.result, o.cancel = result, cancel
	go func() {
		began := time.Now()
		found, err := lookBack(ctx, l.session.reader(ctx, 0))
		result <- look{began, found, err}
		l.bell.ring()
	}()
	return time.Time{}
}

// collect adds to the table what a look has found, and notes whether it still lacks a call.
func (o *lookout) collect(table *calls.Table) (err error) {
	select {
	case done := <-o.result:
		o.cancel()
		o.result, o.looked = nil, done.began
		err = o.take(done, table)
	default:
	}
	if o.whole() || !table.Missing() {
		o.missingSince = time.Time{}
	} else if o.missingSince.IsZero() {
		o.missingSince = time.Now()
	}
	return err
}

func (o *lookout) take(done look, table *calls.Table) error {
	if done.err != nil {
		o.survey = false
		if table.GiveUp(); o.attends && !errors.Is(done.err, ErrDeleted) { // the log has its own way to end on that
			return done.err
		}
		return nil
	}
	waited, patience := done.began.Sub(o.opened), backfill.Lag
	reached := done.found.Reaches(&o.first) || o.start.Floor != 0 && done.found.Newest >= o.start.Floor
	if !reached && waited < backfill.Lag {
		return nil // between it and the log, a call may have been denied
	}
	table.Adopt(&done.found.Table)
	o.survey = o.survey && !reached && o.start.Floor != 0 && waited < backfill.LongLag
	if o.attends {
		patience = backfill.LongLag
	}
	if !o.missingSince.IsZero() && !o.awaited() && waited >= patience {
		table.GiveUp()
	}
	return nil
}

func (o *lookout) stop() {
	if o.result != nil {
		o.cancel()
		<-o.result
		o.result = nil
	}
}
