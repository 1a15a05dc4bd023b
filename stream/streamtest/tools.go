package streamtest

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"
)

// A Tool is one call of a batch.
type Tool struct {
	Name   string
	Server string // makes it an MCP tool
	Input  string // a JSON object; empty means {}
	Result string // what a tool that is not Custom returns; empty means "ok"
	Failed bool   // the result is an error
	Ask    bool   // it waits for a confirmation
	Custom bool   // it waits for the client's result

	id string
}

// An Answer is what the client sent for a [Tool] that waited.
type Answer struct {
	OK   bool   // it was allowed, or its result is not an error
	Text string // the result, or the reason for denying it
}

// Use calls tools as one batch, waits for the answers that they need, lets them
// take some time, and emits their results. It returns an Answer for each.
func (t *Turn) Use(takes time.Duration, tools ...Tool) []Answer {
	tools, answers := slices.Clone(tools), make([]Answer, len(tools))
	t.step(func(s *Session) {
		t.answers = map[string]object{}
		for i := range tools {
			tool := &tools[i]
			if tool.id = s.emit(0, tool.call()).ID; tool.Ask || tool.Custom {
				t.answers[tool.id] = nil
			}
		}
	})
	t.awaitAnswers(tools)
	t.Wait(takes)
	t.step(func(s *Session) {
		for i, tool := range tools {
			sent := t.answers[tool.id]
			answers[i] = Answer{sent["result"] != "deny" && sent["is_error"] != true, textOf(sent) + text(sent["deny_message"])}
			if !answers[i].OK {
				tool.Result, tool.Failed = "The user denied this call.", true
			}
			if !tool.Custom {
				s.emit(0, tool.result())
			}
		}
	})
	return answers
}

func (tool *Tool) call() object {
	event := object{"type": "agent.tool_use", "name": tool.Name, "input": json.RawMessage(cmp.Or(tool.Input, "{}")), "evaluated_permission": "allow"}
	switch {
	case tool.Custom:
		event["type"] = "agent.custom_tool_use"
		delete(event, "evaluated_permission")
	case tool.Ask:
		event["evaluated_permission"] = "ask"
	}
	if tool.Server != "" && !tool.Custom {
		event["type"], event["mcp_server_name"] = "agent.mcp_tool_use", tool.Server
	}
	return event
}

func (tool *Tool) result() object {
	prefix := ""
	if tool.Server != "" {
		prefix = "mcp_"
	}
	return object{"type": "agent." + prefix + "tool_result", prefix + "tool_use_id": tool.id, "is_error": tool.Failed, "content": []object{textBlock(cmp.Or(tool.Result, "ok"))}}
}

// awaitAnswers idles with requires_action, again after each answer that leaves others open.
func (t *Turn) awaitAnswers(tools []Tool) {
	s := t.Session
	for announced := 0; ; {
		unlock := s.lock()
		var open []string
		for _, tool := range tools {
			if answer, needed := t.answers[tool.id]; needed && answer == nil {
				open = append(open, tool.id)
			}
		}
		switch {
		case t.Stopped():
		case len(open) == 0 && announced > 0:
			s.emit(0, object{"type": "session.status_running"})
		case len(open) != announced:
			s.emit(0, idle(object{"type": "session.status_idle"}, object{"type": "requires_action", "event_ids": open}))
		}
		unlock()
		if announced = len(open); announced == 0 {
			return
		}
		select {
		case <-t.answered:
		case <-t.ctx.Done():
			return
		}
	}
}

func (t *Turn) answer(callID string, input object) {
	if answer, needed := t.answers[callID]; needed && answer == nil {
		t.answers[callID] = input
		select {
		case t.answered <- struct{}{}:
		default:
		}
	}
}
