package stream

import "github.com/agentstream/agentstream/internal/turn"

// A Cursor names a place in one session, for [After]. It is 96 URL-safe
// characters, stays valid in later releases, and holds no text of the session.
//
// It is safe to take one from a browser: a cursor grants no access, and a
// damaged or foreign one gives [ErrCursor].
type Cursor string

// Cursor returns the place just after e. A preview has the cursor of the event
// before it, and an input that [Session.Send] returned has one that follows its turn.
// It is empty for an Event from anywhere else.
func (e Event) Cursor() Cursor { return Cursor(e.after.Cursor()) }

// StopReason returns the stop reason of the turn that had ended at c, or
// "terminated". It is empty in mid-turn, and for a reason this package does not know.
func (c Cursor) StopReason() string { return turn.StopReason(string(c)) }
