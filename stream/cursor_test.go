package stream_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

func unevenAgent(t *streamtest.Turn) {
	t.Use(time.Second, streamtest.Tool{Name: "a"}, streamtest.Tool{Name: "b"})
	t.Session.EmitLate(74*time.Millisecond, message("late"))
	t.Session.EmitLate(500*time.Millisecond, message("later"))
	t.Session.Emit(`{"type":"workflow_run.created","workflow_run_id":"r1"}`)
	t.Session.Emit(idle("end_turn"))
	t.Wait(40 * time.Second)
	t.Session.Emit(`{"type":"workflow_run.status_ended","workflow_run_id":"r1"}`)
	t.Session.Emit(running)
	t.Say("done")
}

func TestResumingAfterAnyEventYieldsExactlyTheRest(t *testing.T) {
	const turnLength = 19
	for _, lag := range []time.Duration{0, 9 * time.Second} {
		for echo := range streamtest.EchoNone {
			for n := 1; n < turnLength; n++ {
				t.Run(fmt.Sprintf("lag %v echo %d after %d", lag, echo, n), func(t *testing.T) {
					inWorld(t, streamtest.Options{Agent: unevenAgent, ListLag: lag, Echo: echo}, func(w *world) {
						w.emit(running, message("an earlier turn"), idle("end_turn"))
						time.Sleep(time.Second)
						head := w.first(n, w.session.Turn(w.Context(), stream.Message("hi")))
						w.after(50*time.Second, func() { w.emit(running, message("a later turn")) })
						cursor := last(head).Cursor()
						rest := w.all(w.connect(nil).Events(w.Context(), stream.After(cursor)))

						var want, placeless []string // the input comes first, and a wrong stamp has no place in a gap
						for _, e := range w.fake.Log()[3:][:turnLength] {
							if want = append(want, e.ID); e.Late || e.Type == "user.message" {
								placeless = append(placeless, e.ID)
							}
						}
						inOrder := func(ids []string) []string {
							return slices.DeleteFunc(ids, func(id string) bool { return slices.Contains(placeless, id) })
						}
						got := slices.Concat(head, rest)
						equal(t, slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(ids(got))))
						equal(t, inOrder(want), inOrder(ids(got)))
						equal(t, []any{96, string(cursor)}, []any{len(cursor), url.QueryEscape(string(cursor))})
					})
				})
			}
		}
	}
}

func TestFinalCursor(t *testing.T) {
	inWorld(t, streamtest.Options{ListLag: 5 * time.Second}, func(w *world) {
		cursor := last(w.all(w.session.Turn(w.Context(), stream.Message("one")))).Cursor()
		equal(t, "end_turn", cursor.StopReason())
		equal(t, 0, len(w.all(w.connect(nil).Events(w.Context(), stream.After(cursor)))))
		w.wantWithin(0)

		w.all(w.session.Turn(w.Context(), stream.Message("two")))
		w.all(w.session.Turn(w.Context(), stream.Message("three")))
		time.Sleep(time.Minute)
		equal(t, []string{"two", "You said: two", "three", "You said: three"}, texts(w.all(w.connect(nil).Events(w.Context(), stream.After(cursor+"\n")))))
	})
}

func TestUnmatchedCursorReplaysRatherThanSkips(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running, message("one"))
		w.after(15*time.Second, func() {
			w.fake.Frame(fmt.Sprintf("data: {\"id\":\"never listed\",\"type\":\"x\",\"processed_at\":%q}\n\n", time.Now().Format(time.RFC3339)))
		})
		cursor := last(w.first(3, w.session.Events(w.Context()))).Cursor()
		w.fake.EmitLate(time.Second, message("two"))
		w.emit(idle("end_turn"))

		w.wantLog(w.all(w.session.Events(w.Context(), stream.After(cursor))))

		var got []stream.Event // by a reader that takes one event each time
		for range w.fake.Log() {
			got = append(got, w.first(1, w.session.Events(w.Context(), stream.After(cursor)))...)
			cursor = last(got).Cursor()
		}
		w.wantLog(got)
	})
}

func TestCursorWithAStampAheadResumesExactly(t *testing.T) {
	inWorld(t, streamtest.Options{Misstamp: misstamp("ahead", 5*time.Second)}, func(w *world) {
		w.emit(running)
		w.after(time.Second, func() {
			w.emit(message("ahead"))
			for range 100 {
				time.Sleep(100 * time.Millisecond)
				w.emit(thought)
			}
			w.emit(idle("end_turn"))
		})
		head := w.first(6, w.session.Events(w.Context()))
		time.Sleep(time.Minute)
		w.wantLog(slices.Concat(head, w.all(w.connect(nil).Events(w.Context(), stream.After(last(head).Cursor())))))
	})
}

