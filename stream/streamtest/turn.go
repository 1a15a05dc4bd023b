package streamtest

import (
	"context"
	"slices"
	"strings"
	"sync"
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

	*playing
	run string // the workflow run whose phase this is, if any
}

// playing is the state of a turn, which it shares with those that answer messages while it waits.
type playing struct {
	ctx    context.Context
	stop   context.CancelFunc
	begun  bool
	reason string
	taken  []*entry      // with Options.StampAfterTurn: its inputs
	news   chan struct{} // an input has come, or a subagent has stopped or gone on

	said    string // the last message
	agents  []*Subagent
	working sync.WaitGroup // their scripts
}

// nudge has the turn under way, if any, look again at what it waits for.
func (s *Session) nudge() {
	if s.turn != nil {
		select {
		case s.turn.news <- struct{}{}:
		default:
		}
	}
}

// startTurn starts the agent if an input waits for it.
func (s *Session) startTurn() {
	if s.turn != nil || s.paused || s.halted || len(s.queue) == 0 || s.status() != "idle" || s.server.lifetime.Err() != nil {
		return
	}
	t := &Turn{Session: s, playing: &playing{reason: "end_turn", news: make(chan struct{}, 1)}}
	t.ctx, t.stop = context.WithCancel(s.server.lifetime)
	s.turn = t
	s.server.agents.Go(t.play)
}

func (t *Turn) play() {
	s := t.Session
	t.Wait(s.server.opts.InputDelay)
	unlock := s.lock()
	if t.begun = s.status() != "terminated"; t.begun {
		s.emit(0, object{"type": "session.status_running"})
		s.emit(0, s.threadStatus("running"))
		if s.server.opts.StampAfterTurn {
			t.taken, t.Message = s.takeNext()
		} else {
			t.Message = s.takeQueue()
		}
	}
	unlock()

	s.server.opts.Agent(t)
	if len(t.agents) > 0 {
		t.Join(t.agents...)
	}
	t.await(func() bool { return len(s.open) > 0 })
	t.working.Wait() // those that were stopped go idle first

	defer s.lock()()
	t.stop()
	if s.turn = nil; t.reason != "retries_exhausted" { // which calls outlive
		s.open = nil
	}
	s.emit(0, idle(s.threadStatus("idle"), object{"type": t.reason}))
	s.emit(0, object{"type": "session.usage", "usage": s.total()})
	s.emit(0, idle(object{"type": "session.status_idle"}, object{"type": t.reason}))
	for _, e := range t.taken {
		if s.status() != "terminated" {
			s.commit(e, 0)
		}
	}
}

func idle(event, reason object) object {
	if event["stop_reason"], event["stop_details"] = reason, nil; reason["type"] == "refusal" {
		event["stop_details"] = object{"type": "refusal", "category": nil, "explanation": "The script refused."}
	}
	return event
}

// step runs f under the server's lock, unless the turn has stopped.
func (t *Turn) step(f func(s *Session)) {
	defer t.Session.lock()()
	if t.ctx.Err() != nil {
		return
	}
	if !t.Session.server.opts.StampAfterTurn {
		t.Session.takeQueue()
	}
	f(t.Session)
}

// Stopped reports whether the turn has been interrupted or stopped.
func (t *Turn) Stopped() bool { return t.ctx.Err() != nil }

// Wait lets time pass.
func (t *Turn) Wait(d time.Duration) { pause(t.ctx, d) }

// Think emits an agent.thinking.
func (t *Turn) Think() {
	t.step(func(s *Session) { s.emit(0, object{"type": "agent.thinking"}) })
}

// Say emits an agent.message inside a model request, with a preview of each word.
func (t *Turn) Say(text string) { t.SaySlowly(text, 0) }

// SaySlowly is like [Turn.Say], with a pause after each word. If the turn is
// interrupted meanwhile, the message never comes.
func (t *Turn) SaySlowly(text string, perWord time.Duration) {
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
		if t.Stopped() || perWord == 0 && audience == nil {
			break
		}
		unlock := s.lock()
		preview(s, object{"type": "event_delta", "event_id": id, "delta": object{"type": "content_delta", "index": 0, "content": textBlock(word)}})
		unlock()
		t.Wait(perWord)
	}
	defer s.lock()()
	if !t.Stopped() {
		t.said = text
		s.emit(0, object{"type": "agent.message", "id": id, "content": []object{textBlock(text)}})
	}
	s.emit(0, object{
		"type": "span.model_request_end", "model_request_start_id": request, "is_error": t.Stopped(),
		"model_usage": object{"input_tokens": 120, "output_tokens": len(text) / 4, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0},
	})
}

func textBlock(text string) object { return object{"type": "text", "text": text} }

// Fail emits a session.error with a retry status. "retrying" lets the turn go on;
// "exhausted" stops it, and unread messages stay queued until another comes; "terminal"
// terminates the session. A subagent's thread terminates after either of the last two.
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
		s.announce("terminated", nil)
	}
}

// Stop ends the turn with a stop reason other than end_turn. After
// "budget_reached" the session refuses messages, until a session.status_running is emitted.
func (t *Turn) Stop(reason string) {
	defer t.Session.lock()()
	if !t.Stopped() {
		t.reason = reason
		t.stop()
	}
}
