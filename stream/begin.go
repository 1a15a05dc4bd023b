package stream

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/calls"
	"github.com/agentstream/agentstream/internal/follow"
	"github.com/agentstream/agentstream/internal/share"
	"github.com/agentstream/agentstream/internal/turn"
)

// This file takes a loop from its input to the start of that input's turn.

// send opens the stream, sends the input, and gives the loop a reader for its turn.
// It returns the events that the log gave meanwhile.
func (l *loop) send(input Input) (events []backfill.Event, err error) {
	if err := input.check(); err != nil {
		return nil, err
	}
	defer l.session.client.pacer.Hurry(l.session.id)()
	l.session.client.fleet.Starting(l.session.id)
	_, kind := input.anchor()
	l.prompted = kind == backfill.Prompt
	send := l.sendPlain
	if l.opts.once != nil {
		send = l.sendOnce
	}
	// The API refuses a message while calls wait, and they may be for the loop's own tools.
	const maxRefusals = 3
	for refusals := 1; ; refusals++ {
		events, err = send(input)
		refused := statusOf(err) == http.StatusBadRequest && !errors.Is(err, ErrUnknownOutcome) && !errors.Is(err, ErrTerminated)
		if !refused || refusals == maxRefusals || !l.finishBlockedTurn() {
			return events, err
		}
	}
}

// finishBlockedTurn sees a turn to its end if it waits only for the loop's tools, and reports whether it did.
func (l *loop) finishBlockedTurn() bool {
	if l.runner == nil || !l.prompted {
		return false
	}
	waiting := l.blockingCalls()
	if len(waiting) == 0 || len(slices.DeleteFunc(waiting, l.opts.answers)) > 0 {
		return false
	}
	l.closeLog()
	blocked := &loop{session: l.session, opts: l.opts, yield: func(Event, error) bool { return true }}
	o := &blocked.opts
	o.once, o.follow, o.lastTurns, o.untilAction, o.unread = nil, false, new(0), true, true
	o.onAction, o.onCaughtUp = nil, nil
	return blocked.events(l.ctx) == nil && !blocked.action
}

// blockingCalls returns the calls that wait. They may be very recent, so the list gets its time to show one.
func (l *loop) blockingCalls() (waiting []calls.Call) {
	began := time.Now()
	_ = l.session.poll(l.ctx, began, func(asked time.Time) (done bool, err error) { // after an error, the refusal stands
		waiting, err = l.session.pending(l.ctx, 0)
		return len(waiting) > 0 || asked.Sub(began) >= backfill.Lag, err
	})
	return waiting
}

// sendPlain is send, for a loop with no key.
func (l *loop) sendPlain(input Input) (events []backfill.Event, err error) {
	if err := l.openNow(); err != nil {
		return nil, err
	}
	sent := sending{at: time.Now(), live: l.state.Live}
	sent.accepted, err = l.session.send(l.ctx, input, l.mayPost)
	if errors.Is(err, ErrUnknownOutcome) {
		if sent.accepted, events = l.watchForEcho(input); sent.accepted != nil {
			err = nil
		}
	}
	if err != nil {
		return nil, err
	}
	at, repeats := l.firstResult(&sent.accepted[anchorOf(sent.accepted)])
	if repeats {
		sent.at, sent.live, events = at, false, nil
	}
	if l.reader = l.session.readerOf(sent, l.opts); repeats {
		l.reopen()
	}
	return l.begin(sent, events), nil
}

// mayPost makes the check of [BeforeSend].
func (l *loop) mayPost() error {
	if l.opts.beforeSend == nil {
		return nil
	}
	return l.opts.beforeSend(l.ctx)
}

// firstResult returns when a custom result's call first had one, if this one repeats that. The API
// takes a repeat and does nothing, so the turn to follow is the first one's. It looks only at the newest few.
func (l *loop) firstResult(result *backfill.Event) (at time.Time, repeats bool) {
	if result.Type != "user.custom_tool_result" {
		return at, false
	}
	for _, e := range l.glance(follow.Query{Types: []string{result.Type}}) {
		if same := e.Type == result.Type && e.Answers == result.Answers; same && e.Key != result.Key && e.Stamp != 0 {
			return e.ProcessedAt.Add(-l.state.Skew), true
		}
	}
	return at, false
}

// glance returns the newest few events that a query finds, oldest first, if the list gives them within a second.
func (l *loop) glance(query follow.Query) []backfill.Event {
	ctx, cancel := context.WithTimeout(l.ctx, time.Second)
	defer cancel()
	query.Backwards, query.Limit = true, 16
	page, _ := (&source{session: l.session, turn: true}).List(ctx, query)
	return page.Events
}

// begin readies the log for the turn of an input, and returns events with any more that it had to wait for.
func (l *loop) begin(sent sending, events []backfill.Event) []backfill.Event {
	if l.prompted && l.runner == nil && l.log.lookout.start.Now {
		l.log.lookout.survey = false // an idle will name any earlier call that the turn waits for
	}
	for i := range sent.accepted {
		l.log.table.Own(&sent.accepted[i])
	}
	// A confirmation releases its call, so that must be known before the confirmation is yielded.
	if l.log.err = cmp.Or(l.log.err, l.log.attend(l.state)); l.log.holding() {
		more, state, err := l.log.Next(l.ctx, time.Time{})
		if err == nil { // or else it comes again, after the input has been yielded
			events, l.state = append(events, more...), state
		}
	}
	return events
}

// openNow waits until the log is open, and passes over all that it has so far.
func (l *loop) openNow() (err error) {
	for l.log == nil || l.state.Opened.IsZero() && !l.state.Over {
		if l.log == nil || errors.Is(err, share.ErrReopen) {
			l.open(turn.Start{Now: true})
		} else if err != nil {
			return err
		}
		_, l.state, err = l.log.Next(l.ctx, time.Time{})
		if l.state.Status.Terminated {
			return errTerminated
		}
	}
	return nil
}
