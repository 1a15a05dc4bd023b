package stream_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

func (w *world) ask(input stream.Input, opts ...stream.Option) stream.Result {
	w.Helper()
	result, err := w.session.Ask(w.Context(), input, opts...)
	if err != nil {
		w.Fatal(err)
	}
	return result
}

// wantError checks that err is each of want, and that it tells the fate of a send in only one way.
func wantError(t *testing.T, err error, want ...error) {
	t.Helper()
	for _, target := range want {
		if !errors.Is(err, target) {
			t.Errorf("got %v, want %v", err, target)
		}
	}
	if errors.Is(err, stream.ErrNotSent) && errors.Is(err, stream.ErrUnknownOutcome) {
		t.Errorf("%v is both not sent and unknown", err)
	}
}

func TestAskGivesOnlyAnAnswerAsText(t *testing.T) {
	const musing = "Let me look into that."
	for name, tc := range map[string]struct {
		then func(*world, *streamtest.Turn)
		want stream.Result
		errs []error
	}{
		"an answer":   {func(_ *world, t *streamtest.Turn) { t.Say("42") }, stream.Result{Text: "42", StopReason: "end_turn"}, nil},
		"only a tool": {func(_ *world, t *streamtest.Turn) { t.Use(0, streamtest.Tool{Name: "a"}) }, stream.Result{Partial: musing, StopReason: "end_turn"}, nil},
		"an interrupt": {func(w *world, _ *streamtest.Turn) { w.send(stream.Interrupt()) },
			stream.Result{Partial: musing, StopReason: "end_turn", Interrupted: true}, nil},
		"a refusal": {func(_ *world, t *streamtest.Turn) { t.Stop("refusal") },
			stream.Result{Partial: musing, StopReason: "refusal", StopDetails: stream.StopDetails{Explanation: "The script refused."}}, []error{stream.ErrStopped}},
		"the budget":   {func(_ *world, t *streamtest.Turn) { t.Stop("budget_reached") }, stream.Result{Partial: musing, StopReason: "budget_reached"}, []error{stream.ErrStopped}},
		"a new reason": {func(_ *world, t *streamtest.Turn) { t.Stop("new") }, stream.Result{Partial: musing, StopReason: "new"}, []error{stream.ErrStopped}},
		"no retries left": {func(_ *world, t *streamtest.Turn) { t.Fail("exhausted", "overloaded") }, stream.Result{Partial: musing, StopReason: "retries_exhausted"},
			[]error{stream.ErrStopped, stream.SessionError{Type: "model_overloaded_error", Message: "overloaded", RetryStatus: "exhausted"}}},
		"termination": {func(_ *world, t *streamtest.Turn) { t.Session.Archive() }, stream.Result{Partial: musing, StopReason: "terminated"},
			[]error{stream.ErrStopped, stream.ErrTerminated}},
	} {
		t.Run(name, func(t *testing.T) {
			var played *world
			inWorld(t, streamtest.Options{Agent: func(t *streamtest.Turn) { t.Say(musing); tc.then(played, t) }}, func(w *world) {
				played = w
				got, err := w.session.Ask(w.Context(), stream.Message("hi"))
				equal(t, tc.errs == nil, err == nil)
				wantError(t, err, tc.errs...)
				equal(t, 0, len(w.all(w.session.Events(w.Context(), stream.After(got.Cursor)))))
				got.Cursor, got.Usage, got.Total = "", stream.Usage{}, stream.Usage{}
				equal(t, tc.want, got)
			})
		})
	}
}

func TestUsageOfTurnsAddsUpToTheTotal(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Wait(2 * time.Second)
		if t.Say(strings.Repeat("word ", 100)); t.Message == "approve" {
			t.Use(0, streamtest.Tool{Name: "bash", Ask: true})
			t.Say("done")
		}
	}
	for _, lag := range []time.Duration{0, 8 * time.Second} {
		inWorld(t, streamtest.Options{Agent: agent, ListLag: lag}, func(w *world) {
			var result stream.Result
			sum := stream.Usage{Currency: "USD", Cumulative: true}
			ask := func(s *stream.Session, input stream.Input) {
				w.session = s
				result = w.ask(input)
				u := result.Usage
				sum.InputTokens, sum.OutputTokens = sum.InputTokens+u.InputTokens, sum.OutputTokens+u.OutputTokens
				sum.Cost, sum.ActiveTime = sum.Cost+u.Cost, sum.ActiveTime+u.ActiveTime
			}
			a, b := w.connect(nil), w.connect(nil)
			for _, s := range []*stream.Session{a, a, b, a, b} { // each Client's last total is soon out of date
				ask(s, stream.Message("hi"))
				equal(t, []any{int64(120), 2 * time.Second, "USD"}, []any{result.Usage.InputTokens, result.Usage.ActiveTime, result.Usage.Currency})
			}
			ask(a, stream.Message("approve"))
			ask(b, stream.Allow(result.Pending[0].ID))
			equal(t, result.Total, sum)
			equal(t, int64(45), sum.Cost)
		})
	}
}

