package stream

import (
	"encoding/json"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/turn"
)

// An Event is one entry of a session's log, or a preview. It stays valid after
// the loop moves on. Types that this package does not know pass through whole.
type Event struct {
	// ID is empty for previews, for some interrupts, and for the
	// session.status_terminated that stands for an archive.
	ID string
	// Type is the API's name for the event, such as "agent.message".
	Type string
	// ProcessedAt is the server's stamp. It is zero for previews and for inputs
	// that were still queued, and it can run slightly backwards.
	ProcessedAt time.Time
	// ThreadID is the thread that the event is from or about: the loop's, with [Thread.Events], or
	// else the one that it names. It is empty for most of a session's own.
	ThreadID string
	// Raw is the upstream's JSON, whole. Loops may share it: do not modify it.
	Raw json.RawMessage

	after   turn.Position
	release *release
	edge    turn.Edge
	repeats bool

	crossPosted, subagent bool
}

// CrossPosted reports whether e has a ThreadID, but is not from that thread's own loop: a thread's
// status or call as the session's log has it, or an input for that thread.
func (e Event) CrossPosted() bool { return e.crossPosted }

// MayRepeat reports whether e comes from before the loop's cursor, because that could not be matched
// to the log. Then e has probably been yielded before. The last such event may not say so.
func (e Event) MayRepeat() bool { return e.repeats }

// StartsTurn reports whether e is the session.status_running with which a turn begins, rather
// than one that follows a pause or a retry. A message that joins a turn has none.
func (e Event) StartsTurn() bool { return e.edge == turn.Starts }

// EndsTurn reports whether e is the idle that closes a turn, or a termination in mid-turn.
func (e Event) EndsTurn() bool { return e.edge == turn.Ends }

func publicEvent(e *backfill.Event) Event {
	return Event{ID: e.ID, Type: e.Type, ProcessedAt: e.ProcessedAt, Raw: e.Raw}
}
