package wire

import (
	"strings"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/scan"
)

type eventType struct {
	name string
	kind backfill.Kind
}

// knownTypes also lists the commonest kinds of work, to save allocating their names.
var knownTypes = func() map[string]eventType {
	types := map[string]eventType{}
	for kind, names := range map[backfill.Kind]string{
		backfill.Other:         "agent.thread_message_received", // a subagent's report can reach an idle session
		backfill.Usage:         "session.usage",
		backfill.Running:       "session.status_running",
		backfill.Rescheduled:   "session.status_rescheduled",
		backfill.Idle:          "session.status_idle",
		backfill.Terminated:    "session.status_terminated",
		backfill.Deleted:       "session.deleted",
		backfill.ThreadCreated: "session.thread_created",
		backfill.ThreadRunning: "session.thread_status_running session.thread_status_rescheduled",
		backfill.ThreadStopped: "session.thread_status_idle session.thread_status_terminated",
		backfill.RunCreated:    "workflow_run.created",
		backfill.RunEnded:      "workflow_run.status_ended",
		backfill.PreviewStart:  "event_start",
		backfill.PreviewDelta:  "event_delta",
		backfill.Prompt:        "user.message user.define_outcome",
		backfill.Interrupt:     "user.interrupt",
		backfill.System:        "system.message",
		backfill.Work: `agent.message agent.thinking agent.tool_use agent.tool_result agent.mcp_tool_use
			agent.mcp_tool_result span.model_request_start span.model_request_end session.error`,
	} {
		for name := range strings.FieldsSeq(names) {
			types[name] = eventType{name, kind}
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
		t.kind = backfill.Work
	case "user":
		t.kind = backfill.Answer
	}
	return t
}

// KindOf returns the kind that goes with an event's type.
func KindOf(name string) backfill.Kind { return typeOf([]byte(name)).kind }

// InThread gives an event the kind that it has in a thread's own log. There the thread's statuses
// play the part of the session's, which say nothing of it unless the session is over.
func InThread(e *backfill.Event, threadID string) {
	switch e.Kind {
	case backfill.Running, backfill.Rescheduled, backfill.Blocked, backfill.Idle, backfill.Usage:
		e.Kind = backfill.Other
	case backfill.ThreadRunning, backfill.ThreadStopped:
		if e.NamesThread && scan.Value(e.Raw).Get("session_thread_id").String() != threadID {
			return
		}
		e.Kind = KindOf(strings.Replace(e.Type, "thread_", "", 1))
		if e.Kind == backfill.Idle && blocks(scan.Value(e.Raw).Get("stop_reason")) {
			e.Kind = backfill.Blocked
		}
	}
}
