package stream

import (
	"context"
	"slices"
	"time"
)

// Pending returns the tool calls that still wait for an answer, oldest first.
// Answered and interrupted calls are not among them.
//
// A caller that resumes passes its cursor, and then gets every waiting call from
// before it, even if that means waiting for the list to catch up. Otherwise pass "".
// An answer that another process sent in the last 10 seconds may not be known yet.
func (s *Session) Pending(ctx context.Context, seen Cursor) ([]ToolCall, error) {
	from, err := seen.position(s.id)
	if err != nil {
		return nil, err
	}
	if err := s.check(); err != nil {
		return nil, err
	}
	deadline := time.Now().Add(listLag)
	for pause := firstRelist; ; pause *= 4 {
		lagOver := !time.Now().Before(deadline)
		recent := s.client.sent.since(s.id, time.Now().Add(-listLag))
		calls, newest, err := s.unanswered(ctx, recent)
		if err != nil {
			return nil, err
		}
		interrupted := len(calls) > 0 && slices.ContainsFunc(recent, func(in sentInput) bool {
			return in.kind == kindInterrupt && (in.stamp == 0 || in.stamp > newest)
		})
		if lagOver || newest >= from.mark.Newest && !interrupted {
			return s.unlessTerminated(ctx, calls)
		}
		if err := sleep(ctx, min(pause, time.Until(deadline))); err != nil {
			return nil, err
		}
	}
}

// unanswered reads the log back to the last point at which nothing was pending.
func (s *Session) unanswered(ctx context.Context, recent []sentInput) (calls []ToolCall, newest int64, err error) {
	answered, required, stoppedThreads := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, in := range recent {
		answered[in.answers] = true
	}
	defer func() { slices.Reverse(calls) }()
	for page, err := range s.listBack(ctx) {
		if err != nil {
			return nil, 0, err
		}
		newest = max(newest, newestOf(page.events))
		for i := range page.events { // an answer may be stamped before its call
			answered[answeredCall(&page.events[i])] = true
		}
		for _, e := range slices.Backward(page.events) {
			reason, idle := e.StopReason()
			for _, id := range reason.CallIDs {
				required[id] = true
			}
			if idle && reason.Type != "requires_action" || e.kind == kindTerminated {
				return calls, newest, nil
			}
			if e.kind == kindInterrupt && e.stamp != 0 {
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
func (s *Session) unlessTerminated(ctx context.Context, calls []ToolCall) ([]ToolCall, error) {
	if len(calls) == 0 {
		return nil, nil
	}
	if status, err := s.status(ctx); err != nil || status == "terminated" {
		return nil, err
	}
	return calls, nil
}

// answeredCall returns the id of the call that e answers, if any.
func answeredCall(e *Event) string {
	if confirmation, ok := e.Confirmation(); ok {
		return confirmation.CallID
	}
	result, _ := e.ToolResult()
	return result.CallID
}
