package exchange

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agentstream/agentstream/internal/scan"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// A Kind says what an [Update] tells.
type Kind uint8

// The kinds of [Update], with the fields that each has besides ID.
const (
	TurnStart   Kind = iota + 1
	TurnEnd          // Text is the stop reason, or "terminated"
	User             // a user's message: Text, Attachments
	Writing          // the agent's message with this ID begins, or a shared stream repeats it from its start
	Delta            // Text is the next piece of it
	Discard          // it will not come
	Message          // Text is the whole of it
	Thinking         //
	ToolUse          // the API or the endpoint runs Call
	Confirm          // Call waits for a confirmation
	CustomTool       // Call waits for the client's result. It may have had a Confirm
	Answered         // Call.ID was allowed, if OK, or denied
	ToolResult       // Call.ID has a result, which is an error unless OK
	Interrupted      // the whole session was
	Progressed       // Progress
	Trouble          // Text tells of a session.error, which is not an end
)

// An Update is something that a browser may know of an event.
type Update struct {
	Kind Kind
	OK   bool
	// ID is the event's. For a preview it is that of the message, and for a call that of the call.
	ID          string
	Text        Text
	Call        stream.ToolCall
	Attachments []relay.Attachment
	Progress    *Progress
	// Role is "outcome" for a User that describes one, and "report" for a Message that a subagent sends back.
	Role string
}

// Label returns a name for Call that people can be shown.
func (u *Update) Label() string {
	if u.Call.Server == "" {
		return u.Call.Name
	}
	return u.Call.Server + ": " + u.Call.Name
}

// A Narrator turns the events of one response into updates. No tool result, system message or upstream
// error text is in them, and no tool input except that of a call which needs confirming. The zero
// value is ready to use.
//
// In a thread's own log, each task is a User, each report a Message, and each call a ToolUse.
type Narrator struct {
	// CustomInput keeps the input of a CustomTool.
	CustomInput bool

	tools    map[string]stream.ToolFunc // the endpoint's
	previews []string                   // the ids of messages that have had a Delta and no end
}

// Append appends the updates for an event, of which there may be none.
func (n *Narrator) Append(updates []Update, event *stream.Event) []Update {
	if event.Type == "event_delta" {
		return append(updates, n.delta(event))
	}
	updates = n.appendOwn(updates, event)
	for _, call := range event.Runnable() {
		// The endpoint's call has been told of, if it needed confirming.
		if u := n.Call(call); u.Kind != ToolUse || event.Type != "user.tool_confirmation" {
			updates = append(updates, u)
		}
	}
	if event.EndsTurn() {
		updates = append(updates, Update{Kind: TurnEnd, ID: event.ID, Text: Quote(StopReasonOf(event))})
	}
	return updates
}

// InThread reports whether an event is from a thread's own log.
func InThread(event *stream.Event) bool { return event.ThreadID != "" && !event.CrossPosted() }

// StopReasonOf returns why the session has stopped at an event, or in a thread's own log the thread. It is
// "terminated" for a termination, and empty for an event that is neither that nor an idle.
func StopReasonOf(event *stream.Event) string {
	if reason, ok := event.StopReason(); ok && !InThread(event) {
		return reason.Type
	}
	if event.Type == "session.status_terminated" || event.Type == "session.thread_status_terminated" && InThread(event) {
		return "terminated"
	}
	if InThread(event) {
		status, _ := event.ThreadStatus()
		return status.StopReason.Type
	}
	return ""
}

// inThread has, for some types of event, the one whose part they play in a thread's own log.
var inThread = map[string]string{
	"agent.thread_message_received": "user.message", "agent.thread_message_sent": "agent.message",
	"session.thread_status_running": "session.status_running", "session.thread_status_idle": "session.status_idle",
	"session.thread_status_terminated": "session.status_terminated",
}

