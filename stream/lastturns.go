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
// Turns are counted by their idles, so one that paused for a subagent
// counts as several. A cursor in [After] comes first, so a loop that resumes can pass both.
func LastTurns(n int) Option { return func(o *options) { o.lastTurns = &n } }

// turnsBack returns the position that is n turns before the list's end.
func (s *Session) turnsBack(ctx context.Context, n int) (turn.Position, error) {
	query := follow.Query{Types: []string{"session.status_running", "session.status_idle"}, Backwards: true}
	reads := s.reader(ctx, 0)
	runs, err := listRuns(ctx, reads)
	if err != nil {
		return turn.Position{}, err
	}
	working := false // since the idle before
	for page, err := range reads.Pages(ctx, query) {
		if err != nil {
			return turn.Position{}, err
		}
		for _, e := range slices.Backward(page.Events) {
			if e.Kind == backfill.Idle && e.Stamp != 0 && !runs.OpenAt(e.Stamp) {
				if working {
					n, working = n-1, false
				}
				if n <= 0 {
					return turn.AfterIdle(s.id, &e), nil
				}
			}
			working = working || e.Kind == backfill.Running
		}
	}
	return turn.Open("", s.id)
}
