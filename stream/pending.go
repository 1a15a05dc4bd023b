package stream

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/calls"
	"github.com/agentstream/agentstream/internal/follow"
	"github.com/agentstream/agentstream/internal/turn"
)

// Pending returns the tool calls that wait for an answer, oldest first. Each has one of its
// flags set. Calls that are denied, answered or interrupted are not among them, nor those
// whose thread has ended.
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
	waiting, err := s.pending(ctx, from.Newest())
	if err != nil {
		return nil, cmp.Or(interrupted(ctx), err)
	}
	return publicCalls(waiting), nil
}

// pending looks back until the list has reached a stamp and this Client's interrupts, or has had its time.
func (s *Session) pending(ctx context.Context, stamp int64) ([]calls.Call, error) {
	reads, began := s.reader(ctx, fewAttempts), time.Now()
	var waiting, stalled []calls.Call
	err := s.poll(ctx, began, func(asked time.Time) (done bool, err error) {
		found, err := lookBack(ctx, reads)
		if err != nil {
			return false, err
		}
		s.client.sent.tell(s.id, &found.Table)
		waiting, stalled = found.Waiting(), found.Stalled()
		interrupted := len(waiting) > 0 && slices.ContainsFunc(s.client.sent.since(s.id, asked.Add(-backfill.Lag)), func(in turn.Sent) bool {
			return in.Kind == backfill.Interrupt && (in.Stamp == 0 || in.Stamp > found.Newest)
		})
		lag := backfill.Lag
		if found.Newest < stamp {
			lag = backfill.LongLag
		}
		sure := found.Newest >= stamp && !interrupted && len(stalled) == 0
		return sure || asked.Sub(began) >= lag, nil
	})
	if err != nil {
		return nil, err
	}
	return byStatus(ctx, reads, waiting, stalled)
}

// byStatus returns the calls that wait, given what the log does not show: an archive ends the
// wait, and a stalled call is the server's unless the session is still idle.
func byStatus(ctx context.Context, reads follow.Reader, waiting, stalled []calls.Call) ([]calls.Call, error) {
	if len(waiting)+len(stalled) == 0 {
		return nil, nil
	}
	switch status, err := reads.Status(ctx); {
	case err != nil, status.Terminated:
		return nil, err
	case status.Idle:
		return append(waiting, stalled...), nil
	}
	return waiting, nil
}
