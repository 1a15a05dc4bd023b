package pace

import "time"

// usage counts the reads of the last minute: in all, for each session, and for turns that were starting.
//
// Invariant: recent is in time order, and bySession and starting count its entries.
type usage struct {
	recent    []read
	bySession map[string]int
	starting  int
	most      int // entries. No decision depends on a count that high
}

type read struct {
	at      time.Time
	session string
	class   class
}

func (u *usage) add(r read) {
	if u.bySession == nil {
		u.bySession = map[string]int{}
	}
	u.recent = append(u.recent, r)
	if u.bySession[r.session]++; r.class == starting {
		u.starting++
	}
}

// total forgets the reads that are over a minute old, and counts the rest.
func (u *usage) total(now time.Time) int {
	for len(u.recent) > u.most || len(u.recent) > 0 && !now.Before(u.nextFree()) {
		r := u.recent[0]
		if u.bySession[r.session]--; u.bySession[r.session] == 0 {
			delete(u.bySession, r.session)
		}
		if u.recent = u.recent[1:]; r.class == starting {
			u.starting--
		}
	}
	return len(u.recent)
}

// nextFree returns when the oldest read stops counting. There must be one.
func (u *usage) nextFree() time.Time { return u.recent[0].at.Add(time.Minute) }
