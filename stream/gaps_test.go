package stream_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

const updated = `{"type":"session.updated"}`

// eachLoop has an agent play one turn, and reads it with Turn and with Events, shared and not.
func eachLoop(t *testing.T, opts streamtest.Options, agent func(*world, *streamtest.Turn), check func(*world, []stream.Event)) {
	for _, loop := range []string{"Turn", "Events", "shared Turn", "shared Events"} {
		t.Run(loop, func(t *testing.T) {
			var played *world
			opts.InputDelay, opts.Agent = time.Second, func(turn *streamtest.Turn) { agent(played, turn) }
			inWorld(t, opts, func(w *world) {
				if played = w; strings.HasPrefix(loop, "shared") {
					w.session = w.connect(share)
				}
				events := w.session.Turn(w.Context(), stream.Message("hi"))
				if strings.HasSuffix(loop, "Events") {
					w.send(stream.Message("hi"))
					events = w.session.Events(w.Context())
				}
				check(w, w.all(events))
			})
		})
	}
}

// wantEveryEvent checks that got is the fake's log in some order, with an idle last.
func wantEveryEvent(w *world, got []stream.Event) {
	w.Helper()
	var want []string
	for _, e := range w.fake.Log() {
		want = append(want, e.ID)
	}
	equal(w.T, slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(ids(got))))
	equal(w.T, "session.status_idle", last(got).Type)
}

// misstamp moves the stamp of each event that has some text in it.
func misstamp(text string, by time.Duration) func(streamtest.Event) time.Duration {
	return func(e streamtest.Event) time.Duration {
		if strings.Contains(string(e.Raw), text) {
			return by
		}
		return 0
	}
}

func TestIdleStampedEarlyInAGapComesLast(t *testing.T) {
	eachLoop(t, streamtest.Options{Misstamp: misstamp(`"session.status_idle"`, -74*time.Millisecond)}, func(w *world, turn *streamtest.Turn) {
		turn.Wait(time.Second)
		w.drop(streamtest.DropEOF)
		w.emit(updated, message("the answer"))
	}, func(w *world, got []stream.Event) {
		wantEveryEvent(w, got)
		equal(w.T, []string{"session.updated", "agent.message"}, types(got)[3:5])
	})
}

func TestTurnKeepsWhatIsListedJustAfterItsEarlyIdle(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running, `{"id":"call","type":"agent.tool_use","evaluated_permission":"ask"}`)
		time.Sleep(time.Second)
		w.after(time.Second, func() {
			w.drop(streamtest.DropEOF)
			w.emit(message("the answer"), updated)
			w.fake.EmitLate(74*time.Millisecond, idle("end_turn"))
		})
		got := w.all(w.session.Turn(w.Context(), stream.Allow("call")))
		equal(t, []string{"user.tool_confirmation", "agent.message", "session.updated", "session.status_idle"}, types(got))
	})
}

func TestStartStampedBeforeTheLastTurnsIdleEndsNothing(t *testing.T) {
	agent := func(turn *streamtest.Turn) {
		turn.Wait(time.Second)
		if turn.Message == "two" {
			turn.Session.Drop(streamtest.DropEOF)
		}
		turn.Say("answer to " + turn.Message)
	}
	inWorld(t, streamtest.Options{Agent: agent, Misstamp: misstamp("session.status_running", -74*time.Millisecond)}, func(w *world) {
		w.all(w.session.Turn(w.Context(), stream.Message("one")))
		time.Sleep(time.Millisecond)
		equal(t, []string{"two", "answer to two"}, texts(w.all(w.session.Turn(w.Context(), stream.Message("two")))))
	})
}

func TestTurnThatEndsSoonAfterADropIsWholeAtAnyLag(t *testing.T) {
	for _, lag := range []time.Duration{15 * time.Second, 2 * time.Minute, 10 * time.Minute} {
		t.Run(lag.String(), func(t *testing.T) {
			eachLoop(t, streamtest.Options{ListLag: lag}, func(w *world, turn *streamtest.Turn) {
				w.drop(streamtest.DropEOF)
				turn.Say("in the gap")
				turn.Wait(2 * time.Second)
			}, func(w *world, got []stream.Event) {
				wantEveryEvent(w, got)
				w.wantWithin(lag + 15*time.Second)
			})
		})
	}
}

