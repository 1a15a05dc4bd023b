package stream

import (
	"context"
	"slices"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/follow"
	"github.com/agentstream/agentstream/internal/turn"
)

// LastTurns has [Session.Events] or [Session.Ask] start n turns back, rather than at the
// session's start. A turn that is under way counts as one, and is included even if n is 0.
// Turns are counted by their idles, so one that paused for a workflow run or a subagent
// counts as several. A cursor in [After] comes first, so a loop that resumes can pass both.
func LastTurns(n int) Option { return func(o *options) { o.lastTurns = &n } }

// turnsBack returns the position that is n turns before the list's end.
func (s *Session) turnsBack(ctx context.Context, n int) (turn.Position, error) {
	query := follow.Query{Types: []string{"session.status_running", "session.status_idle"}, Backwards: true}
	working := false // since the idle before
	for page, err := range s.reader(ctx, 0).Pages(ctx, query) {
		if err != nil {
			return turn.Position{}, err
		}
		for _, e := range slices.Backward(page.Events) {
			if e.Kind == backfill.Idle && e.Stamp != 0 {
				if working {
					n--
				}
				if n <= 0 {
					return turn.AfterIdle(s.id, &e), nil
				}
			}
			working = e.Kind == backfill.Running || working && e.Kind != backfill.Idle
		}
	}
	return turn.Open("", s.id)
}
