package turn

import (
	"slices"

	"github.com/agentstream/agentstream/backfill"
)

const (
	// maxMatched is the largest window that a cursor is matched to.
	maxMatched = 1 << 20
	// maxOutliers is how many events are tried as delivered out of their place.
	maxOutliers = 64
)

// A matcher works out which events a cursor's mark stands for. Until it knows, it holds the log back.
//
// Invariant: keys and stamps are the events that the mark may count, in log order.
// held is the log since the floor, unless that overflowed.
type matcher struct {
	mark   backfill.Mark
	keys   []backfill.Key
	stamps []int64
	// outliers may have been carried far from where they are listed: those from before
	// the origin, and the newest, whose stamp may be ahead.
	outliers []backfill.Event

	held       []backfill.Event
	cost       int
	overflowed bool
	newest     int64 // of all the events that are not inputs
	passed     int64 // the second newest, which one stamp in the future does not move
	news       bool  // the log has something that the mark cannot count
}

// add takes the next event. counted says that a mark would have it, if it was yielded.
func (m *matcher) add(e *backfill.Event, counted bool) {
	inWindow := counted && e.Stamp != 0 && e.Stamp <= m.mark.Newest
	if inWindow && (e.Via == backfill.Earlier || e.Stamp == m.mark.Newest) {
		m.outliers = append(m.outliers[max(0, len(m.outliers)-maxOutliers):], backfill.Event{Key: e.Key, Stamp: e.Stamp})
	}
	switch {
	case e.Via == backfill.Earlier:
	case inWindow:
		m.keys, m.stamps = append(m.keys, e.Key), append(m.stamps, e.Stamp)
	case counted && e.Kind != backfill.Break:
		m.news = true
	}
	if !e.Kind.Input() {
		m.passed, m.newest = max(m.passed, min(m.newest, e.Stamp)), max(m.newest, e.Stamp)
	}
	if m.cost += e.Cost(); m.cost > backfill.HoldLimit {
		m.held, m.overflowed = nil, true
	} else {
		m.held = append(m.held, *e)
	}
}

// short reports whether the log has fewer events than the mark counts.
func (m *matcher) short() bool { return len(m.keys) < int(m.mark.Count) }

// hopeless reports whether more of the log could not lead to a match.
func (m *matcher) hopeless() bool {
	return max(len(m.keys), int(m.mark.Count)) > maxMatched || m.passed-backfill.Overlap > m.mark.Newest
}

// match adds the delivered events to a window, if it can tell which they are.
func (m *matcher) match(window *backfill.Window) bool {
	if matchInto(window, m.mark, m.keys, m.stamps) {
		return true
	}
	for _, outlier := range m.outliers {
		mark, keys, stamps := m.mark, m.keys, m.stamps
		mark.Count, mark.Sum = mark.Count-1, mark.Sum^outlier.Key
		if i := slices.Index(keys, outlier.Key); i >= 0 {
			keys, stamps = slices.Concat(keys[:i], keys[i+1:]), slices.Concat(stamps[:i], stamps[i+1:])
		}
		if matchInto(window, mark, keys, stamps) {
			add(window, outlier.Key, outlier.Stamp)
			return true
		}
	}
	return false
}

func matchInto(window *backfill.Window, mark backfill.Mark, keys []backfill.Key, stamps []int64) bool {
	undelivered, ok := mark.Match(keys)
	for i := 0; ok && i < len(keys); i++ {
		if _, skip := slices.BinarySearch(undelivered, i); !skip {
			add(window, keys[i], stamps[i])
		}
	}
	return ok
}

func add(window *backfill.Window, key backfill.Key, stamp int64) {
	if !window.Has(key) {
		window.Add(key, stamp)
	}
}
