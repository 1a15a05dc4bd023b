package stream_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// plainTurn is what Turn yields for the fake's default agent.
var plainTurn = []string{
	"user.message", "session.status_running", "session.thread_status_running", "span.model_request_start",
	"agent.message", "span.model_request_end", "session.thread_status_idle", "session.usage", "session.status_idle",
}

func TestTurnCostsOneOpenAndOnePost(t *testing.T) {
	// After an unstamped echo it also asks whether the session was at rest.
	for echo, reads := range map[streamtest.Echo]int{streamtest.EchoStamped: 1, streamtest.EchoTwice: 2} {
		inWorld(t, streamtest.Options{Echo: echo, InputDelay: time.Millisecond}, func(w *world) {
			for range 1500 {
				w.emit(running, idle("end_turn"))
			}
			equal(t, plainTurn, types(w.all(w.session.Turn(w.Context(), stream.Message("hi")))))
			stats := w.server.Stats()
			equal(t, []int{reads, 1}, []int{stats.Reads(), stats.Sends})
		})
	}
}

func TestTurnEndsAtItsOwnIdle(t *testing.T) {
	for echo := range streamtest.EchoNone + 1 {
		for _, drop := range []bool{false, true} {
			t.Run(fmt.Sprint("echo ", echo, " drop ", drop), func(t *testing.T) {
				inWorld(t, streamtest.Options{Echo: echo, ListLag: 2 * time.Second}, func(w *world) {
					w.emit(running)
					w.after(time.Second, func() {
						if w.emit(message("the previous turn")); drop {
							w.drop(streamtest.DropEOF)
						}
						w.emit(idle("end_turn"))
					})
					got := w.all(w.session.Turn(w.Context(), stream.Message("hi")))
					equal(t, plainTurn, types(got))
					equal(t, []string{"hi", "You said: hi"}, texts(got))
					w.wantWithin(12 * time.Second)
				})
			})
		}
	}
}

func TestTurnJoinsARunningTurn(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Say("before")
		t.Wait(5 * time.Second)
		t.Say("after")
	}
	inWorld(t, streamtest.Options{Agent: agent}, func(w *world) {
		w.send(stream.Message("first"))
		time.Sleep(2 * time.Second)
		equal(t, []string{"second", "after"}, texts(w.all(w.session.Turn(w.Context(), stream.Message("second")))))
	})
}

func TestIdleStampedEarlyLosesNothing(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: func(t *streamtest.Turn) {
		t.Wait(time.Second)
		t.Session.Drop(streamtest.DropEOF)
		t.Session.Emit(message("last words"))
		t.Session.EmitLate(74*time.Millisecond, idle("end_turn"))
		t.Wait(time.Minute)
	}}, func(w *world) {
		equal(t, []string{"hi", "last words"}, texts(w.all(w.session.Turn(w.Context(), stream.Message("hi")))))
	})
}

func TestRangingOverATurnAgainGoesOn(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		turn := w.session.Turn(w.Context(), stream.Message("hi"))
		equal(t, 0, w.server.Stats().Sends)
		equal(t, plainTurn, types(slices.Concat(w.first(1, turn), w.first(3, turn), w.all(turn), w.all(turn))))
		equal(t, 1, w.server.Stats().Sends)
	})
}

func TestTurnCannotHang(t *testing.T) {
	for name, tc := range map[string]struct {
		before, after []string
		input         stream.Input
		want          []string
		err           error
	}{
		"out of retries":        {[]string{running}, []string{idle("retries_exhausted")}, stream.Message("hi"), []string{"user.message"}, stream.ErrNotProcessed},
		"paused at its budget":  {[]string{running}, []string{idle("budget_reached")}, stream.Message("hi"), []string{"user.message"}, stream.ErrNotProcessed},
		"terminated meanwhile":  {[]string{running}, []string{`{"type":"session.status_terminated"}`}, stream.Message("hi"), []string{"user.message", "session.status_terminated"}, nil},
		"interrupting at rest":  {[]string{running, idle("end_turn")}, nil, stream.Interrupt(), []string{"user.interrupt"}, nil},
		"interrupting, at work": {[]string{running}, []string{idle("end_turn")}, stream.Interrupt(), []string{"user.interrupt", "session.status_idle"}, nil},
	} {
		for echo := range streamtest.EchoNone {
			t.Run(fmt.Sprint(name, " echo ", echo), func(t *testing.T) {
				inWorld(t, streamtest.Options{Echo: echo, FlushQueue: echo == streamtest.EchoTwice, AnonymousInterrupts: echo == streamtest.EchoTwice}, func(w *world) {
					w.emit(tc.before...)
					w.after(3*time.Second, func() { w.emit(tc.after...) })
					got, err := collect(t, w.session.Turn(w.Context(), tc.input))
					if equal(t, tc.want, types(got)); !errors.Is(err, tc.err) {
						t.Errorf("got %v, want %v", err, tc.err)
					}
					w.wantWithin(25 * time.Second)
				})
			})
		}
	}
}