// appendOwn leaves out the custom calls that an event allows. One has no update until it waits for something.
func (n *Narrator) appendOwn(updates []Update, event *stream.Event) []Update {
	u, typ := Update{ID: event.ID}, event.Type
	if InThread(event) {
		if typ = cmp.Or(inThread[typ], typ); event.Type == "agent.thread_message_sent" {
			u.Role = "report"
		}
	}
	switch typ {
	case "event_start":
		if preview, _ := event.Preview(); preview.Type == "agent.message" {
			u.Kind, u.ID = Writing, preview.EventID
		}
	case "agent.message":
		n.previews = slices.DeleteFunc(n.previews, func(id string) bool { return id == event.ID })
		u.Text, _ = contentOf(event.Raw)
		u.Kind = Message
	case "span.model_request_end", "session.status_idle", "session.status_terminated":
		return n.Discard(updates)
	case "session.status_running":
		if event.StartsTurn() {
			u.Kind = TurnStart
		}
	case "user.message":
		u.Text, u.Attachments = contentOf(event.Raw)
		u.Kind = User
	case "user.define_outcome":
		u.Kind, u.Role, u.Text = User, "outcome", Quote(scan.Value(event.Raw).Get("description").String())
	case "user.interrupt":
		if u.Kind = Interrupted; event.CrossPosted() {
			u.Kind, u.Progress = Progressed, &Progress{Kind: ThreadInterrupted, Thread: event.ThreadID}
		}
	case "agent.thinking":
		u.Kind = Thinking
	case "session.error":
		u.Kind, u.Text = Trouble, Quote(describe(event))
	default:
		if result, ok := event.ToolResult(); ok {
			u.Kind, u.Call.ID, u.OK = ToolResult, result.CallID, !result.IsError
		} else if confirmation, ok := event.Confirmation(); ok {
			u.Kind, u.Call.ID, u.OK = Answered, confirmation.CallID, confirmation.Allowed
		} else if call, ok := event.ToolCall(); ok && call.ID == event.ID && (call.NeedsConfirmation || typ != "agent.custom_tool_use" || InThread(event)) {
			u = n.Call(call)
		} else if u.Progress = progressOf(event); u.Progress != nil {
			u.Kind = Progressed
		}
	}
	if u.Kind == 0 {
		return updates
	}
	return append(updates, u)
}

// Call returns the update for a call, as a [ToolUse], [Confirm] or [CustomTool].
func (n *Narrator) Call(call stream.ToolCall) Update {
	u := Update{Kind: ToolUse, ID: call.ID, Call: call}
	switch {
	case call.NeedsConfirmation:
		u.Kind = Confirm
	case call.Custom && n.tools[call.Name] == nil:
		u.Kind = CustomTool
	}
	if u.Kind != Confirm && (u.Kind != CustomTool || !n.CustomInput) {
		u.Call.Input = nil
	}
	return u
}

func (n *Narrator) delta(event *stream.Event) Update {
	text, id := deltaOf(event.Raw)
	i := slices.IndexFunc(n.previews, func(known string) bool { return known == string(id) })
	if i < 0 {
		i, n.previews = len(n.previews), append(n.previews, string(id))
	}
	return Update{Kind: Delta, ID: n.previews[i], Text: text}
}

// Discard appends a Discard for each message that is still being written, as when the events are over.
func (n *Narrator) Discard(updates []Update) []Update {
	for _, id := range n.previews {
		updates = append(updates, Update{Kind: Discard, ID: id})
	}
	n.previews = n.previews[:0]
	return updates
}

// describe leaves out the upstream's own words, which can name servers and accounts. It does not
// say that the agent has given up: only the turn's end shows that.
func describe(event *stream.Event) string {
	switch failure, _ := event.SessionError(); {
	case strings.HasPrefix(failure.Type, "mcp_"):
		return "One of the agent's tools is not available."
	case failure.RetryStatus == "retrying":
		return "The agent hit an error and is retrying."
	}
	return "The agent hit an error."
}