func TestAskKeepsItsAnswerWhenTheUsageCannotBeRead(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.ask(stream.Message("first"))
		w.session = w.connect(nil)
		w.server.Inject(streamtest.OpList, streamtest.Fault{Status: 403})
		result := w.ask(stream.Message("second"))
		equal(t, []any{"You said: second", stream.Usage{InputTokens: 120, OutputTokens: 4}}, []any{result.Text, result.Usage})
	})
}

func TestCursorOfASendFollowsItsTurnInAnotherProcess(t *testing.T) {
	for _, wait := range []time.Duration{0, 24 * time.Hour} {
		inWorld(t, streamtest.Options{ListLag: 8 * time.Second, InputDelay: time.Second}, func(w *world) {
			session, err := w.client(nil).CreateSession(w.Context(), stream.SessionParams{Agent: "a", EnvironmentID: "e", Input: stream.Message("first")})
			if err != nil {
				t.Fatal(err)
			}
			follow := func(cursor stream.Cursor) string {
				time.Sleep(wait)
				w.session = w.client(nil).Session(session.ID())
				return w.ask(stream.Input{}, stream.After(cursor)).Text
			}
			equal(t, "You said: first", follow(session.FirstTurn()))
			sent := w.send(stream.Message("second"), stream.SystemMessage("be brief"))
			equal(t, "You said: second", follow(sent[0].Cursor()))
			w.ask(stream.Message("third"))
			equal(t, []string{"You said: first", "You said: second"}, []string{follow(session.FirstTurn()), follow(sent[1].Cursor())})
		})
	}
}

func TestMessageBehindExhaustedRetriesIsStillQueued(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: func(t *streamtest.Turn) {
		if t.Message == "first" {
			t.Wait(time.Second)
			t.Fail("exhausted", "overloaded")
		}
		t.Say("You said: " + t.Message)
	}}, func(w *world) {
		w.send(stream.Message("first"))
		time.Sleep(time.Millisecond)
		result, err := w.session.Ask(w.Context(), stream.Message("second"))
		wantError(t, err, stream.ErrNotProcessed)
		equal(t, []bool{true, false}, []bool{strings.Contains(err.Error(), "still queued"), errors.Is(err, stream.ErrNotSent)})
		time.Sleep(time.Hour)
		w.send(stream.Message("third"))
		w.session = w.connect(nil)
		equal(t, "You said: second", w.ask(stream.Input{}, stream.After(result.Cursor)).Text)
	})
}

func TestFailureOfASendSaysThatItWasNotSent(t *testing.T) {
	down := func(streamtest.Op) streamtest.Fault { return streamtest.Fault{Status: 503} }
	inWorld(t, streamtest.Options{Fault: down}, func(w *world) {
		result, err := w.session.Ask(w.Context(), stream.Message("hi"))
		wantError(t, err, stream.ErrNotSent, stream.ErrTimeLimit)
		equal(t, []any{503, stream.Cursor(""), 0}, []any{statusOf(err), result.Cursor, w.server.Stats().Sends})
	})
	for how := range streamtest.TerminatedConflict + 1 {
		inWorld(t, streamtest.Options{Terminated: how}, func(w *world) {
			w.fake.Archive()
			_, err := w.session.Send(w.Context(), stream.Message("hi"))
			wantError(t, err, stream.ErrNotSent, stream.ErrTerminated, stream.ErrNotProcessed)
			_, err = w.session.Ask(w.Context(), stream.Message("hi"))
			wantError(t, err, stream.ErrNotSent, stream.ErrTerminated, stream.ErrNotProcessed)
		})
	}
	inWorld(t, streamtest.Options{}, func(w *world) {
		for _, opts := range [][]stream.Option{{stream.Follow()}, {stream.After(w.session.FirstTurn())}, {stream.Once(" ")}} {
			_, err := w.session.Ask(w.Context(), stream.Message("hi"), opts...)
			wantError(t, err, stream.ErrNotSent)
		}
		_, err := w.client(nil).CreateSession(w.Context(), stream.SessionParams{})
		wantError(t, err, stream.ErrNotSent)
		equal(t, 0, w.server.Stats().Sends)
	})
}

func TestCustomResultIsRetriedAfterAnUnclearFailure(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running, custom("a", "allow"))
		w.server.Inject(streamtest.OpSend, streamtest.Fault{Status: 503}, streamtest.Fault{Reset: true})
		w.send(stream.CustomToolResult("a", "42"))
		w.server.Inject(streamtest.OpSend, streamtest.Fault{Status: 503, Landed: true}, streamtest.Fault{Status: 400})
		_, err := w.session.Send(w.Context(), stream.CustomToolResult("a", "42"))
		wantError(t, err, stream.ErrUnknownOutcome)
	})
}

