package turn

import (
	"slices"

	"github.com/agentstream/agentstream/backfill"
)

const (
	// maxMatched is the largest window that a cursor is matched to.
	maxMatched = 1 << 20
	// maxStrays is how many events from before the origin are tried as delivered.
	maxStrays = 64
)

// A matcher works out which events a cursor's mark stands for. Until it knows, it holds the log back.
//
// Invariant: keys and stamps are the events that the mark may count, in log order.
// held is the log since the floor, unless that overflowed.
type matcher struct {
	mark   backfill.Mark
	keys   []backfill.Key
	stamps []int64
	// strays are listed before the origin. The stream may have carried one after it.
	strays []backfill.Event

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
	switch {
	case e.Via == backfill.Earlier && inWindow:
		m.strays = append(m.strays[max(0, len(m.strays)-maxStrays):], backfill.Event{Key: e.Key, Stamp: e.Stamp})
	case inWindow:
		m.keys, m.stamps = append(m.keys, e.Key), append(m.stamps, e.Stamp)
	case counted && e.Kind != backfill.Break && e.Via != backfill.Earlier:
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

// hopeless reports whether more of the log could not lead to a match.
func (m *matcher) hopeless() bool {
	return max(len(m.keys), int(m.mark.Count)) > maxMatched || m.passed-backfill.Overlap > m.mark.Newest
}

// match adds the delivered events to a window, if it can tell which they are.
func (m *matcher) match(window *backfill.Window) bool {
	undelivered, ok := m.mark.Match(m.keys)
	for _, stray := range m.strays {
		if ok {
			break
		}
		without := m.mark
		without.Count, without.Sum = without.Count-1, without.Sum^stray.Key
		if undelivered, ok = without.Match(m.keys); ok {
			window.Add(stray.Key, stray.Stamp)
		}
	}
	for i := 0; ok && i < len(m.keys); i++ {
		if _, skip := slices.BinarySearch(undelivered, i); !skip && !window.Has(m.keys[i]) {
			window.Add(m.keys[i], m.stamps[i])
		}
	}
	return ok
}
