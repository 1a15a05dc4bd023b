package pace

import "time"

// A class says who waits for a read. The lower goes first.
type class uint8

const (
	starting class = iota // a turn that is just being sent, and its session's viewers
	inTurn
	replaying
)

// A Portion is one Client's part of the allowance.
type Portion struct {
	// Reads is how many it may make a minute. It is positive.
	Reads float64
	// Members counts the Clients of its fleet, itself included. It is 0 if there is no other, nor any
	// read of one. Then only the API's refusals hold it to Reads, since its limit may be higher.
	Members int
	// Others is how many reads they have made in the last minute.
	Others int
}

// admits reports whether a read of a class fits, given those of the last minute. A backlog leaves the
// top of the portion to the classes above it. Turns that start may also borrow, up to
// half of an equal part: the backlog then waits until that is paid back.
func (p Portion) admits(c class, used *usage, limit int) bool {
	ceiling := [...]float64{starting: 1, inTurn: 7.0 / 8, replaying: 3.0 / 4}[c]
	return p.Members == 0 || float64(len(used.recent)) < ceiling*p.Reads || c == starting && 2*used.starting*p.Members < limit
}

// interval returns the time between reads that spend a fraction of the portion.
func (p Portion) interval(fraction float64) time.Duration {
	return time.Duration(float64(time.Minute) / (fraction * p.Reads))
}

// A flow spreads a backlog over the minute, so that it neither stalls nor leaves nothing for what comes later.
// It runs at three quarters of the portion, after a burst of one quarter. Every read counts in it.
type flow struct{ due time.Time }

// The flow may be this far behind the present, and turns that start may put it this far ahead.
const flowBurst, flowDebt = time.Minute / 3, 10 * time.Second

func (f *flow) add(p Portion, now time.Time) {
	f.due = now.Add(min(max(f.due.Sub(now), -flowBurst)+p.interval(3.0/4), flowDebt))
}

// holds reports whether a read of a class must wait until the flow is due.
func (f *flow) holds(c class, p Portion, now time.Time) bool {
	return p.Members > 0 && c != starting && now.Before(f.due)
}
