package backfill

import (
	"math"
	"time"
)

// A Start says where a log begins. The zero value is the session's first event.
type Start struct {
	// Floor asks for every event stamped from here on.
	Floor int64
	// Since, if set, asks instead for every event committed from then on, by the local clock.
	Since time.Time
	// Now asks instead for every event committed once the stream is open.
	Now bool
	// Thread says that the log is a thread's, whose list ignores a floor: see [Trail].
	Thread bool
}

// A State says how far the events that a log has given out speak for the session.
// Its times are on the local clock.
type State struct {
	// From is the stamp from which the log is whole, or [NoStamp] until that is known.
	From int64
	// Opened is when the present stream opened, or the zero time if there is none.
	Opened time.Time
	// Live says that the stream is proven, and has carried the newest event.
	Live bool
	// Behind says that more events are known to be on their way.
	Behind bool
	// Unread says that the stream has brought more, which has not been looked at.
	Unread bool
	// Lagging says that no pass has shown the last event that a stream carried.
	Lagging bool
	// Partial says that the events so far stop in the middle of a pass.
	Partial bool
	// Over says that the log has come to the session's termination or deletion.
	Over bool
	// Listed is when the last whole pass began.
	Listed time.Time
	// Covered is an instant before which every commit has been given out.
	Covered time.Time
	// Skew is the server's clock, less the local one. It can be a second or two too low.
	Skew time.Duration
	// Status is left for whoever does the I/O to fill in.
	Status Status
}

// NoStamp is later than every stamp.
const NoStamp int64 = math.MaxInt64

// A Status is what the API has said of the session since the log's last news.
type Status struct {
	News       time.Time // when the log last gave out anything new, or else when it began
	Asked      time.Time // when the last answer was asked for, or the zero time
	Idle       bool      // that answer
	Busy       time.Time // when the last answer other than "idle" was asked for
	Terminated bool      // any answer has said so
}

// A Need is what a reader has to learn before it can go on. The zero value is nothing.
type Need struct {
	// List asks for passes until an instant is covered.
	List Schedule
	// Status asks for the session's status, as of this time or later.
	Status time.Time
}

// Join returns a need that covers both n and other.
func (n Need) Join(other Need) Need {
	return Need{n.List.Join(other.List), Later(n.Status, other.Status)}
}