func TestForeignOrMangledCursorIsATypedError(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		good := string(last(w.all(w.session.Turn(w.Context(), stream.Message("hi")))).Cursor())
		foreign := last(w.all(w.client(nil).Session(w.server.NewSession().ID).Turn(w.Context(), stream.Message("hi")))).Cursor()
		bad := []string{string(foreign), "x", " ", good[1:], good + "A", "!" + good[1:], strings.Repeat("A", 1<<20)}
		for i := range good {
			bad = append(bad, good[:i]+map[bool]string{true: "B", false: "A"}[good[i] == 'A']+good[i+1:])
		}
		before := w.server.Stats().Reads()
		for _, cursor := range bad {
			if _, err := collect(t, w.session.Events(w.Context(), stream.After(stream.Cursor(cursor)))); !errors.Is(err, stream.ErrCursor) {
				t.Errorf("%.100q: got %v", cursor, err)
			}
		}
		equal(t, before, w.server.Stats().Reads())
	})
}

// Users store cursors, so these must resume as they do here in every later release.
func TestVersion1CursorsStillResume(t *testing.T) {
	for _, tc := range []struct {
		name   string
		cursor stream.Cursor
		want   []string
	}{
		{"at the accepted input", "AQADAAAAAAC9Eur4EtKmPAADXQE7RyJAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAJLSpj8AAAAAAAAAAAAAAADgcOTo", []string{"later", "late", "ok", "ok", "done"}},
		{"at the turn's first event", "AQIFAAAAAABROCHio2kq1QADXQE7RyJAAANdATl9XsAAA10BO0ciQFE4IeKjaSrVAAAAAZLSpj8AAAAAAAAAAAAAAADbkBVi", []string{"later", "late", "ok", "ok", "done"}},
		{"after a late event", "AQIFAAAAAABROCHio2kq1QADXQE7RyJAAANdATmMoQEAA10BO1ZkgQ3GCc_Xvt7UAAAACAAAAAAAAAAAAAAAAAAAAACxy2vr", []string{"later", "done"}},
		{"with a workflow run open", "AQIFAQEEIgBROCHio2kq1QADXQE7RyJAAANdATmMoQQAA10BO1ZkhPeMi5QIX9uSAAAACgAAAAAAAAAAAAAAAAAAAACM4q_h", []string{"done"}},
		{"at the turn's end", "AQUEAAAAAABROCHio2kq1QADXQE7RyJAAANdATvu-wcAA10BPbi-h0gIEKMo8J7_AAAACAAAAAAAAAAAAAAAAAAAAAAYE3du", []string{"next turn"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			inWorld(t, streamtest.Options{Agent: unevenAgent}, func(w *world) {
				w.emit(running, message("an earlier turn"), idle("end_turn"))
				time.Sleep(time.Second)
				w.send(stream.Message("hi"))
				time.Sleep(time.Minute)
				w.emit(running, message("next turn"), idle("end_turn"))
				got := texts(w.all(w.connect(nil).Events(w.Context(), stream.After(tc.cursor))))
				equal(t, tc.want, got)
			})
		})
	}
}

func TestLastTurns(t *testing.T) {
	for _, opts := range []streamtest.Options{
		{PageLimit: 3}, {IgnoreTimeFilter: true}, {StampAfterTurn: true, InsertionOrder: true, Echo: streamtest.EchoUnstamped},
	} {
		for _, adjust := range []func(*stream.Config){nil, share} {
			opts.Agent = func(t *streamtest.Turn) {
				t.Use(time.Second, streamtest.Tool{Name: "a", Custom: true})
				t.Say("re: " + t.Message)
			}
			inWorld(t, opts, func(w *world) {
				w.session = w.connect(adjust)
				tools := oneTool(func(context.Context, stream.ToolCall) (any, error) { return nil, nil })
				for _, text := range []string{"1", "2", "3"} {
					w.ask(stream.Message(text), tools)
					time.Sleep(time.Second)
				}
				all := []string{"1", "re: 1", "2", "re: 2", "3", "re: 3"}
				for n, want := range [][]string{nil, all[4:], all[2:], all, all} {
					equal(t, want, texts(w.all(w.session.Events(w.Context(), stream.LastTurns(n)))))
				}
				equal(t, "re: 3", w.ask(stream.Input{}, stream.LastTurns(1)).Text)

				begun := w.first(4, w.session.Events(w.Context(), stream.LastTurns(2)))
				rest := w.all(w.connect(nil).Events(w.Context(), stream.LastTurns(2), stream.After(last(begun).Cursor())))
				equal(t, all[2:], texts(append(begun, rest...)))

				w.ask(stream.Message("4"))
				equal(t, []string{"4", "re: 4"}, texts(w.all(w.session.Events(w.Context(), stream.LastTurns(0), tools))))
			})
		}
	}
}
