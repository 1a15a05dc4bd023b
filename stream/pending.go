package stream

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/follow"
	"github.com/agentstream/agentstream/internal/pace"
	"github.com/agentstream/agentstream/internal/turn"
)

// Pending returns the tool calls that still wait for an answer, oldest first.
// Answered and interrupted calls are not among them.
//
// A caller that resumes passes its cursor, and then gets every waiting call from
// before it, even if that means waiting for the list to catch up. Otherwise pass "".
// An answer that another process sent in the last 10 seconds may not be known yet.
func (s *Session) Pending(ctx context.Context, seen Cursor) ([]ToolCall, error) {
	from, err := turn.Open(string(seen), s.id)
	if err = cmp.Or(err, s.check()); err != nil {
		return nil, err
	}
	ctx, stop := s.client.bind(ctx)
	defer stop(nil)
	calls, err := s.pending(ctx, from.Newest())
	if err != nil {
		return nil, cmp.Or(interrupted(ctx), err)
	}
	return calls, nil
}

// pending lists until the list has reached a stamp and this Client's interrupts, or has had its time.
func (s *Session) pending(ctx context.Context, stamp int64) ([]ToolCall, error) {
	const attempts = 3 // longer outages are for the caller to sit out
	notify := s.notifier(ctx)
	reads := follow.Reader{Source: &source{session: s, turn: true}, Retrying: func(failure *follow.Temporary, failures int, delay time.Duration) bool {
		again := failures < attempts || failure.Limited
		if again {
			notify(follow.Notice{Err: failure.Err, Delay: delay})
		}
		return again
	}}
	schedule := backfill.Schedule{Since: time.Now(), Cover: time.Now()}
	for {
		began := time.Now()
		recent := slices.DeleteFunc(s.client.sent.all(s.id), func(in sentInput) bool { return began.Sub(in.At) > backfill.Lag })
		calls, newest, err := unanswered(ctx, reads, recent)
		if err != nil {
			return nil, err
		}
		interrupted := len(calls) > 0 && slices.ContainsFunc(recent, func(in sentInput) bool {
			return in.Kind == backfill.Interrupt && (in.Stamp == 0 || in.Stamp > newest)
		})
		lag := backfill.Lag
		if newest < stamp {
			lag = backfill.LongLag
		}
		if newest >= stamp && !interrupted || began.Sub(schedule.Cover) >= lag {
			return unlessTerminated(ctx, reads, calls)
		}
		if err := pace.Sleep(ctx, time.Until(schedule.Next(began, s.client.pacer.Scarce()))); err != nil {
			return nil, err
		}
	}
}

// unanswered reads the log back to the last point at which nothing was pending.
func unanswered(ctx context.Context, reads follow.Reader, recent []sentInput) (calls []ToolCall, newest int64, err error) {
	answered, required, stoppedThreads := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, in := range recent {
		answered[in.answers] = true
	}
	defer func() { slices.Reverse(calls) }()
	for page, err := range reads.Pages(ctx, follow.Query{Backwards: true}) {
		if err != nil {
			return nil, 0, err
		}
		for i := range page.Events { // an answer may be stamped before its call
			newest, answered[answeredCall(publicEvent(&page.Events[i]))] = max(newest, page.Events[i].Stamp), true
		}
		for _, listed := range slices.Backward(page.Events) {
			e := publicEvent(&listed)
			reason, _ := e.StopReason()
			for _, id := range reason.CallIDs {
				required[id] = true
			}
			if listed.Kind.Ends() {
				return calls, newest, nil
			}
			if listed.Kind == backfill.Interrupt && listed.Stamp != 0 {
				thread := e.field("session_thread_id")
				if thread == "" {
					return calls, newest, nil
				}
				stoppedThreads[thread] = true
			}
			call, ok := e.ToolCall()
			if ok && (call.Custom || call.NeedsConfirmation || required[e.ID]) && !answered[e.ID] && !stoppedThreads[e.field("session_thread_id")] {
				calls = append(calls, call)
			}
		}
	}
	return calls, newest, nil
}

// unlessTerminated returns calls, unless an archive, which the log does not show, has ended the wait.
func unlessTerminated(ctx context.Context, reads follow.Reader, calls []ToolCall) ([]ToolCall, error) {
	if len(calls) == 0 {
		return nil, nil
	}
	if status, err := reads.Status(ctx); err != nil || status.Terminated {
		return nil, err
	}
	return calls, nil
}

// answeredCall returns the id of the call that e answers, if any.
func answeredCall(e Event) string {
	if confirmation, ok := e.Confirmation(); ok {
		return confirmation.CallID
	}
	result, _ := e.ToolResult()
	return result.CallID
}