func TestOneStampAheadLosesNothing(t *testing.T) {
	for _, ahead := range []string{`"text":"5"`, "session.status_running"} {
		for _, lag := range []time.Duration{0, time.Minute} {
			t.Run(fmt.Sprint(ahead, " ", lag), func(t *testing.T) {
				eachLoop(t, streamtest.Options{ListLag: lag, Misstamp: misstamp(ahead, 45*time.Second)}, func(w *world, turn *streamtest.Turn) {
					for i := range 60 {
						if turn.Wait(time.Second); i == 7 || i == 10 {
							w.drop(streamtest.DropEOF)
						}
						w.emit(message(fmt.Sprint(i)))
					}
				}, wantEveryEvent)
			})
		}
	}
}

func TestGapComesWithinTwiceTheLag(t *testing.T) {
	const roundTrip = 50 * time.Millisecond
	for _, lag := range []time.Duration{0, 500 * time.Millisecond, 3 * time.Second} {
		for _, pause := range []time.Duration{100 * time.Millisecond, 15 * time.Second} {
			inWorld(t, streamtest.Options{ListLag: lag}, func(w *world) {
				w.emit(running)
				w.after(15*time.Second, func() {
					w.fake.Drop(streamtest.DropReset)
					for range 50 {
						w.emit(thought)
						time.Sleep(pause)
					}
					w.emit(idle("end_turn"))
				})
				for e, err := range w.connect(through(delayed(roundTrip))).Events(w.Context()) {
					if wait := time.Since(e.ProcessedAt); err != nil || wait > 2*(lag+roundTrip)+250*time.Millisecond {
						t.Fatalf("lag %v, pause %v: %s waited %v: %v", lag, pause, e.Type, wait, err)
					}
				}
			})
		}
	}
}

var stampsAfterTurn = streamtest.Options{StampAfterTurn: true, InsertionOrder: true, Echo: streamtest.EchoUnstamped}

func TestServerThatStampsInputsAfterTheirTurn(t *testing.T) {
	opts := stampsAfterTurn
	opts.InputDelay = time.Millisecond
	opts.Agent = func(turn *streamtest.Turn) {
		turn.Think()
		turn.Wait(40 * time.Second)
		turn.Say("answer to " + turn.Message)
	}
	t.Run("a turn starts at once, with no list", func(t *testing.T) {
		inWorld(t, opts, func(w *world) {
			equal(t, "agent.thinking", last(w.first(4, w.session.Turn(w.Context(), stream.Message("one")))).Type)
			w.wantWithin(opts.InputDelay)
			equal(t, 0, w.server.Stats().Lists)
		})
	})
	t.Run("questions come before answers", func(t *testing.T) {
		inWorld(t, opts, func(w *world) {
			for _, text := range []string{"one", "two"} {
				equal(t, []string{text, "answer to " + text}, texts(w.all(w.session.Turn(w.Context(), stream.Message(text)))))
			}
			w.send(stream.Message("three"))
			time.Sleep(time.Second)
			equal(t, []string{"one", "answer to one", "two", "answer to two", "three", "answer to three"}, texts(w.all(w.connect(nil).Events(w.Context()))))
			w.wantWithin(3 * (40*time.Second + opts.InputDelay))
		})
	})
	t.Run("a turn behind two others is its own", func(t *testing.T) {
		inWorld(t, opts, func(w *world) {
			w.send(stream.Message("one"), stream.Message("two"))
			time.Sleep(35 * time.Second)
			equal(t, []string{"three", "answer to three"}, texts(w.all(w.connect(nil).Turn(w.Context(), stream.Message("three")))))
		})
	})
	t.Run("and so is one that is sent as the second of two short turns ends", func(t *testing.T) {
		short := opts
		short.Agent = func(turn *streamtest.Turn) {
			turn.Wait(2 * time.Second)
			turn.Say("answer to " + turn.Message)
		}
		inWorld(t, short, func(w *world) {
			w.send(stream.Message("one"))
			time.Sleep(5 * time.Second)
			w.send(stream.Message("two"))
			time.Sleep(1900 * time.Millisecond)
			w.after(time.Second, func() { w.send(stream.Message("four")) })
			got := texts(w.all(w.session.Turn(w.Context(), stream.Message("three"))))
			equal(t, []string{"three", "answer to three"}, slices.DeleteFunc(got, func(text string) bool { return text == "four" }))
		})
	})
	t.Run("an interrupted message, which is never stamped, has its turn", func(t *testing.T) {
		inWorld(t, opts, func(w *world) {
			w.after(time.Second, func() { w.send(stream.Interrupt()) })
			equal(t, "session.status_idle", last(w.all(w.session.Turn(w.Context(), stream.Message("one")))).Type)
			equal(t, []string{"one"}, texts(w.all(w.connect(nil).Events(w.Context()))))
			w.wantWithin(time.Second + opts.InputDelay)
		})
	})
}

