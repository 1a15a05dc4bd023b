package stream

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/agentstream/agentstream/backfill"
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
	// Raw is the upstream's JSON, whole. Loops may share it: do not modify it.
	Raw json.RawMessage

	key    backfill.Key // for a preview, that of the event it previews
	stamp  int64        // ProcessedAt in microseconds, or 0
	kind   kind
	origin origin
	after  position
}

// An origin says how an event reached the loop.
type origin uint8

const (
	fromStream origin = iota
	fromList
	fromBefore // listed by a hub, and older than the first event that the hub saw
)

// A kind is what an event's type means to the engine.
type kind uint8

const (
	kindOther kind = iota
	kindWork       // only an agent at work emits it
	kindRunning
	kindThreadRunning
	kindRescheduled
	kindIdle
	kindTerminated
	kindDeleted
	kindRunCreated
	kindRunEnded
	kindPreviewStart
	kindPreviewDelta
	kindPrompt // an input that starts a turn
	kindAnswer
	kindInterrupt
	kindSystem
)

func (k kind) input() bool   { return k >= kindPrompt }
func (k kind) preview() bool { return k == kindPreviewStart || k == kindPreviewDelta }
func (k kind) status() bool {
	return k == kindRunning || k == kindRescheduled || k == kindIdle || k == kindTerminated
}

type eventType struct {
	name string
	kind kind
}

// knownTypes also lists the commonest plain types, to save allocating their names.
var knownTypes = func() map[string]eventType {
	types := map[string]eventType{}
	for k, names := range map[kind]string{
		kindRunning:       "session.status_running",
		kindThreadRunning: "session.thread_status_running",
		kindRescheduled:   "session.status_rescheduled",
		kindIdle:          "session.status_idle",
		kindTerminated:    "session.status_terminated",
		kindDeleted:       "session.deleted",
		kindRunCreated:    "workflow_run.created",
		kindRunEnded:      "workflow_run.status_ended",
		kindPreviewStart:  "event_start",
		kindPreviewDelta:  "event_delta",
		kindPrompt:        "user.message user.define_outcome",
		kindInterrupt:     "user.interrupt",
		kindSystem:        "system.message",
		kindWork: `agent.message agent.thinking agent.tool_use agent.tool_result agent.mcp_tool_use
			agent.mcp_tool_result span.model_request_start span.model_request_end
			session.usage session.error session.thread_status_idle`,
	} {
		for name := range strings.FieldsSeq(names) {
			types[name] = eventType{name, k}
		}
	}
	return types
}()

func typeOf(name []byte) eventType {
	if known, ok := knownTypes[string(name)]; ok {
		return known
	}
	t := eventType{name: string(name)}
	switch family, _, _ := strings.Cut(t.name, "."); family {
	case "agent", "span":
		t.kind = kindWork
	case "user":
		t.kind = kindAnswer
	}
	return t
}

// cost estimates the memory that holding e takes.
func (e *Event) cost() int { return len(e.Raw) + 256 }

// queued reports whether e is an input that the server has yet to process.
func (e *Event) queued() bool { return e.stamp == 0 && e.kind.input() }
