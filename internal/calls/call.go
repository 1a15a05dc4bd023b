// Package calls knows the state of a session's tool calls. It does no I/O and reads no clock.
//
// A call's own event says only how it begins:
//
//	                allow            ask                  deny   no permission
//	custom          Runnable         Unconfirmed          Over   Undecided, until an idle lists it
//	built-in, MCP   the server's     Unconfirmed          Over   the server's
//
// A [Table] follows it from there, and a [Search] builds one from the newest events back.
package calls

import "github.com/agentstream/agentstream/internal/scan"

// A State is where a call stands.
type State uint8

// The states of a call.
const (
	Unknown     State = iota // its event has not been seen
	Undecided                // it asks nothing of the caller, so far
	Unconfirmed              // it waits for a confirmation
	Runnable                 // it waits for the caller to run it, and to send the result
	Over                     // it must not be started, and no result is wanted
)

// Waits reports whether a call in this state waits for the caller.
func (s State) Waits() bool { return s == Unconfirmed || s == Runnable }

// The types of a call's event.
const (
	CustomType  = "agent.custom_tool_use"
	builtInType = "agent.tool_use"
	mcpType     = "agent.mcp_tool_use"
)

// IsCall reports whether events of a type are calls.
func IsCall(typ string) bool { return typ == CustomType || typ == builtInType || typ == mcpType }

// A Call is what a call's event says, and its state.
type Call struct {
	ID, Type     string
	Name, Server string
	Thread       string // empty for the session's own
	Permission   string // the server's decision, or empty if it shows none
	Input        []byte // part of the event
	State        State
	// Earlier says that the call is from before the log, and that the log has not mentioned it.
	Earlier bool
}

// Parse reads a call's event.
func Parse(id, typ string, raw []byte) Call {
	c := Call{ID: id, Type: typ}
	for name, value := range scan.Value(raw).Members() {
		switch string(name) {
		case "name":
			c.Name = value.String()
		case "mcp_server_name":
			c.Server = value.String()
		case "session_thread_id":
			c.Thread = value.String()
		case "evaluated_permission":
			c.Permission = value.String()
		case "input":
			c.Input = value
		}
	}
	switch {
	case c.Permission == "ask":
		c.State = Unconfirmed
	case c.Permission == "deny":
		c.State = Over
	case c.Permission == "allow" && typ == CustomType:
		c.State = Runnable
	default: // a permission that is not known here is no leave to run it
		c.State = Undecided
	}
	return c
}

// SessionKey is the key under which a tool's context has its *stream.Session.
type SessionKey struct{}
