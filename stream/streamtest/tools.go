package streamtest

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"
)

// A Tool is one call of a batch. By default the server allows it, and runs it.
type Tool struct {
	Name   string
	Server string // makes it an MCP tool
	Input  string // a JSON object; empty means {}
	Result string // what a tool that the server runs returns; empty means "ok"
	Failed bool   // that result is an error

	Custom     bool // it waits for the client's user.custom_tool_result
	SelfHosted bool // it waits for the client's user.tool_result

	Ask    bool // it first waits for a confirmation
	Denied bool // the server denies it, and gives the agent an error
	// NoPermission leaves out the server's decision, as older servers do. A Custom call is
	// then one to run only if an idle lists it, which none does if it is Denied.
	NoPermission bool
}

// An Answer is what came of a [Tool].
type Answer struct {
	OK   bool   // it was not denied, and the client's result is not an error
	Text string // the client's result, or its reason for denying the call
}

// Use calls tools as one batch, waits for the answers that they need, lets them
// take some time, and emits their results. It returns an Answer for each.
func (t *Turn) Use(takes time.Duration, tools ...Tool) []Answer {
	return t.finish(t.call(tools), takes)
}

// Start calls tools and lets the turn go on, as an agent with async tools does. wait does
// the rest of [Turn.Use]. The turn does not end while one of the calls waits for the client.
func (t *Turn) Start(tools ...Tool) (wait func() []Answer) {
	batch := t.call(tools)
	return func() []Answer { return t.finish(batch, 0) }
}

// A use is a Tool that has been called, unless the turn had stopped.
type use struct {
	Tool
	*call
}

func (t *Turn) call(tools []Tool) []use {
	batch := make([]use, len(tools))
	t.step(func(s *Session) {
		for i, tool := range tools {
			event := tool.event()
			id := s.emit(0, maps.Clone(event)).ID
			if id == "" { // the session has terminated
				return
			}
			if s.parent != nil && !tool.Denied && (tool.Ask || tool.Custom || tool.SelfHosted) {
				event["id"], event["session_thread_id"] = id, s.ID
				s.parent.emit(0, event)
			}
			c := s.calls[id]
			c.log = s
			c.selfHosted, c.closed = tool.SelfHosted && c.typ == "agent.tool_use", tool.Denied
			batch[i], s.open = use{tool, c}, append(s.open, c)
		}
	})
	return batch
}

func (t *Turn) finish(batch []use, takes time.Duration) []Answer {
	t.await(func() bool { return slices.ContainsFunc(batch, func(u use) bool { return u.call != nil && u.waits() }) })
	t.Wait(takes)
	answers := make([]Answer, len(batch))
	t.step(func(s *Session) {
		for i, u := range batch {
			if u.call == nil {
				continue
			}
			denied := u.Denied || u.confirmation["result"] == "deny"
			answers[i] = Answer{!denied && u.result["is_error"] != true, textOf(u.result) + text(u.confirmation["deny_message"])}
			if denied {
				u.Result, u.Failed = "This call was denied.", true
			}
			if u.result == nil && !u.reported {
				u.reported = true
				s.emit(0, u.resultEvent())
			}
		}
	})
	return answers
}

func (tool *Tool) event() object {
	event := object{"type": "agent.tool_use", "name": tool.Name, "input": json.RawMessage(cmp.Or(tool.Input, "{}"))}
	switch {
	case tool.Custom:
		event["type"] = "agent.custom_tool_use"
	case tool.Server != "":
		event["type"], event["mcp_server_name"] = "agent.mcp_tool_use", tool.Server
	}
	switch {
	case tool.NoPermission:
	case tool.Denied:
		event["evaluated_permission"] = "deny"
	case tool.Ask:
		event["evaluated_permission"] = "ask"
	default:
		event["evaluated_permission"] = "allow"
	}
	return event
}

// resultEvent is the server's own result.
func (u use) resultEvent() object {
	prefix := ""
	if u.typ == "agent.mcp_tool_use" {
		prefix = "mcp_"
	}
	return object{"type": "agent." + prefix + "tool_result", prefix + "tool_use_id": u.id, "is_error": u.Failed, "content": []object{textBlock(cmp.Or(u.Result, "ok"))}}
}

// await waits while waits says so. It idles with requires_action while only the client can help, and again
// after each answer that leaves calls open. With async tools, the agent meanwhile answers any message that comes.
func (t *Turn) await(waits func() bool) {
	s := t.Session
	for announced := 0; ; { // how many answers the last idle waited for
		unlock := s.lock()
		s.open = slices.DeleteFunc(s.open, func(c *call) bool { return !c.waits() })
		waiting, blockers := waits() && !t.Stopped(), s.blocking()
		aside := waiting && s.async && len(s.queue) > 0
		switch {
		case t.Stopped():
		case announced > 0 && (!waiting || aside || len(blockers) == 0):
			announced = 0
			s.announce("running", nil)
		case waiting && !aside && answersDue(blockers) != announced:
			var ids []string
			for _, c := range blockers {
				ids = append(ids, c.id)
			}
			announced = answersDue(blockers)
			s.announce("idle", object{"type": "requires_action", "event_ids": ids})
		}
		if s.parent != nil {
			s.parent.nudge()
		}
		nested := *t
		if aside {
			nested.Message = s.takeQueue()
		}
		unlock()
		switch {
		case !waiting:
			return
		case aside:
			s.server.opts.Agent(&nested)
			continue
		}
		select {
		case <-t.news:
		case <-t.ctx.Done():
			return
		}
	}
}

// blocking returns the calls that wait, its subagents' too, unless one of those is at work.
func (s *Session) blocking() []*call {
	calls := slices.Clone(s.open)
	for _, thread := range s.threads {
		waiting := slices.DeleteFunc(slices.Clone(thread.open), func(c *call) bool { return !c.waits() })
		if thread.turn != nil && (len(waiting) == 0 || thread.status() != "idle") {
			return nil
		}
		calls = append(calls, waiting...)
	}
	return calls
}

// answersDue counts calls. A self-hosted one that asks counts twice, since only an idle shows that it waits again.
func answersDue(calls []*call) int {
	n := len(calls)
	for _, c := range calls {
		if c.selfHosted && c.asks && c.confirmation == nil {
			n++
		}
	}
	return n
}
