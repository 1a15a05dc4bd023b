package streamtest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
)

const maxRequest = 32 << 20

// requiredField names, for each type of input, a field that it cannot do without.
var requiredField = map[string]string{
	"user.message":            "content",
	"user.interrupt":          "type",
	"user.tool_confirmation":  "tool_use_id",
	"user.custom_tool_result": "custom_tool_use_id",
	"user.tool_result":        "tool_use_id",
	"user.define_outcome":     "description",
	"system.message":          "content",
}

// decode reads a request's body and checks its inputs. If it returns false, it has answered.
func decode(w http.ResponseWriter, r *http.Request, into any, inputs *[]object) bool {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
	if tooLong, _ := errors.AsType[*http.MaxBytesError](err); tooLong != nil {
		refuse(w, http.StatusRequestEntityTooLarge, "the request is over 32 MiB")
		return false
	}
	if err == nil {
		err = json.Unmarshal(body, into)
	}
	for _, input := range *inputs {
		if field, ok := requiredField[text(input["type"])]; !ok {
			err = fmt.Errorf("%q is not a type of input", text(input["type"]))
		} else if input[field] == nil {
			err = fmt.Errorf("%s needs %s", input["type"], field)
		}
	}
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
	}
	return err == nil
}

func (s *Server) serveCreate(w http.ResponseWriter, r *http.Request, _ *Session) {
	var params struct {
		Agent       any                   `json:"agent"`
		Environment string                `json:"environment_id"`
		Inputs      []object              `json:"initial_events"`
		Async       struct{ Type string } `json:"async_tools"`
	}
	if !decode(w, r, &params, &params.Inputs) {
		return
	}
	if params.Agent == nil || params.Environment == "" {
		refuse(w, http.StatusBadRequest, "agent and environment_id are required")
		return
	}
	s.mu.Lock()
	session := s.addSession()
	session.async = session.async || params.Async.Type == "enabled"
	body, err := session.describe(session.created), session.vet(params.Inputs)
	if len(params.Inputs) == 0 || err == nil {
		err = nil
		session.accept(params.Inputs)
	} else {
		delete(s.sessions, session.ID)
	}
	s.mu.Unlock()
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	answer(w, http.StatusOK, body)
}

func (s *Server) serveSend(w http.ResponseWriter, r *http.Request, session *Session) {
	var params struct {
		Inputs []object `json:"events"`
	}
	if !decode(w, r, &params, &params.Inputs) {
		return
	}
	s.mu.Lock()
	var accepted []json.RawMessage
	err := session.vet(params.Inputs)
	if err == nil {
		accepted = session.accept(params.Inputs)
	}
	s.mu.Unlock()
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	answer(w, http.StatusOK, mustJSON(object{"data": accepted}))
}

// accept queues inputs. Interrupts and answers take effect at once.
func (s *Session) accept(inputs []object) (accepted []json.RawMessage) {
	opts := &s.server.opts
	for _, fields := range inputs {
		delete(fields, "id")
		switch fields["type"] {
		case "user.interrupt":
			if opts.AnonymousInterrupts {
				fields["id"] = ""
			}
		case "user.define_outcome":
			fields["outcome_id"] = s.server.newID("outc")
			if fields["max_iterations"] == nil {
				fields["max_iterations"] = 3
			}
		}
		c := s.callOf(fields)
		ofSubagent := c != nil && c.log != nil && c.log != s
		if ofSubagent {
			fields["session_thread_id"] = c.log.ID
			c.log.emit(0, maps.Clone(fields)) // its copy has another id
		}
		e := s.insert(fields)
		e.queuedRaw = mustJSON(fields)
		accepted = append(accepted, e.queuedRaw)
		if opts.Echo == EchoTwice || opts.Echo == EchoUnstamped {
			s.broadcast(e.Type, e.queuedRaw)
		}

		switch e.Type {
		case "user.message", "user.define_outcome", "system.message":
			s.queue, s.halted = append(s.queue, e), false
			continue
		}
		s.commit(e, 0)
		switch thread := s.thread(text(fields["session_thread_id"])); {
		case c != nil:
			c.answer(fields)
		case stopsTurn(fields):
			s.interrupt()
		case thread != nil && thread.run == "" && thread.turn != nil:
			thread.interrupt()
		}
	}
	for _, log := range append([]*Session{s}, s.threads...) {
		log.nudge()
	}
	s.startTurn()
	return accepted
}

func (s *Session) interrupt() {
	for _, thread := range s.threads {
		thread.interrupt()
	}
	for _, c := range slices.Concat(s.open, s.blockers) {
		c.closed = c.closed || c.waits()
	}
	if s.turn != nil && s.turn.begun {
		s.turn.taken = nil
		s.turn.stop()
	}
}

// takeQueue processes the queued inputs, and returns the text of the first.
func (s *Session) takeQueue() (message string) {
	for i, e := range s.queue {
		if i == 0 {
			message = textOf(e.fields) + text(e.fields["description"])
		}
		s.commit(e, 0)
	}
	s.queue = nil
	return message
}

// takeNext takes the next message off the queue, with any system message that
// follows it, and leaves them unstamped.
func (s *Session) takeNext() (taken []*entry, message string) {
	n := min(1, len(s.queue))
	for n < len(s.queue) && s.queue[n].Type == "system.message" {
		n++
	}
	if taken, s.queue = s.queue[:n:n], s.queue[n:]; n > 0 {
		message = textOf(taken[0].fields) + text(taken[0].fields["description"])
	}
	return taken, message
}

func textOf(input object) string {
	var all strings.Builder
	blocks, _ := input["content"].([]any)
	for _, block := range blocks {
		fields, _ := block.(object)
		all.WriteString(text(fields["text"]))
	}
	return all.String()
}