func TestTurnOnATerminatedSessionFails(t *testing.T) {
	for how := range streamtest.TerminatedConflict + 1 {
		inWorld(t, streamtest.Options{Terminated: how}, func(w *world) {
			w.fake.Archive()
			if _, err := collect(t, w.session.Turn(w.Context(), stream.Message("hi"))); statusOf(err) != 400 && !errors.Is(err, stream.ErrNotProcessed) {
				t.Errorf("%d: got %v", how, err)
			}
			w.wantWithin(5 * time.Second)
		})
	}
}

func TestInterruptAndMessageFollowTheNewTurn(t *testing.T) {
	agent := func(t *streamtest.Turn) { t.SaySlowly("answer to "+t.Message, time.Second) }
	inWorld(t, streamtest.Options{Agent: agent}, func(w *world) {
		w.send(stream.Message("old"))
		time.Sleep(time.Second)
		got := w.all(w.session.Turn(w.Context(), stream.Inputs(stream.Interrupt(), stream.Message("new"), stream.SystemMessage("be brief"))))
		equal(t, slices.Concat([]string{"user.interrupt", "user.message", "system.message"}, plainTurn[1:]), types(got))
		equal(t, []string{"new", "be brief", "answer to new"}, texts(got))
	})
}

func TestSendThenEventsDoesNotEndOnTheOldIdle(t *testing.T) {
	inWorld(t, streamtest.Options{ListLag: 8 * time.Second, StatusLag: 8 * time.Second, InputDelay: time.Second}, func(w *world) {
		w.emit(running, idle("end_turn"))
		time.Sleep(time.Minute)
		w.send(stream.Message("hi"))
		w.wantLog(w.all(w.session.Events(w.Context())))
	})
}

func TestLostReplyMakesOneMessageAndOneTurn(t *testing.T) {
	for echo := range streamtest.EchoNone {
		for _, fault := range []streamtest.Fault{{Reset: true, Landed: true}, {Status: 502, Landed: true}, {Hang: true, Landed: true}} {
			inWorld(t, streamtest.Options{Echo: echo}, func(w *world) {
				w.server.Inject(streamtest.OpSend, fault)
				equal(t, plainTurn, types(w.all(w.session.Turn(w.Context(), stream.Message("hi")))))
				equal(t, []int{1, 1}, []int{w.server.Stats().Sends, w.count("user.message")})
			})
		}
	}
}

func TestIdenticalEarlierMessageIsNotTheEcho(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.all(w.connect(nil).Turn(w.Context(), stream.Message("yes"))) // one in the log
		w.emit(running)
		w.send(stream.Message("yes")) // and one in the queue
		w.after(time.Second, func() { w.emit(idle("end_turn")) })
		w.server.Inject(streamtest.OpSend, streamtest.Fault{Reset: true})
		turn := w.session.Turn(w.Context(), stream.Message("yes"))
		for range 2 {
			if got, err := collect(t, turn); len(got) > 0 || !errors.Is(err, stream.ErrUnknownOutcome) {
				t.Errorf("got %q, %v", types(got), err)
			}
		}
		equal(t, 3, w.server.Stats().Sends)
	})
}

func TestSendRetriesOnlyWhatDidNotLand(t *testing.T) {
	for status, want := range map[int]struct {
		Sends       int
		OK, Unknown bool
	}{429: {2, true, false}, 400: {1, false, false}, 409: {2, true, false}, 499: {1, false, true}, 408: {1, false, true}, 500: {1, false, true}, 529: {1, false, true}} {
		inWorld(t, streamtest.Options{}, func(w *world) {
			w.server.Inject(streamtest.OpSend, streamtest.Fault{Status: status})
			_, err := w.session.Send(w.Context(), stream.Message("hi"))
			equal(t, []any{status, want.Sends, want.OK, want.Unknown}, []any{status, w.server.Stats().Sends, err == nil, errors.Is(err, stream.ErrUnknownOutcome)})
		})
	}
	inWorld(t, streamtest.Options{}, func(w *world) {
		refusals := 2
		w.session = w.connect(through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			if refusals--; refusals >= 0 {
				return nil, &net.OpError{Op: "dial", Err: errors.New("refused")}
			}
			return next.RoundTrip(r)
		}))
		equal(t, []string{"hi"}, texts(w.send(stream.Message("hi"))))
	})
}

func TestInputsOnTheWire(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		var body []byte
		w.session = w.connect(through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			copied, _ := r.GetBody()
			body, _ = io.ReadAll(copied)
			return next.RoundTrip(r)
		}))
		w.emit(`{"id":"c1","type":"agent.tool_use","evaluated_permission":"ask"}`, `{"id":"c2","type":"agent.custom_tool_use"}`)
		w.send(stream.Message("see", stream.Image("image/png", []byte{1}), stream.Document("text/plain", []byte("doc"))),
			stream.Deny("c1", "no"), stream.CustomToolError("c2", "broke"), stream.RawInput([]byte("{\r\n \"type\": \"user.interrupt\"}\n")))
		equal(t, `{"events":[{"content":[{"text":"see","type":"text"},{"source":{"data":"AQ==","media_type":"image/png","type":"base64"},"type":"image"},`+
			`{"source":{"data":"doc","media_type":"text/plain","type":"text"},"type":"document"}],"type":"user.message"},`+
			`{"deny_message":"no","result":"deny","tool_use_id":"c1","type":"user.tool_confirmation"},`+
			`{"content":[{"text":"broke","type":"text"}],"custom_tool_use_id":"c2","is_error":true,"type":"user.custom_tool_result"},{"type":"user.interrupt"}]}`, string(body))
	})
}

