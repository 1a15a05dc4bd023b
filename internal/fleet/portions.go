package fleet

import (
	"slices"
	"time"

	"github.com/agentstream/agentstream/internal/pace"
)

// portions makes a member's portion shrink at once, and grow only when a few reports in a row agree. Otherwise
// all could take the same spare reads: when they get busy in the same instant, or the store has lost the roster.
type portions struct {
	limit  int
	recent []bound
	kept   pace.Portion // for while the store is down: the last that has been worked out, or else the whole
}

// A bound is a portion that is not to be exceeded until a time.
type bound struct {
	pace.Portion
	until time.Time
}

// newcomers returns the portion of a member that does not yet know the others: as if they were seven.
func (ps *portions) newcomers() pace.Portion {
	const members = 8
	return pace.Portion{Reads: float64(ps.limit) / members, Members: members}
}

// add takes a bound for two and a half beats, and returns the tightest that now holds.
func (ps *portions) add(p pace.Portion, now time.Time, beat time.Duration) pace.Portion {
	ps.recent = slices.DeleteFunc(ps.recent, func(b bound) bool { return now.After(b.until) })
	ps.recent = append(ps.recent, bound{p, now.Add(beat * 5 / 2)})
	for _, b := range ps.recent {
		p.Reads, p.Members = min(p.Reads, b.Reads), max(p.Members, b.Members)
	}
	return p
}

// learn is add, for a portion that has been worked out from the roster.
func (ps *portions) learn(p pace.Portion, now time.Time, beat time.Duration) pace.Portion {
	ps.kept = p
	return ps.add(p, now, beat)
}
