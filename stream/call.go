package stream

import (
	"encoding/json"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/calls"
)

// A ToolCall is an agent's use of a tool. At most one of its three flags is set, and
// says what the call waits for. With none, it asks nothing of you.
type ToolCall struct {
	ID       string // what [Allow], [Deny] and the results take
	Name     string
	Server   string          // the MCP server, if any
	ThreadID string          // the subagent's thread, if any
	Input    json.RawMessage // part of the event's Raw

	// Custom says to run a custom tool now, and send a [CustomToolResult]. It is never
	// set for a call that the server has denied, or that has yet to be confirmed.
	Custom bool
	// NeedsConfirmation says to send [Allow] or [Deny].
	NeedsConfirmation bool
	// SelfHosted says to run a built-in tool now, and send a [SelfHostedResult]. A call's
	// event does not show that, so only [Session.Pending] and [Result.Pending] set it.
	SelfHosted bool
}

func publicCall(c calls.Call) ToolCall {
	runnable := c.State == calls.Runnable
	return ToolCall{
		ID: c.ID, Name: c.Name, Server: c.Server, ThreadID: c.Thread, Input: c.Input,
		Custom: runnable && c.Type == calls.CustomType, NeedsConfirmation: c.State == calls.Unconfirmed,
		SelfHosted: runnable && c.Type != calls.CustomType,
	}
}

func publicCalls(all []calls.Call) (public []ToolCall) {
	for _, c := range all {
		public = append(public, publicCall(c))
	}
	return public
}

// ToolCall decodes an agent.tool_use, agent.mcp_tool_use or agent.custom_tool_use.
//
// A custom call that may not be run at once comes a second time, with Custom set, from
// the event that allows it: see [Event.Runnable]. If that event allows several, each of
// the others comes from the result of the one before. So a loop that answers whatever
// ToolCall returns runs each allowed call once.
func (e Event) ToolCall() (call ToolCall, ok bool) {
	if e.release != nil && e.release.first.ID != "" {
		return e.release.first, true
	}
	if !calls.IsCall(e.Type) {
		return call, false
	}
	c := calls.Parse(e.ID, e.Type, e.Raw)
	if e.release == seenOnly {
		c.State, c.Thread = calls.Undecided, e.ThreadID
	}
	if e.release == nil && e.Type == calls.CustomType && c.Permission == "" {
		c.State = calls.Runnable // no loop yielded e, so no later event will bring the call
	}
	return publicCall(c), true
}

// Runnable returns the custom calls that may be run from e on. Each call comes from one
// event: its own if the server allows it, the confirmation if the server asks for one,
// and the first idle that lists it if the server shows no decision. Those last two leave
// out the calls that the loop's [Tools] answer.
func (e Event) Runnable() []ToolCall {
	if e.release != nil && !calls.IsCall(e.Type) {
		return e.release.all
	}
	if e.Type == calls.CustomType {
		if call, _ := e.ToolCall(); call.Custom {
			return []ToolCall{call}
		}
	}
	return nil
}

// A release is what a loop knows of an event's calls, and the event does not say.
type release struct {
	all   []ToolCall // see Runnable
	first ToolCall   // see ToolCall
}

// seenOnly is the release of each event of a thread's loop, whose calls ask nothing of its caller.
var seenOnly = new(release)

// releaseOf returns what e releases, or nil if it is not a custom call and releases none.
func (l *loop) releaseOf(e *backfill.Event) *release {
	table, tools := &l.log.table, l.opts.tools
	var all []ToolCall
	for _, c := range table.Released(e, l.reader.Yielded) {
		if tools[c.Name] == nil || e.Type == calls.CustomType {
			all = append(all, publicCall(c))
		}
	}
	if len(all) > 0 {
		return &release{all, all[0]}
	}
	if c, ok := table.Following(e, func(c calls.Call) bool { return tools[c.Name] == nil }); ok {
		return &release{first: publicCall(c)}
	}
	if e.Type == calls.CustomType {
		return &release{}
	}
	return nil
}
