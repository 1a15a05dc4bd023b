package streamtest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/agentstream/agentstream/internal/scan"
)

// This file has what a session knows of its calls, and so the inputs that it refuses.

// A call is a tool call in a session's log, whether a Turn or Emit wrote it.
type call struct {
	id, typ    string
	log        *Session // of the turn that made it, if one did
	asks       bool     // for a confirmation
	selfHosted bool

	confirmation, result object // the client's first of each
	closed               bool   // the server has denied it, or it was interrupted
	reported             bool   // the server has given a result of its own
}

// waits reports whether the call waits for the client.
func (c *call) waits() bool {
	switch {
	case c.closed, c.result != nil, c.confirmation["result"] == "deny":
		return false
	case c.asks && c.confirmation == nil:
		return true
	}
	return c.typ == "agent.custom_tool_use" || c.selfHosted
}

// noteCalls keeps track of calls as an event is committed.
func (s *Session) noteCalls(e *entry) {
	raw := scan.Value(e.Raw)
	switch e.Type {
	case "agent.tool_use", "agent.mcp_tool_use", "agent.custom_tool_use":
		permission := raw.Get("evaluated_permission").String()
		s.calls[e.ID] = &call{id: e.ID, typ: e.Type, asks: permission == "ask", closed: permission == "deny"}
	case "session.status_running", "session.status_rescheduled":
		s.blockers = nil
	case "session.status_idle", "session.thread_status_idle":
		var listed []*call
		for id := range raw.Get("stop_reason").Get("event_ids").Elements() {
			c := cmp.Or(s.calls[id.String()], &call{})
			if listed = append(listed, c); c.typ == "agent.tool_use" && !c.asks {
				c.selfHosted = true
			}
		}
		if e.Type == "session.status_idle" {
			s.blockers = listed
		}
	}
}

// callOf returns the call that an input answers, or nil.
func (s *Session) callOf(input object) *call {
	return s.calls[text(input["tool_use_id"])+text(input["custom_tool_use_id"])]
}

// answer takes a confirmation or a result. A second one has no effect.
func (c *call) answer(input object) {
	kept := &c.result
	if input["type"] == "user.tool_confirmation" {
		kept = &c.confirmation
	}
	if *kept == nil && !c.closed {
		*kept = input
	}
}

// stopsTurn reports whether an input interrupts the session's own thread.
func stopsTurn(input object) bool {
	thread := text(input["session_thread_id"])
	return input["type"] == "user.interrupt" && (thread == "" || thread == primaryThread)
}

// vet returns why the API would refuse a request, if it would. One bad input fails them all.
func (s *Session) vet(inputs []object) error {
	switch {
	case len(inputs) == 0:
		return errors.New("there are no events")
	case s.status() == "terminated":
		return errors.New("the session is terminated")
	}
	// The calls as the request's earlier inputs would leave them.
	trial := map[*call]*call{}
	after := func(c *call) *call {
		trial[c] = cmp.Or(trial[c], new(*c))
		return trial[c]
	}
	blockers := s.blockers
	for i, input := range inputs {
		switch typ := text(input["type"]); typ {
		case "user.interrupt":
			if stopsTurn(input) {
				blockers = nil
			} else if thread := s.thread(text(input["session_thread_id"])); thread != nil && thread.status() == "terminated" {
				return errors.New("the thread is terminated")
			}
		case "user.message", "user.define_outcome":
			if s.paused {
				return errors.New("the session has reached its budget")
			}
			if !s.async && slices.ContainsFunc(blockers, func(c *call) bool { return after(c).waits() }) {
				return errors.New("the session is waiting for answers to its tool calls")
			}
		case "system.message":
			if i == 0 || i != len(inputs)-1 || !slices.Contains([]string{"user.message", "user.tool_result", "user.custom_tool_result"}, text(inputs[i-1]["type"])) {
				return errors.New("a system.message must come last, straight after a message or a tool result")
			}
		default:
			c := s.callOf(input)
			if c == nil {
				return fmt.Errorf("the %s names no tool call of this session", typ)
			}
			if c = after(c); !c.takes(typ) {
				return fmt.Errorf("the call %s does not wait for a %s", c.id, typ)
			}
			c.answer(input)
		}
	}
	return nil
}

// takes reports whether an answer of a type is the right kind for the call.
func (c *call) takes(typ string) bool {
	switch {
	case typ == "user.tool_confirmation":
		return c.asks
	case c.asks && c.confirmation == nil:
		return false
	case typ == "user.custom_tool_result":
		return c.typ == "agent.custom_tool_use"
	}
	return c.typ == "agent.tool_use" && (c.selfHosted || c.asks)
}