func TestTurnOfAResultThatLandsTwiceGoesOnFromTheFirst(t *testing.T) {
	for _, handOff := range []bool{false, true} {
		inWorld(t, streamtest.Options{Agent: calling("a")}, func(w *world) {
			result := stream.CustomToolResult(w.ask(stream.Message("hi")).Pending[0].ID, "42")
			w.server.Inject(streamtest.OpSend, streamtest.Fault{Status: 503, Landed: true})
			if handOff {
				equal(t, "[{true 42}]", w.ask(stream.Input{}, stream.After(w.send(result)[0].Cursor())).Text)
			} else {
				equal(t, "[{true 42}]", w.ask(result).Text)
			}
		})
	}
}

func TestLostReplyToAnInterruptDelaysNoLoop(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(turns(1)...)
		w.server.Inject(streamtest.OpSend, streamtest.Fault{Reset: true, Landed: true})
		_, err := w.session.Send(w.Context(), stream.Interrupt())
		wantError(t, err, stream.ErrUnknownOutcome)
		w.wantLog(w.all(w.session.Events(w.Context())))
		w.wantWithin(time.Second)
	})
}

func TestInputAsJSON(t *testing.T) {
	const want = `{"Input":[{"type":"user.interrupt"},{"content":[{"text":"hi","type":"text"}],"type":"user.message"}]}`
	job := struct{ Input stream.Input }{stream.Inputs(stream.Interrupt(), stream.Message("hi"))}
	for range 2 {
		text, err := json.Marshal(job)
		equal(t, want+" <nil>", fmt.Sprint(string(text), " ", err))
		job.Input = stream.Allow("overwritten")
		equal(t, nil, json.Unmarshal(text, &job))
	}
	if _, err := json.Marshal(stream.Message("")); err == nil || json.Unmarshal([]byte(`[{}]`), new(stream.Input)) == nil {
		t.Error("a bad input passed")
	}
}

func TestAnswerIsTheLastMessageAtAnyLag(t *testing.T) {
	inWorld(t, streamtest.Options{ListLag: time.Minute, Agent: func(t *streamtest.Turn) {
		t.Wait(time.Second)
		t.Session.Drop(streamtest.DropEOF)
		t.Say("Let me check.")
		t.Wait(2 * time.Second)
		t.Say("42")
	}}, func(w *world) { equal(t, "42", w.ask(stream.Message("hi")).Text) })
}

func TestAskFromAnyCursorInATurnHasItsAnswer(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.ask(stream.Message("first"))
		got := w.all(w.session.Turn(w.Context(), stream.Message("second")))
		for _, e := range got[:len(got)-1] {
			equal(t, "You said: second", w.ask(stream.Input{}, stream.After(e.Cursor())).Text)
		}
		end := last(got).Cursor()
		equal(t, stream.Result{Cursor: end}, w.ask(stream.Input{}, stream.After(end)))
	})
}

func TestRepeatedResultFollowsItsOwnTurn(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: calling("a"), ClockSkew: time.Hour}, func(w *world) {
		result := stream.CustomToolResult(w.ask(stream.Message("hi")).Pending[0].ID, "42")
		for range 2 {
			equal(t, "[{true 42}]", w.ask(result).Text)
			time.Sleep(5 * time.Minute)
		}
	})
}

func TestConfirmationWithAnotherIDInTheLog(t *testing.T) {
	agent := func(t *streamtest.Turn) { t.Use(0, streamtest.Tool{Name: "pay", Custom: true, Ask: true}) }
	inWorld(t, streamtest.Options{Agent: agent}, func(w *world) {
		call := w.ask(stream.Message("hi")).Pending[0]
		w.session = w.connect(through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			resp, err := next.RoundTrip(r)
			if err != nil || r.Method != http.MethodPost {
				return resp, err
			}
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			return canned(resp.StatusCode, "application/json", strings.Replace(string(body), `"id":"`, `"id":"in the thread's log `, 1)), err
		}))
		equal(t, []string{"pay"}, w.answerAll(w.session.Turn(w.Context(), stream.Allow(call.ID))))
	})
}

func TestAnswerThatIsStampedAfterItsTurn(t *testing.T) {
	inWorld(t, streamtest.Options{InsertionOrder: true, Echo: streamtest.EchoUnstamped, Agent: calling("a"), Misstamp: misstamp("custom_tool_result", time.Second)}, func(w *world) {
		cursor := w.send(stream.CustomToolResult(w.ask(stream.Message("hi")).Pending[0].ID, "42"))[0].Cursor()
		time.Sleep(time.Minute)
		equal(t, "[{true 42}]", w.ask(stream.Input{}, stream.After(cursor)).Text)
	})
}

func TestUsageIsNotMeasuredFromALaterTotal(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: func(t *streamtest.Turn) {
		if t.Message != "nothing" {
			t.Say("42")
		}
	}}, func(w *world) {
		w.ask(stream.Message("first"))
		cursor := w.send(stream.Message("second"))[0].Cursor()
		time.Sleep(time.Second)
		equal(t, int64(0), w.ask(stream.Message("nothing")).Usage.InputTokens)
		equal(t, int64(120), w.ask(stream.Input{}, stream.After(cursor)).Usage.InputTokens)
	})
}
