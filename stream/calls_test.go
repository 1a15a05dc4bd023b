package stream_test

import (
	"errors"
	"fmt"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// custom is a custom call whose name is its id. fields are added to its event.
func custom(id, permission string, fields ...string) string {
	if permission != "" {
		fields = append(fields, `"evaluated_permission":"`+permission+`"`)
	}
	return "{" + strings.Join(append(fields, fmt.Sprintf(`"type":"agent.custom_tool_use","id":%q,"name":%q,"input":{}`, id, id)), ",") + "}"
}

func builtIn(id, permission string) string {
	return strings.Replace(custom(id, permission), "custom_tool_use", "tool_use", 1)
}

func blocked(ids ...string) string {
	return `{"type":"session.status_idle","stop_reason":{"type":"requires_action","event_ids":["` + strings.Join(ids, `","`) + `"]}}`
}

func confirmed(id, result string) string {
	return fmt.Sprintf(`{"type":"user.tool_confirmation","tool_use_id":%q,"result":%q}`, id, result)
}

func answered(id string) string {
	return fmt.Sprintf(`{"type":"user.custom_tool_result","custom_tool_use_id":%q}`, id)
}

const (
	inChild      = `"session_thread_id":"child"`
	childCreated = `{"type":"session.thread_created",` + inChild + `}`
	childOfRun   = `{"type":"session.thread_created","workflow_run_id":"run",` + inChild + `}`
	childRuns    = `{"type":"session.thread_status_running",` + inChild + `}`
	childRests   = `{"type":"session.thread_status_idle","stop_reason":{"type":"end_turn"},` + inChild + `}`
	childEnds    = `{"type":"session.thread_status_terminated",` + inChild + `}`
	runCreated   = `{"type":"workflow_run.created","workflow_run_id":"run"}`
	runEnded     = `{"type":"workflow_run.status_ended","workflow_run_id":"run"}`
	interrupt    = `{"type":"user.interrupt"}`
)

// wants says what each call waits for.
func wants(calls []stream.ToolCall) (out []string) {
	for _, c := range calls {
		want := map[[3]bool]string{{true}: "run", {false, true}: "confirm", {false, false, true}: "host"}[[3]bool{c.Custom, c.NeedsConfirmation, c.SelfHosted}]
		out = append(out, want+" "+c.Name)
	}
	return out
}

// callStates are logs, each after a session.status_running, with the calls that wait at their end.
var callStates = map[string]struct{ log, want []string }{
	"allowed":                         {[]string{custom("a", "allow")}, []string{"run a"}},
	"denied":                          {[]string{custom("a", "deny"), blocked("a")}, nil},
	"asks":                            {[]string{custom("a", "ask"), blocked("a")}, []string{"confirm a"}},
	"asks, and is allowed":            {[]string{custom("a", "ask"), blocked("a"), confirmed("a", "allow")}, []string{"run a"}},
	"asks, and is denied":             {[]string{custom("a", "ask"), blocked("a"), confirmed("a", "deny"), confirmed("a", "allow")}, nil},
	"no permission":                   {[]string{custom("a", "")}, nil},
	"an unknown permission":           {[]string{custom("a", "later")}, nil},
	"no permission, and listed":       {[]string{custom("a", ""), custom("b", ""), blocked("b")}, []string{"run b"}},
	"listed before it comes":          {[]string{blocked("a"), custom("a", "")}, []string{"run a"}},
	"answered before it comes":        {[]string{answered("a"), custom("a", "allow")}, nil},
	"closed by the server":            {[]string{custom("a", "allow"), `{"type":"agent.tool_result","tool_use_id":"a"}`}, nil},
	"left out by an idle":             {[]string{custom("a", "allow"), custom("b", "allow"), blocked("b")}, []string{"run b"}},
	"left out, and listed again":      {[]string{custom("a", "allow"), idle("end_turn"), running, blocked("a")}, []string{"run a"}},
	"its turn ended":                  {[]string{custom("a", "allow"), idle("end_turn")}, nil},
	"out of retries":                  {[]string{custom("a", "allow"), idle("retries_exhausted")}, []string{"run a"}},
	"interrupted":                     {[]string{custom("a", "allow"), interrupt}, nil},
	"built in":                        {[]string{builtIn("a", "allow"), builtIn("b", "ask"), builtIn("c", "ask"), confirmed("c", "allow")}, []string{"confirm b"}},
	"self-hosted":                     {[]string{builtIn("a", "allow"), builtIn("b", "ask"), blocked("a", "b")}, []string{"host a", "confirm b"}},
	"self-hosted, once allowed":       {[]string{builtIn("a", "ask"), blocked("a"), confirmed("a", "allow"), blocked("a")}, []string{"host a"}},
	"a subagent's":                    {[]string{childCreated, childRuns, custom("a", "allow", inChild), idle("end_turn")}, []string{"run a"}},
	"its thread rests":                {[]string{childCreated, childRuns, custom("a", "allow", inChild), childRests}, nil},
	"its thread ended":                {[]string{childCreated, custom("a", "ask", inChild), childEnds, confirmed("a", "allow")}, nil},
	"its thread is interrupted":       {[]string{childCreated, custom("a", "allow", inChild), custom("b", "allow"), `{"type":"user.interrupt",` + inChild + `}`}, []string{"run b"}},
	"a grader's, after the turn":      {[]string{custom("a", "allow", inChild), idle("end_turn")}, nil},
	"behind end_turn, with a run":     {[]string{runCreated, custom("a", "allow"), idle("end_turn")}, []string{"run a"}},
	"a run's outlives an interrupt":   {[]string{runCreated, childOfRun, custom("a", "allow", inChild), interrupt, idle("end_turn")}, []string{"run a"}},
	"a run's, many turns later":       {append([]string{runCreated, childOfRun, custom("a", "allow", inChild)}, turns(80)...), []string{"run a"}},
	"a run's, once the run has ended": {[]string{runCreated, childOfRun, custom("a", "allow", inChild), runEnded}, nil},
	"terminated":                      {[]string{custom("a", "allow"), `{"type":"session.status_terminated"}`}, nil},
}

func turns(n int) (log []string) {
	for range n {
		log = append(log, running, message("hi"), idle("end_turn"))
	}
	return log
}

// TestCallStates holds Pending, and Tools with and without a cursor, to the same table.
func TestCallStates(t *testing.T) {
	for name, tc := range callStates {
		for _, reader := range []string{"Pending", "Tools", "Tools after a cursor"} {
			t.Run(name+"/"+reader, func(t *testing.T) {
				inWorld(t, streamtest.Options{PageLimit: 20}, func(w *world) {
					w.emit(turns(30)...)
					w.emit(running)
					w.emit(tc.log...)
					if reader == "Pending" {
						calls, err := w.session.Pending(w.Context(), "")
						equal(t, []any{tc.want, error(nil)}, []any{wants(calls), err})
						return
					}
					var cursor stream.Cursor
					if reader != "Tools" {
						cursor = w.cursorFarOn()
					}
					var box toolbox
					_, _ = collect(t, w.session.Events(w.Context(), stream.After(cursor), box.tools("a", "b", "c"), stream.TimeLimit(time.Minute)))
					var want []string
					for _, call := range tc.want {
						if name, ok := strings.CutPrefix(call, "run "); ok {
							want = append(want, name)
						}
					}
					equal(t, want, box.ran())
				})
			})
		}
	}
}

// cursorFarOn returns a cursor whose floor is past all that the log has so far.
func (w *world) cursorFarOn() (cursor stream.Cursor) {
	for range 3 {
		time.Sleep(time.Minute)
		w.emit(updated)
	}
	for e, err := range w.connect(nil).Events(w.Context(), stream.Follow(), stream.TimeLimit(time.Second)) {
		if err == nil {
			cursor = e.Cursor()
		}
	}
	return cursor
}

// answerAll is a loop that answers whatever ToolCall returns. It returns the tools that it ran.
func (w *world) answerAll(events iter.Seq2[stream.Event, error]) (ran []string) {
	for event, err := range events {
		if call, _ := event.ToolCall(); call.Custom {
			ran = append(ran, call.Name)
			_, err = w.session.Send(w.Context(), stream.CustomToolResult(call.ID, "42"))
		} else if call.NeedsConfirmation && call.Name == "unwanted" {
			_, err = w.session.Send(w.Context(), stream.Deny(call.ID, ""))
		} else if call.NeedsConfirmation {
			_, err = w.session.Send(w.Context(), stream.Allow(call.ID))
		}
		if err != nil {
			w.Fatal(err)
		}
	}
	return ran
}

func TestLoopThatAnswersToolCallRunsWhatIsAllowedAndNothingElse(t *testing.T) {
	type tool = streamtest.Tool
	for echo := range streamtest.EchoNone {
		inWorld(t, streamtest.Options{Echo: echo, ListLag: 2 * time.Second, Agent: func(t *streamtest.Turn) {
			t.Use(0, tool{Name: "allowed", Custom: true}, tool{Name: "denied", Custom: true, Denied: true})
			t.Use(0, tool{Name: "wanted", Custom: true, Ask: true}, tool{Name: "unwanted", Custom: true, Ask: true})
			t.Use(0, tool{Name: "old1", Custom: true, NoPermission: true}, tool{Name: "refused", Custom: true, NoPermission: true, Denied: true},
				tool{Name: "bash", Ask: true}, tool{Name: "old2", Custom: true, NoPermission: true}, tool{Name: "old3", Custom: true, NoPermission: true})
		}}, func(w *world) {
			equal(t, []string{"allowed", "wanted", "old1", "old2", "old3"}, w.answerAll(w.session.Turn(w.Context(), stream.Message("hi"))))
		})
	}
}

func TestConfirmationReleasesACallFromBeforeTheLoop(t *testing.T) {
	agent := func(t *streamtest.Turn) { t.Use(0, streamtest.Tool{Name: "pay", Custom: true, Ask: true}) }
	for _, wait := range []time.Duration{0, time.Hour} {
		inWorld(t, streamtest.Options{Agent: agent, ListLag: 5 * time.Second}, func(w *world) {
			call := w.ask(stream.Message("hi")).Pending[0]
			time.Sleep(wait)
			equal(t, []string{"pay"}, w.answerAll(w.connect(nil).Turn(w.Context(), stream.Allow(call.ID))))
		})
	}
}

func TestPendingReadsLittleOfALongSession(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(turns(3000)...)
		w.emit(running, custom("a", "allow"), blocked("a"))
		calls, _ := w.session.Pending(w.Context(), "")
		equal(t, []any{[]string{"run a"}, 2}, []any{wants(calls), w.server.Stats().Lists})
	})
}

