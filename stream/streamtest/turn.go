package streamtest

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"
)

// A Turn is the agent's side of one turn. The server writes the status events
// around it. A message sent meanwhile joins the turn at its next step, or, if
// there is none, starts the next turn.
//
// Once the turn is interrupted or stopped, its steps do nothing and return at once.
type Turn struct {
	// Session is the session of the turn, for [Session.Drop] and [Session.Emit].
	Session *Session
	// Message is the text of the input that began the turn.
	Message string

	ctx      context.Context
	stop     context.CancelFunc
	begun    bool
	reason   string
	answers  map[string]object // by call id; nil until it comes
	answered chan struct{}
}

// startTurn starts the agent if an input waits for it.
func (s *Session) startTurn() {
	if s.turn != nil || s.paused || len(s.queue) == 0 || s.status() != "idle" || s.server.lifetime.Err() != nil {
		return
	}
	t := &Turn{Session: s, reason: "end_turn", answered: make(chan struct{}, 1)}
	t.ctx, t.stop = context.WithCancel(s.server.lifetime)
	s.turn = t
	s.server.agents.Go(t.play)
}

func (t *Turn) play() {
	s := t.Session
	thread := func(typ string) object {
		return object{"type": typ, "session_thread_id": "sthr_primary", "agent_name": "streamtest"}
	}
	t.Wait(s.server.opts.InputDelay)
	unlock := s.lock()
	if t.begun = s.status() != "terminated"; t.begun {
		s.emit(0, object{"type": "session.status_running"})
		s.emit(0, thread("session.thread_status_running"))
		t.Message = s.takeQueue()
	}
	unlock()

	s.server.opts.Agent(t)

	defer s.lock()()
	t.stop()
	s.turn = nil
	s.emit(0, idle(thread("session.thread_status_idle"), object{"type": t.reason}))
	s.emit(0, object{"type": "session.usage", "usage": object{"input_tokens": 120 * len(s.committed), "output_tokens": 30 * len(s.committed)}})
	s.emit(0, idle(object{"type": "session.status_idle"}, object{"type": t.reason}))
}

func idle(event, reason object) object {
	event["stop_reason"], event["stop_details"] = reason, nil
	return event
}

// step runs f under the server's lock, unless the turn has stopped.
func (t *Turn) step(f func(s *Session)) {
	defer t.Session.lock()()
	if t.ctx.Err() == nil {
		t.Session.takeQueue()
		f(t.Session)
	}
}

// Stopped reports whether the turn has been interrupted or stopped.
func (t *Turn) Stopped() bool { return t.ctx.Err() != nil }

// Wait lets time pass.
func (t *Turn) Wait(d time.Duration) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-t.ctx.Done():
		}
	}
}

// Think emits an agent.thinking.
func (t *Turn) Think() {
	t.step(func(s *Session) { s.emit(0, object{"type": "agent.thinking"}) })
}

// Say emits an agent.message inside a model request, with a preview of each word.
func (t *Turn) Say(text string) { t.SaySlowly(text, 0) }

// SaySlowly is like [Turn.Say], with a pause after each word. If the turn is
// interrupted meanwhile, the message never comes.
func (t *Turn) SaySlowly(text string, pause time.Duration) {
	var request, id string
	var audience []*subscriber
	preview := func(s *Session, event object) {
		for _, sub := range audience {
			if slices.Contains(s.streams, sub) {
				sub.write(s.frame(event["type"].(string), mustJSON(event)))
			}
		}
	}
	t.step(func(s *Session) {
		request, id = s.emit(0, object{"type": "span.model_request_start"}).ID, s.server.newID("sevt")
		for _, sub := range s.streams {
			if slices.Contains(sub.previews, "agent.message") {
				audience = append(audience, sub)
			}
		}
		preview(s, object{"type": "event_start", "event": object{"type": "agent.message", "id": id}})
	})
	if request == "" {
		return
	}
	s := t.Session
	for word := range strings.SplitAfterSeq(text, " ") {
		if t.Stopped() || pause == 0 && audience == nil {
			break
		}
		unlock := s.lock()
		preview(s, object{"type": "event_delta", "event_id": id, "delta": object{"type": "content_delta", "index": 0, "content": textBlock(word)}})
		unlock()
		t.Wait(pause)
	}
	defer s.lock()()
	if !t.Stopped() {
		s.emit(0, object{"type": "agent.message", "id": id, "content": []object{textBlock(text)}})
	}
	s.emit(0, object{
		"type": "span.model_request_end", "model_request_start_id": request, "is_error": t.Stopped(),
		"model_usage": object{"input_tokens": 120, "output_tokens": len(text) / 4, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0},
	})
}

func textBlock(text string) object { return object{"type": "text", "text": text} }

// A Tool is one call of a batch.
type Tool struct {
	Name   string
	Server string // makes it an MCP tool
	Input  string // a JSON object; empty means {}
	Result string // what a tool that is not Custom returns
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
	return object{"type": "agent." + prefix + "tool_result", prefix + "tool_use_id": tool.id, "is_error": tool.Failed, "content": []object{textBlock(tool.Result)}}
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

// Fail emits a session.error with a retry status. "retrying" lets the turn go on;
// "exhausted" stops it and flushes queued inputs; "terminal" terminates the session.
func (t *Turn) Fail(retryStatus, message string) {
	s := t.Session
	defer s.lock()()
	if t.Stopped() {
		return
	}
	s.emit(0, object{"type": "session.error", "error": object{"type": "model_overloaded_error", "message": message, "retry_status": object{"type": retryStatus}}})
	switch retryStatus {
	case "exhausted":
		t.reason = "retries_exhausted"
		t.stop()
	case "terminal":
		s.emit(0, object{"type": "session.status_terminated"})
	}
}

// Stop ends the turn with a stop reason other than end_turn. After
// "budget_reached" the session takes up no more inputs.
func (t *Turn) Stop(reason string) {
	defer t.Session.lock()()
	if !t.Stopped() {
		t.reason = reason
		t.stop()
	}
}
