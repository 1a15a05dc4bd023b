package backfill

import "time"

const (
	// Overlap is how far behind the newest stamp a pass must start, in
	// microseconds. Stamps can run backwards, so starting at the newest loses events.
	Overlap int64 = 30_000_000

	// MaxEarly is how far a stamp may run backwards, in microseconds.
	MaxEarly int64 = 20_000_000

	// Near is how close two stamps are, in microseconds, when their order may be an accident.
	Near int64 = 2_000_000

	// Lag is how far the list is taken to lag where only time can tell: for order,
	// and for knowing that an event is absent.
	Lag = 10 * time.Second

	// LongLag replaces Lag when the list is seen to lag by more.
	LongLag = 3 * time.Minute

	// HoldLimit bounds, by [Event.Cost], the events that any one stage holds back.
	HoldLimit = 8 << 20
)