func TestPendingEndsWithItsClient(t *testing.T) {
	limited := func(streamtest.Op) streamtest.Fault { return streamtest.Fault{Status: 429} }
	inWorld(t, streamtest.Options{Fault: limited}, func(w *world) {
		client := w.client(nil)
		w.after(time.Minute, client.Close)
		if _, err := client.Session(w.fake.ID).Pending(w.Context(), ""); !errors.Is(err, stream.ErrClosed) {
			t.Errorf("got %v", err)
		}
	})
}

func TestUntilAction(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Use(0, streamtest.Tool{Name: "first", Ask: true})
		t.Use(0, streamtest.Tool{Name: "second", Ask: true})
		t.Say("done")
	}
	inWorld(t, streamtest.Options{Agent: agent, ListLag: 3 * time.Second, StatusLag: time.Second}, func(w *world) {
		var got []stream.Event
		turn := w.session.Turn(w.Context(), stream.Message("hi"), stream.UntilAction())
		for e, err := range turn {
			if got = append(got, e); err != nil {
				t.Fatal(err)
			}
			if call, _ := e.ToolCall(); call.Name == "first" { // answered from inside the loop, so no end
				w.send(stream.Allow(call.ID))
			}
		}
		reason, _ := last(got).StopReason()
		equal(t, []any{"requires_action", 2}, []any{reason.Type, w.count("agent.tool_use")})
		w.wantWithin(time.Second)

		time.Sleep(time.Minute)
		w.wantLog(w.all(w.connect(nil).Events(w.Context(), stream.UntilAction()))) // past the first idle, which is old
		equal(t, 0, len(w.all(w.connect(nil).Events(w.Context(), stream.After(last(got).Cursor()), stream.UntilAction()))))
		w.send(stream.Allow(reason.CallIDs[0]))
		equal(t, []string{"ok", "done"}, texts(w.all(turn)))
	})
}

