package backfill

import (
	"strconv"
	"time"
)

// An Event is what a [Merge] needs to know of an event, with the event itself.
type Event struct {
	ID, Type    string
	ProcessedAt time.Time
	Raw         []byte

	// Key is the hash of the id. An event with no id is known by its content and
	// its stamp, and a preview has the key of the event that it previews.
	Key Key
	// Answers is the key of the tool call that a result or a confirmation is for, or 0.
	Answers Key
	// Stamp is ProcessedAt, or 0 if there is none.
	Stamp int64
	// Floor is set by a Merge: a reader that has had this event and all before it
	// can go on from there. On the way in, it is a limit for the floor, if not 0.
	Floor int64
	Kind  Kind
	Via   Via
	// NamesThread says that it has a session_thread_id.
	NamesThread bool

	settled   bool // see pass
	misplaced bool // see hold.add
}

// A Kind is what an event's type says about the session.
type Kind uint8

// The kinds of event. The last four are inputs.
const (
	Other Kind = iota // says nothing: it can come at any time
	Work              // only an agent in mid-turn emits it
	Usage             // comes at the end of a turn, and never opens one

	Running
	Rescheduled
	Blocked // an idle with requires_action
	Idle    // any other idle: it may close a turn
	Terminated
	Deleted

	ThreadCreated
	ThreadRunning
	ThreadStopped
	RunCreated // of a workflow run
	RunEnded

	PreviewStart
	PreviewDelta
	// A Break is not an event: a stream was lost here, and its previews with it. If it
	// is Earlier, the log begins here, and what the list gave so far is from before.
	Break

	Prompt // an input that starts a turn
	Answer // to a tool call
	Interrupt
	System
)

// Input reports whether a client sends events of this kind.
func (k Kind) Input() bool { return k >= Prompt }

// Preview reports whether k is a piece of an event that is still being written.
func (k Kind) Preview() bool { return k == PreviewStart || k == PreviewDelta }

// Status reports whether k sets the session's status.
func (k Kind) Status() bool { return k >= Running && k <= Terminated }

// Works reports whether k shows that an agent is in mid-turn.
func (k Kind) Works() bool { return k == Work || k == RunCreated || k == ThreadCreated }

// Ends reports whether a reader may stop at an event of this kind.
func (k Kind) Ends() bool { return k == Idle || k == Terminated }

// A Via says how an event came, and so what its place in a log means.
type Via uint8

// The ways in which an event comes. The first two are in order; the others are not.
const (
	Carried Via = iota // a stream carried it, so its place is exact
	Listed             // it has the place that the list gave it
	Queued             // the list shows this input with no stamp, and so with no place yet
	Ahead              // a stream carried it past a gap that is still open; it will come again, in order
	Earlier            // it is from before the log's origin
)

// Cost estimates the memory that holding e takes.
func (e *Event) Cost() int { return len(e.Raw) + 192 }

// Identity is the same for the copies of an input with and without its stamp.
func (e *Event) Identity() Key {
	if e.ID != "" || e.Stamp == 0 {
		return e.Key
	}
	return e.Key ^ StampKey(e.Stamp)
}

// StampKey is what a stamp adds to the key of an event with no id.
func StampKey(stamp int64) Key { return KeyOf(strconv.FormatInt(stamp, 10)) }