func TestBadInputIsRefusedBeforeAnyPost(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		for cause, input := range map[string]stream.Input{
			"nothing to send": {}, "needs text": stream.Message(""), "raw input": stream.RawInput([]byte("{")),
			`with a "type"`: stream.RawInput([]byte("[]")), "over 32 MiB": stream.Message(strings.Repeat("a", 33<<20)),
		} {
			if _, err := collect(t, w.session.Turn(w.Context(), input)); err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("want %q, got %v", cause, err)
			}
		}
		equal(t, 0, w.server.Stats().Sends)
	})
}

func TestCallsInTheGapAreAnsweredFromInsideTheLoop(t *testing.T) {
	inWorld(t, streamtest.Options{ListLag: time.Second, Agent: func(t *streamtest.Turn) {
		t.Wait(time.Second)
		t.Session.Drop(streamtest.DropEOF)
		answers := t.Use(0, streamtest.Tool{Name: "lookup", Custom: true}, streamtest.Tool{Name: "bash", Ask: true})
		t.Say(fmt.Sprint(answers))
	}}, func(w *world) {
		var got []stream.Event
		var answering sync.WaitGroup
		for e, err := range w.session.Turn(w.Context(), stream.Message("hi")) {
			if got = append(got, e); err != nil {
				t.Fatal(err)
			}
			if call, _ := e.ToolCall(); call.Custom {
				w.send(stream.CustomToolResult(call.ID, "42"))
			} else if call.NeedsConfirmation {
				answering.Go(func() { w.send(stream.Deny(call.ID, "no")) })
			}
		}
		answering.Wait()
		equal(t, len(w.fake.Log()), len(slices.Compact(slices.Sorted(slices.Values(ids(got))))))
		equal(t, len(w.fake.Log()), len(got))
		equal(t, "[{true 42} {false no}]", texts(got)[len(texts(got))-1])
	})
}

func TestPending(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Use(0, streamtest.Tool{Name: "lookup", Custom: true}, streamtest.Tool{Name: "read"}, streamtest.Tool{Name: "bash", Ask: true})
	}
	names := func(w *world, s *stream.Session, cursor stream.Cursor) (names []string) {
		calls, err := s.Pending(w.Context(), cursor)
		if err != nil {
			w.Fatal(err)
		}
		for _, call := range calls {
			names = append(names, call.Name)
		}
		return names
	}
	for name, tc := range map[string]struct {
		then func(w *world, calls []stream.Event)
		want []string
	}{
		"one answered": {func(w *world, calls []stream.Event) { w.send(stream.CustomToolResult(calls[0].ID, "42")) }, []string{"bash"}},
		"interrupted":  {func(w *world, _ []stream.Event) { w.send(stream.Interrupt()); w.fake.Drop(streamtest.DropEOF) }, nil},
		"archived":     {func(w *world, _ []stream.Event) { w.fake.Archive() }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, streamtest.Options{Agent: agent, ListLag: 4 * time.Second, PageLimit: 2}, func(w *world) {
				got := w.first(7, w.session.Turn(w.Context(), stream.Message("hi")))
				equal(t, []string{"lookup", "bash"}, names(w, w.connect(nil), last(got).Cursor()))
				tc.then(w, got[3:])
				equal(t, tc.want, names(w, w.session, ""))
				time.Sleep(time.Minute)
				equal(t, tc.want, names(w, w.connect(nil), ""))
			})
		})
	}
}

func TestPreviews(t *testing.T) {
	agent := func(t *streamtest.Turn) { t.SaySlowly("one two three", time.Second) }
	inWorld(t, streamtest.Options{Agent: agent}, func(w *world) {
		got := w.all(w.session.Turn(w.Context(), stream.Message("hi"), stream.Previews()))
		equal(t, []string{"hi", "one ", "two ", "three", "one two three"}, texts(got))
		for i, e := range got {
			if preview, ok := e.Preview(); ok {
				equal(t, []any{"", got[i-1].Cursor(), got[8].ID}, []any{e.ID, e.Cursor(), preview.EventID})
			}
		}
	})
	t.Run("none comes after a final event from the list", func(t *testing.T) {
		inWorld(t, streamtest.Options{Agent: agent, InputDelay: time.Second}, func(w *world) {
			w.server.Inject(streamtest.OpList, streamtest.Fault{Hang: true})
			w.send(stream.Message("hi"))
			w.wantLog(w.all(w.session.Events(w.Context(), stream.Previews())))
		})
	})
}