func TestUntilActionEndsWhenNoIdleComes(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running, childCreated, childRuns, custom("a", "ask", inChild))
		w.wantLog(w.all(w.session.Events(w.Context(), stream.UntilAction())))
		w.wantWithin(6 * time.Second)
	})
}

func TestSelfHostedResultAndThreadInterrupt(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: func(t *streamtest.Turn) {
		t.Say(fmt.Sprint(t.Use(0, streamtest.Tool{Name: "bash", SelfHosted: true}, streamtest.Tool{Name: "edit", SelfHosted: true})))
	}}, func(w *world) {
		calls := w.ask(stream.Message("hi")).Pending
		equal(t, []string{"host bash", "host edit"}, wants(calls))
		equal(t, `{"id":"`, string(w.send(stream.InterruptThread(" child\n"))[0].Raw[:7]))
		result := w.ask(stream.Inputs(stream.SelfHostedResult(calls[0].ID, "42"), stream.SelfHostedError(calls[1].ID, "no")))
		equal(t, "[{true 42} {false no}]", result.Text)
		_, err := w.session.Send(w.Context(), stream.InterruptThread(""))
		wantError(t, err, stream.ErrNotSent)
	})
}

func TestSelfHostedCallThatAsksWaitsAgainOnceAllowed(t *testing.T) {
	agent := func(t *streamtest.Turn) { t.Use(0, streamtest.Tool{Name: "a", SelfHosted: true, Ask: true}) }
	for _, newIdle := range []bool{true, false} {
		inWorld(t, streamtest.Options{Agent: agent}, func(w *world) {
			id := "a"
			if newIdle {
				id = w.ask(stream.Message("hi")).Pending[0].ID
			} else {
				w.emit(running, builtIn("a", "ask"), blocked("a"))
			}
			asked := w.ask(stream.Allow(id)).Pending
			pending, _ := w.connect(nil).Pending(w.Context(), "")
			equal(t, []string{"host a", "host a"}, wants(append(asked, pending...)))
			w.wantWithin(25 * time.Second)
		})
	}
}