func TestEndOfARetryDoesNotTakeUpAMessage(t *testing.T) {
	for echo := range streamtest.EchoNone {
		inWorld(t, streamtest.Options{Echo: echo}, func(w *world) {
			w.emit(running, thought, `{"type":"session.status_rescheduled"}`)
			time.Sleep(time.Minute)
			w.after(2*time.Second, func() {
				w.emit(running, message("an earlier answer"))
				time.Sleep(time.Second)
				w.emit(idle("end_turn"))
			})
			equal(t, []string{"hi", "You said: hi"}, texts(w.all(w.session.Turn(w.Context(), stream.Message("hi")))))
		})
	}
}

// The API's spec says that an input is stamped once the agent has finished with it.
func TestInputStampedAsItsTurnEnds(t *testing.T) {
	for _, echo := range []streamtest.Echo{streamtest.EchoStamped, streamtest.EchoTwice} {
		inWorld(t, streamtest.Options{StampAfterTurn: true, Echo: echo}, func(w *world) {
			equal(t, []string{"hi", "You said: hi"}, texts(w.all(w.session.Turn(w.Context(), stream.Message("hi")))))
			w.wantWithin(0)
		})
	}
}

// listSizes returns a way to connect that records the size of each list.
func listSizes(sizes *[]int64, stream func(*http.Response)) func(*http.Request, http.RoundTripper) (*http.Response, error) {
	return func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(r)
		switch {
		case err != nil || r.Method != http.MethodGet:
		case strings.HasSuffix(r.URL.Path, "/events"):
			*sizes = append(*sizes, resp.ContentLength)
		case strings.HasSuffix(r.URL.Path, "/stream"):
			stream(resp)
		}
		return resp, err
	}
}

func TestCostOfAReconnectStaysFlat(t *testing.T) {
	for name, proxy := range map[string]func(*http.Response){
		"a proxy that cuts the stream": func(resp *http.Response) { resp.Body = proxied("cuts", resp.Body) },
		"a proxy that buffers all of it": func(resp *http.Response) {
			resp.Body = readCloser{&buffering{source: resp.Body, size: 1 << 30}, resp.Body.Close}
		},
		"drops, after Send on a new Client": nil,
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, streamtest.Options{Agent: func(turn *streamtest.Turn) {
				for i := range 3600 {
					if turn.Wait(time.Second); proxy == nil && i%360 == 100 {
						turn.Session.Drop(streamtest.DropEOF)
					}
					turn.Think()
				}
			}}, func(w *world) {
				var sizes []int64
				w.session = w.connect(through(listSizes(&sizes, func(resp *http.Response) {
					if proxy != nil {
						proxy(resp)
					}
				})))
				w.send(stream.Message("hi"))
				w.wantLog(w.all(w.session.Events(w.Context(), stream.TimeLimit(0))))
				const minute = 60 * 110 // bytes of events
				if largest := slices.Max(sizes); largest > minute {
					t.Errorf("the largest of %d lists had %d bytes", len(sizes), largest)
				}
			})
		})
	}
}

func TestEventDuringASilenceCheckDropsNothing(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: func(turn *streamtest.Turn) {
		turn.Think()
		turn.Wait(20*time.Second + 100*time.Millisecond)
		turn.SaySlowly("one two three", time.Second)
	}}, func(w *world) {
		w.server.Inject(streamtest.OpList, streamtest.Fault{Delay: 500 * time.Millisecond})
		got := w.all(w.session.Turn(w.Context(), stream.Message("hi"), stream.Previews()))
		equal(t, []string{"hi", "one ", "two ", "three", "one two three"}, texts(got))
		equal(t, []int{1, 1}, []int{w.server.Stats().Streams, w.server.Stats().Lists})
	})
}

func run(typ string, n int) string {
	return fmt.Sprintf(`{"type":"workflow_run.%s","workflow_run_id":"run%d"}`, typ, n)
}

