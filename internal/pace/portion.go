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
// top of the portion to the classes above it. Since a backlog can take the rest in an instant, turns that
// start may also borrow, up to half of an equal part: the backlog then waits until that is paid back.
func (p Portion) admits(c class, used *usage, limit int) bool {
	ceiling := [...]float64{starting: 1, inTurn: 7.0 / 8, replaying: 3.0 / 4}[c]
	return p.Members == 0 || float64(len(used.recent)) < ceiling*p.Reads || c == starting && 2*used.starting*p.Members < limit
}

// interval returns the time between reads that spend a fraction of the portion.
func (p Portion) interval(fraction float64) time.Duration {
	return time.Duration(float64(time.Minute) / (fraction * p.Reads))
}
