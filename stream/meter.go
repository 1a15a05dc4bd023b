package stream

import (
	"context"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/follow"
)

// A snapshot is a session.usage: the session's running total.
type snapshot struct {
	Usage
	stamp int64
}

func snapshotOf(e Event) snapshot {
	usage, _ := e.Usage()
	return snapshot{usage, e.ProcessedAt.UnixMicro()}
}

// plus adds sign times other's counts to u's.
func (u Usage) plus(other Usage, sign int64) Usage {
	return Usage{
		InputTokens: u.InputTokens + sign*other.InputTokens, OutputTokens: u.OutputTokens + sign*other.OutputTokens,
		CacheReadTokens: u.CacheReadTokens + sign*other.CacheReadTokens, CacheCreationTokens: u.CacheCreationTokens + sign*other.CacheCreationTokens,
		Cost: u.Cost + sign*other.Cost, Currency: u.Currency, ActiveTime: u.ActiveTime + time.Duration(sign)*other.ActiveTime,
	}
}

// A meter gathers what a turn's events say of its usage. Cost and time come only as running
// totals, so the turn's own share also takes the total from before it: the baseline.
type meter struct {
	after       int64 // the stamp up to which an earlier reader has had the events
	first, last snapshot
	began       time.Time // when the first event came
	requests    Usage     // the sum of the turn's own
	beforeFirst Usage     // that sum when first came
}

func (m *meter) add(e Event) {
	if m.began.IsZero() {
		m.began = time.Now()
	}
	switch usage, ok := e.Usage(); {
	case !ok, e.ProcessedAt.UnixMicro() <= m.after && m.after != 0:
	case !usage.Cumulative:
		m.requests = m.requests.plus(usage, 1)
	case !m.first.Cumulative:
		m.first, m.beforeFirst = snapshotOf(e), m.requests
		fallthrough
	default:
		m.last = snapshotOf(e)
	}
}

// precedes reports whether a total is from before the turn's first.
func (m *meter) precedes(s snapshot) bool {
	growth := m.first.plus(s.Usage, -1)
	least := min(growth.InputTokens, growth.OutputTokens, growth.Cost, int64(growth.ActiveTime))
	most := max(growth.InputTokens, growth.OutputTokens, growth.Cost, int64(growth.ActiveTime))
	return least >= 0 && (most > 0 || s.stamp < m.first.stamp) // totals are surer than stamps
}

// explains reports whether the turn's own requests lead from a total to the turn's first, which
// shows that no other came between. They do not if subagents worked, or the turn was joined.
func (m *meter) explains(s snapshot) bool {
	sum := s.plus(m.beforeFirst, 1)
	return m.precedes(s) && sum.InputTokens == m.first.InputTokens && sum.OutputTokens == m.first.OutputTokens
}

// usageOf returns a turn's usage. unfinished says that the turn will go on.
func (s *Session) usageOf(ctx context.Context, m *meter, unfinished bool) Usage {
	if !m.last.Cumulative {
		if unfinished {
			return Usage{} // the next total will have it
		}
		return m.requests
	}
	baseline := s.client.sent.swapTotal(s.id, m.last)
	if m.explains(snapshot{}) {
		baseline = snapshot{}
	} else if !m.explains(baseline) {
		var err error
		if baseline, err = s.listBaseline(ctx, m); err != nil {
			return m.requests // the answer is worth more than the figure
		}
	}
	return m.last.plus(baseline.Usage, -1)
}

// listBaseline lists until it is sure to have the total from before a turn.
func (s *Session) listBaseline(ctx context.Context, m *meter) (baseline snapshot, err error) {
	ctx, stop := s.client.bind(ctx)
	defer stop(nil)
	ctx, cancel := context.WithTimeout(ctx, backfill.Lag+5*time.Second)
	defer cancel()
	err = s.poll(ctx, m.began, func(asked time.Time) (reached bool, err error) {
		baseline, reached, err = m.search(ctx, s.reader(ctx, fewAttempts))
		return reached || m.explains(baseline) || asked.Sub(m.began) >= backfill.Lag, err
	})
	return baseline, err
}

// search returns the newest listed total that precedes the turn, and whether the list has reached the turn.
func (m *meter) search(ctx context.Context, reads follow.Reader) (baseline snapshot, reached bool, err error) {
	query := follow.Query{Types: []string{"session.usage"}, Ceiling: m.first.stamp + backfill.MaxEarly, Backwards: true}
	for page, err := range reads.Pages(ctx, query) {
		if err != nil {
			return baseline, false, err
		}
		for _, e := range slices.Backward(page.Events) {
			if e.Kind != backfill.Usage {
				continue
			}
			if total := snapshotOf(publicEvent(&e)); m.precedes(total) {
				return total, reached, nil
			}
			reached = true
		}
	}
	return baseline, reached, nil
}