func TestInterruptEndsATurnWithARunOpen(t *testing.T) {
	eachLoop(t, streamtest.Options{}, func(w *world, turn *streamtest.Turn) {
		w.emit(run("created", 1), idle("end_turn"))
		w.after(time.Minute, func() { w.send(stream.Interrupt()) })
		turn.Wait(time.Hour)
	}, func(w *world, got []stream.Event) {
		wantEveryEvent(w, got)
		w.wantWithin(62 * time.Second)
	})
}

func TestEndOfAnOlderRunClosesNothing(t *testing.T) {
	for older := range 50 {
		inWorld(t, streamtest.Options{Agent: func(turn *streamtest.Turn) {
			emit := func(event string) { turn.Wait(40 * time.Second); turn.Session.Emit(event) }
			for i := range 10 {
				emit(run("created", i))
			}
			emit(run("status_ended", 100+older))
			for i := range 10 {
				emit(idle("end_turn"))
				emit(run("status_ended", i))
				emit(running)
			}
			turn.Say("the answer")
		}}, func(w *world) {
			// Each resume is in a new process, which has only the cursor to know the runs by.
			got := w.first(5+older, w.session.Turn(w.Context(), stream.Message("hi"), stream.TimeLimit(0)))
			for last(got).Cursor().StopReason() == "" {
				got = append(got, w.first(7, w.connect(nil).Events(w.Context(), stream.After(last(got).Cursor())))...)
			}
			wantEveryEvent(w, got)
			equal(t, []string{"hi", "the answer"}, texts(got))
		})
	}
}

func TestIdleWithASubagentRunning(t *testing.T) {
	child := func(status string) string {
		return `{"type":"session.thread_status_` + status + `","session_thread_id":"sthr_child"}`
	}
	t.Run("waits for it", func(t *testing.T) {
		eachLoop(t, streamtest.Options{}, func(w *world, turn *streamtest.Turn) {
			w.emit(child("running"), idle("end_turn"))
			turn.Wait(3 * time.Minute)
			w.emit(child("idle"), running, message("the report"))
		}, wantEveryEvent)
	})
	t.Run("but not for ever", func(t *testing.T) {
		eachLoop(t, streamtest.Options{}, func(w *world, _ *streamtest.Turn) { w.emit(child("running")) }, func(w *world, got []stream.Event) {
			wantEveryEvent(w, got)
			w.wantWithin(5 * time.Minute)
		})
	})
}

func TestRangingAgainOverManyInputsRepeatsNone(t *testing.T) {
	for n := 1; n < 10; n++ {
		inWorld(t, streamtest.Options{}, func(w *world) {
			turn := w.session.Turn(w.Context(), stream.Inputs(slices.Repeat([]stream.Input{stream.Message("hi")}, 6)...))
			head := w.first(n, turn)
			synctest.Wait()
			wantEveryEvent(w, append(head, w.all(turn)...))
		})
	}
}

func TestTurnBehindMoreThanItCanHoldLosesNothing(t *testing.T) {
	large := message(strings.Repeat("a", 1<<20))
	inWorld(t, streamtest.Options{Echo: streamtest.EchoUnstamped, ListLag: 5 * time.Second, Agent: func(turn *streamtest.Turn) {
		turn.Wait(time.Second)
		turn.Think()
		for range 12 {
			turn.Session.Emit(large)
		}
	}}, func(w *world) {
		w.send(stream.Message("first"))
		time.Sleep(time.Millisecond)
		equal(t, 13, len(texts(w.all(w.session.Turn(w.Context(), stream.Message("joins"))))))
	})
}

func TestJoinedTurnHasAnInterruptThatCameWithNoStamp(t *testing.T) {
	opts := streamtest.Options{
		Echo: streamtest.EchoUnstamped, ListLag: 10 * time.Second,
		Misstamp: func(e streamtest.Event) time.Duration {
			return map[string]time.Duration{"agent.thinking": -74 * time.Millisecond}[e.Type]
		},
		Agent: func(t *streamtest.Turn) {
			t.Wait(28 * time.Second)
			t.Think()
			t.Wait(time.Hour)
		},
	}
	inWorld(t, opts, func(w *world) {
		w.send(stream.Message("first"))
		time.Sleep(26 * time.Second)
		w.after(9*time.Second, func() { w.send(stream.Interrupt()) })
		if got := types(w.all(w.connect(nil).Turn(w.Context(), stream.Message("joins")))); !slices.Contains(got, "user.interrupt") {
			t.Errorf("no interrupt in %q", got)
		}
	})
}
