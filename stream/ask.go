package stream

import (
	"context"
	"errors"
	"fmt"

	"github.com/agentstream/agentstream/internal/follow"
	"github.com/agentstream/agentstream/internal/turn"
)

// A Result is what a turn came to.
type Result struct {
	// Text is the agent's answer: the last message of a turn that ended with "end_turn". It is
	// empty if the turn was interrupted, or called a tool after that message.
	Text string
	// Partial is the agent's last message when that is not an answer.
	Partial string
	// StopReason is the last idle's, or "terminated", or "requires_action" if the turn waits for
	// Pending. It is empty if there was no turn: an interrupt found nothing to stop, or a cursor had none after it.
	StopReason  string
	StopDetails StopDetails
	// Interrupted says that an interrupt ended the turn, or a subagent's work with no word from the agent since.
	// The API calls that "end_turn" too.
	Interrupted bool
	// Verdict is the grader's last, if the turn had an [Outcome]. If it is unmet, Text is empty.
	Verdict Evaluation
	// Pending has the calls that wait for an answer from you.
	Pending []ToolCall
	// Usage is what the session's total grew by, so the results of a session's turns add up to
	// that total. Where the total before the turn cannot be read, it has only the tokens of the
	// turn's own requests. A repeat with [Once], or a message that joins a turn, reports that
	// turn's again. Total is the session's running total, if the turn has one.
	Usage, Total Usage
	// Cursor is just after the turn, or after the last event so far if the turn waits. After
	// any error but [ErrStopped] it is where this call began, and is empty if nothing was sent.
	Cursor Cursor
}

// Ask sends input, and returns what its turn comes to. It is [Session.Turn] with
// [UntilAction], for callers that do not need the events.
//
// If the session waits for an answer that none of its [Tools] gives, Ask returns with
// [Result.Pending] and no error. Ask again with the answers, such as [Allow], at any later
// time and in any process, to finish the turn.
//
// A turn that ends without an answer gives [ErrStopped], with the Result. Other errors are
// those of Turn. To follow a turn that has been sent already, pass the zero Input, and
// [After] or [LastTurns]. Messages that are sent to one session at the same time can
// share a turn, and so its Result.
func (s *Session) Ask(ctx context.Context, input Input, opts ...Option) (Result, error) {
	o := applyOptions(opts)
	if o.follow {
		return Result{}, notSent(errors.New("stream: Ask is for one turn, and cannot Follow"))
	}
	o.untilAction = true
	return s.ask(ctx, input, o)
}

// Wait returns what the turn at a cursor comes to, once it has ended. Unlike [Session.Ask], it goes
// on while the session waits for answers, whoever gives them, and it has no default time limit.
func (s *Session) Wait(ctx context.Context, cursor Cursor, opts ...Option) (Result, error) {
	o := applyOptions(append([]Option{TimeLimit(0)}, opts...))
	if o.after, o.follow = cursor, false; cursor == "" {
		return Result{}, fmt.Errorf("%w: it is empty", ErrCursor)
	}
	return s.ask(ctx, Input{}, o)
}

func (s *Session) ask(ctx context.Context, input Input, o options) (Result, error) {
	o.unread, o.previews = true, false
	from, _ := turn.Open(string(o.after), s.id) // the loop reports a bad one
	t := &tally{Cursor: o.after, start: o.after, meter: meter{after: from.Newest()}}
	l := &loop{session: s, opts: o, yield: func(e Event, _ error) bool {
		t.add(e)
		return true
	}}
	var err error
	if o.resumes() && input.err == nil && len(input.events) == 0 {
		err = l.events(ctx)
	} else {
		err = (&turnCall{opts: o, input: input}).run(ctx, l)
	}
	if err != nil {
		return Result{Partial: t.message.Text(), Cursor: t.start}, err
	}
	if t.StopReason == "end_turn" {
		t.recall(ctx, s)
	}
	result := t.result(l.action)
	if l.log != nil && (l.action || result.StopReason != "end_turn") {
		result.Pending = publicCalls(l.log.pending())
	}
	result.Usage, result.Total = s.usageOf(ctx, &t.meter, l.action), t.meter.last.Usage
	return result, t.stopped(&result)
}