func TestCallThatTheServerIsAboutToRunIsNotSelfHosted(t *testing.T) {
	agent := func(t *streamtest.Turn) { t.Use(time.Minute, streamtest.Tool{Name: "a", Ask: true}) }
	inWorld(t, streamtest.Options{Agent: agent, ListLag: 8 * time.Second, StatusLag: 3 * time.Second}, func(w *world) {
		result := w.ask(stream.Message("hi"))
		w.send(stream.Allow(result.Pending[0].ID))
		pending, _ := w.session.Pending(w.Context(), result.Cursor)
		equal(t, nil, wants(pending))
	})
}

func TestDenialThatTheListDoesNotShowYetStands(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Use(0, streamtest.Tool{Name: "a", Custom: true, Ask: true}, streamtest.Tool{Name: "b", Custom: true, Ask: true})
	}
	for echo := range streamtest.EchoNone {
		for _, manual := range []bool{false, true} {
			inWorld(t, streamtest.Options{Agent: agent, ListLag: 3 * time.Second, Echo: echo}, func(w *world) {
				var box toolbox
				calls := w.ask(stream.Message("hi")).Pending
				time.Sleep(time.Minute)
				w.send(stream.Deny(calls[0].ID, "no"))
				w.session = w.connect(nil)
				if both := stream.Inputs(stream.Allow(calls[0].ID), stream.Allow(calls[1].ID)); manual {
					box.runs = w.answerAll(w.session.Turn(w.Context(), both))
				} else {
					w.ask(both, box.tools("a", "b"))
				}
				equal(t, []string{"b"}, box.ran())
			})
		}
	}
}

func TestCallIsReleasedWhenTheListHasItsIdleBeforeIt(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running)
		w.after(time.Second, func() { w.emit(thought) })
		w.after(2*time.Second, func() {
			w.emit(custom("a", ""))
			w.fake.EmitLate(74*time.Millisecond, blocked("a"))
		})
		call := last(w.first(3, w.session.Events(w.Context())))
		next := w.first(1, w.session.Events(w.Context(), stream.After(call.Cursor())))[0]
		equal(t, []string{"run a"}, wants(append(call.Runnable(), next.Runnable()...)))
	})
}

func TestLastTurnsBeginsBeforeARunThatIsOpen(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(turns(2)...)
		w.emit(running, runCreated, idle("end_turn"), running, idle("end_turn"))
		w.after(time.Hour/6, func() { w.emit(runEnded, running, message("42"), idle("end_turn")) })
		for n := range 2 {
			equal(t, []string{"42"}, texts(w.all(w.session.Events(w.Context(), stream.LastTurns(n)))))
		}
	})
}

func TestLastTurnsCountsATurnThatPausesForASubagentOnce(t *testing.T) {
	thread := func(what string) string {
		return `{"type":"session.thread_` + what + `","session_thread_id":"sthr_1","stop_reason":{"type":"end_turn"}}`
	}
	for _, pageLimit := range []int{0, 3} {
		inWorld(t, streamtest.Options{PageLimit: pageLimit}, func(w *world) {
			w.emit(running, message("old"), idle("end_turn"))
			w.emit(running, message("wait"), thread("created"), thread("status_running"), idle("end_turn"))
			w.after(time.Minute, func() { w.emit(thread("status_idle"), running, message("42"), idle("end_turn")) })
			for n, want := range [][]string{{"wait", "42"}, {"wait", "42"}, {"old", "wait", "42"}} {
				equal(t, want, texts(w.all(w.session.Events(w.Context(), stream.LastTurns(n)))))
			}
		})
	}
}

func TestFirstTurnPassesAnIdleAtCreation(t *testing.T) {
	inWorld(t, streamtest.Options{InputDelay: time.Second}, func(w *world) {
		w.emit(idle("end_turn"))
		w.send(stream.Message("hi"))
		equal(t, "You said: hi", w.ask(stream.Input{}, stream.After(w.session.FirstTurn())).Text)
	})
}
