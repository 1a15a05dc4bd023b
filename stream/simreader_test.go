package stream_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/agentstream/agentstream/stream"
)

// A reader is a user of the library who now and then leaves and resumes from the cursor.
type reader struct {
	*sim
	mode    string
	client  *stream.Client
	dice    *dice
	answers bool

	got      []received
	accepted int // how many of got are a turn's inputs, as accepted
	resumes  int
	slow     bool
	ready    time.Time // since when it has been waiting for the next event
	err      error
	ended    time.Time
	atEnd    int // the length of the log then
	trace    []string
}

type received struct {
	stream.Event
	ready, at time.Time
	resumes   int
}

func (r *reader) isTurn() bool { return strings.HasPrefix(r.mode, "turn") }

func (r *reader) note(format string, args ...any) {
	r.trace = append(r.trace, time.Now().UTC().Format("04:05.000 ")+fmt.Sprintf(format, args...))
}

// input returns what the reader's turn sends, and how many events that is.
func (r *reader) input() (stream.Input, int) {
	switch r.mode {
	case "turn of several":
		return stream.Inputs(stream.Interrupt(), stream.Message("main"), stream.SystemMessage("be brief")), 3
	case "turn of an interrupt":
		return stream.Interrupt(), 1
	case "turn of an answer":
		for range 300 {
			log := r.session.Log()
			if n := len(log) - 1; n >= 0 && strings.Contains(string(log[n].Raw), "requires_action") {
				var inputs []stream.Input
				for _, e := range log[max(0, n-2):] {
					call, _ := stream.Event{ID: e.ID, Type: e.Type, Raw: e.Raw}.ToolCall()
					if input, ok := answerTo(call); ok {
						inputs = append(inputs, input)
					}
				}
				return stream.Inputs(inputs...), len(inputs)
			}
			time.Sleep(time.Second)
		}
		r.mode = "events" // no call came
		time.Sleep(r.opts.ListLag)
	}
	return stream.Message("main"), 1
}

func (r *reader) read() {
	opts := []stream.Option{stream.TimeLimit(3 * time.Hour)}
	if r.mode == "follow" {
		opts = append(opts, stream.Follow())
	}
	if r.dice.percent(50) {
		opts = append(opts, stream.Previews())
	}
	leaveRate, slowRate := oneOf(r.dice, 0, 0, 5, 30), oneOf(r.dice, 0, 0, 10)
	input, inputs := r.input()
	var cursor stream.Cursor
	for again := true; again; {
		again, r.err, r.ready = false, nil, time.Now()
		session := r.client.Session(r.session.ID)
		events := session.Events(r.t.Context(), append(opts, stream.After(cursor))...)
		if r.isTurn() && cursor == "" {
			events, r.accepted = session.Turn(r.t.Context(), input, opts...), inputs
		}
		for e, err := range events {
			if r.err = err; err != nil {
				r.note("error: %v", err)
				again = errors.Is(err, stream.ErrUnreachable)
				break
			}
			r.note("%s %s %s", e.Type, e.ID, e.ProcessedAt.Format("04:05.000000"))
			r.got, cursor = append(r.got, received{e, r.ready, time.Now(), r.resumes}), e.Cursor()
			reason, _ := e.StopReason()
			turnOver := r.isTurn() && (cursor.StopReason() != "" || reason.Type == "a_new_reason")
			if again = r.dice.percent(leaveRate) && r.resumes < 40 && !turnOver && len(r.got) >= r.accepted; again {
				break
			}
			if call, ok := e.ToolCall(); ok {
				r.answer(session, call)
			}
			if r.dice.percent(slowRate) {
				r.slow = true
				time.Sleep(r.dice.upTo(45 * time.Second))
			}
			r.ready = time.Now()
		}
		if again && cursor != "" {
			r.resume(cursor)
		}
	}
	r.note("end")
	r.ended, r.atEnd = time.Now(), len(r.session.Log())
}

func (r *reader) resume(cursor stream.Cursor) {
	r.resumes++
	time.Sleep(oneOf(r.dice, 0, r.dice.upTo(time.Second), r.dice.upTo(2*time.Minute)))
	if r.mode != "events" { // only the Client that sent a message knows that it is on its way
		r.client = r.sim.client()
	}
	r.note("resume")
	session := r.client.Session(r.session.ID)
	if r.Misstamps > 0 { // Pending goes by the list's order alone
		call, _ := r.got[len(r.got)-1].ToolCall()
		r.answer(session, call)
		return
	}
	for r.answers {
		calls, err := session.Pending(r.t.Context(), cursor)
		for _, call := range calls {
			r.answer(session, call)
		}
		if err == nil || errors.Is(err, stream.ErrDeleted) {
			return
		}
	}
}

func answerTo(call stream.ToolCall) (stream.Input, bool) {
	if call.Custom {
		return stream.CustomToolResult(call.ID, "42"), true
	}
	return stream.Allow(call.ID), call.NeedsConfirmation
}

// answer answers a call, and looks at the fake's log to learn whether that landed.
func (r *reader) answer(session *stream.Session, call stream.ToolCall) {
	input, ok := answerTo(call)
	for ok && r.answers {
		for _, e := range r.session.Log() {
			if isInput(e.Type) && strings.Contains(string(e.Raw), call.ID) {
				return
			}
		}
		_, err := session.Send(context.Background(), input)
		ok = errors.Is(err, stream.ErrUnknownOutcome) || statusOf(err) == 429
	}
}

func statusOf(err error) int {
	if api, ok := errors.AsType[*stream.APIError](err); ok {
		return api.Status
	}
	return 0
}