// A tally works out a Result from a turn's events.
//
// Invariant: message is the last one, and final says that nothing since has shown it not to be the answer.
type tally struct {
	Result
	message Event
	final   bool
	unmet   bool
	failure *SessionError
	meter   meter
	start   Cursor
	last    Event
}

func (t *tally) add(e Event) {
	if t.last = e; t.start == "" {
		t.start = e.Cursor()
	}
	t.meter.add(e)
	switch e.Type {
	case "agent.message":
		t.message, t.final, t.Interrupted = e, true, false
	case "agent.tool_use", "agent.mcp_tool_use", "agent.custom_tool_use":
		t.final = t.final && e.ThreadID != "" // a subagent's call says nothing of that
	case "user.message", "user.define_outcome":
		t.Interrupted = false
	case "user.interrupt":
		t.Interrupted = true // a thread's too, unless the agent has more to say
	case turn.VerdictType:
		t.Verdict, _ = e.Evaluation()
	case "session.error":
		failure, _ := e.SessionError()
		t.failure = &failure
	case "session.status_running":
		if t.Cursor.StopReason() != "" { // a cursor from a turn's end can have several turns after it
			t.Result, t.message, t.failure = Result{}, Event{}, nil
		}
		t.StopReason = ""
	case "session.status_idle":
		reason, _ := e.StopReason()
		t.StopReason, t.StopDetails, t.Cursor = reason.Type, reason.Details, e.Cursor()
	case "session.status_terminated":
		t.StopReason = "terminated"
	}
}

// recall lists what an outcome's turn had before the loop began: a verdict that it is unmet, or the message that was graded.
func (t *tally) recall(ctx context.Context, s *Session) {
	newest := func(typ string) Event {
		ctx, stop := s.client.bind(ctx)
		defer stop(nil)
		query := follow.Query{Types: []string{typ}, Ceiling: t.last.ProcessedAt.UnixMicro(), Limit: 1}
		events, _ := listNewest(ctx, s.reader(ctx, fewAttempts), query, 1) // the turn has ended, with or without it
		if len(events) == 0 {
			return Event{}
		}
		return publicEvent(&events[len(events)-1])
	}
	if t.unmet = turn.UnmetAt(string(t.last.Cursor())); t.unmet && t.Verdict.Result == "" {
		t.Verdict, _ = newest(turn.VerdictType).Evaluation()
	}
	if t.Verdict.Result != "" && t.message.Type == "" && !t.Interrupted {
		t.message, t.final = newest("agent.message"), true
	}
}

// result returns the Result so far. action says that the session waits for the caller.
func (t *tally) result(action bool) Result {
	r := t.Result
	if r.Partial = t.message.Text(); t.last.Type != "" {
		r.Cursor = t.last.Cursor()
	}
	if action && (r.StopReason == "" || r.StopReason == "end_turn") {
		r.StopReason = "requires_action"
	}
	if r.StopReason == "end_turn" && t.final && !r.Interrupted && !t.unmet {
		r.Text, r.Partial = r.Partial, ""
	}
	return r
}

// stopped returns the error that goes with a result, or nil.
func (t *tally) stopped(r *Result) error {
	err := fmt.Errorf("%w: %q", ErrStopped, r.StopReason)
	switch r.StopReason {
	case "end_turn":
		if r.Interrupted || !t.unmet {
			return nil
		}
		return fmt.Errorf("%w: the outcome was not met: %q", ErrStopped, r.Verdict.Result)
	case "", "requires_action":
		return nil
	case "terminated":
		err = fmt.Errorf("%w: %w", ErrStopped, ErrTerminated)
	}
	if t.failure != nil {
		return fmt.Errorf("%w, after %w", err, *t.failure)
	}
	return err
}
