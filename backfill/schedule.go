package backfill

import "time"

// A Schedule says when to list while something is awaited from the list. It lists
// at once, then after 100 ms, doubling, which keeps a wait within twice the list's
// lag. The zero value awaits nothing.
type Schedule struct {
	// Since is when the waiting began.
	Since time.Time
	// Cover is the instant before which every commit is wanted. A pass covers it
	// if it begins [Lag] later.
	Cover time.Time
}

// Join returns a schedule that serves both s and other.
func (s Schedule) Join(other Schedule) Schedule {
	return Schedule{Later(s.Since, other.Since), Later(s.Cover, other.Cover)}
}

// Next returns when to list, given when the last pass began. When reads are
// scarce it lists at 0, 2 and 10 seconds instead.
func (s Schedule) Next(last time.Time, scarce bool) time.Time {
	least, growth, most := 100*time.Millisecond, time.Duration(1), Lag
	if scarce {
		least, growth, most = 2*time.Second, 4, 3*Lag
	}
	waited := min(max(last.Sub(s.Since), 0), most)
	next := last.Add(min(max(least, growth*waited), most))
	if covers := s.Cover.Add(Lag); covers.After(last) && covers.Before(next) {
		return covers
	}
	return next
}

// Again returns when to ask for the status again, given when the waiting began and
// when it was last asked for: at once, then after a second, doubling to two minutes.
func Again(since, last time.Time) time.Time {
	if last.Before(since) {
		return since
	}
	return last.Add(min(max(last.Sub(since), time.Second), 2*time.Minute))
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Sooner returns the sooner of two times, where the zero time stands for never.
func Sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
