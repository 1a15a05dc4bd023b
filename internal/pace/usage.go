package pace

import "time"

// usage counts the reads of the last minute, in all and for each session.
//
// Invariant: recent is in time order, and bySession counts its entries.
type usage struct {
	recent    []read
	bySession map[string]int
}

type read struct {
	at      time.Time
	session string
}

// maxCounted bounds the record. No decision depends on a count above Limit.
const maxCounted = 2 * Limit

func (u *usage) add(session string, now time.Time) {
	if u.bySession == nil {
		u.bySession = map[string]int{}
	}
	u.recent = append(u.recent, read{now, session})
	u.bySession[session]++
}

// total forgets the reads that are over a minute old, and counts the rest.
func (u *usage) total(now time.Time) int {
	for len(u.recent) > maxCounted || len(u.recent) > 0 && now.Sub(u.recent[0].at) >= time.Minute {
		session := u.recent[0].session
		if u.bySession[session]--; u.bySession[session] == 0 {
			delete(u.bySession, session)
		}
		u.recent = u.recent[1:]
	}
	return len(u.recent)
}
