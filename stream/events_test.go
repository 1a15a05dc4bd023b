package stream_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

func TestEventsSurvives(t *testing.T) {
	finish := func(w *world) { w.emit(message("the end"), idle("end_turn")) }
	dropThenFinish := func(how streamtest.Drop) func(*world) {
		return func(w *world) {
			w.drop(how)
			w.emit(thought)
			finish(w)
		}
	}
	faulty := func(op streamtest.Op, faults ...streamtest.Fault) func(*world) {
		return func(w *world) {
			w.server.Inject(op, faults...)
			dropThenFinish(streamtest.DropEOF)(w)
		}
	}
	statuses := []streamtest.Fault{{Status: 408}, {Status: 409}, {Status: 429}, {Status: 500}, {Status: 529}}
	longGap := func(w *world) {
		w.drop(streamtest.DropEOF)
		w.emit(slices.Repeat([]string{thought}, 7)...)
		finish(w)
	}
	const start = 15 * time.Second
	for name, tc := range map[string]struct {
		opts   streamtest.Options
		script func(*world)
		within time.Duration // of the script's start
	}{
		"a clean end, with the turn over before the reconnect": {script: dropThenFinish(streamtest.DropEOF)},
		"a reset in mid-frame":                                 {script: dropThenFinish(streamtest.DropReset)},
		"an error frame":                                       {script: dropThenFinish(streamtest.DropError)},
		"a silent connection":                                  {script: dropThenFinish(streamtest.DropSilence), within: 25 * time.Second},
		"a connection with only pings":                         {streamtest.Options{Ping: time.Second}, dropThenFinish(streamtest.DropSilence), 25 * time.Second},
		"a hung open":                                          {script: faulty(streamtest.OpStream, streamtest.Fault{Hang: true}), within: 11 * time.Second},
		"a hung page":                                          {script: faulty(streamtest.OpList, streamtest.Fault{Hang: true}), within: 16 * time.Second},
		"retryable statuses on the stream":                     {script: faulty(streamtest.OpStream, statuses...), within: 15 * time.Second},
		"retryable statuses on the list":                       {script: faulty(streamtest.OpList, statuses...), within: 15 * time.Second},
		"x-should-retry on a 400":                              {script: faulty(streamtest.OpList, streamtest.Fault{Status: 400, Header: http.Header{"X-Should-Retry": {"true"}}})},
		"a gap that ends on the third page":                    {opts: streamtest.Options{PageLimit: 4}, script: longGap},
		"empty pages":                                          {opts: streamtest.Options{PageLimit: 4, EmptyPages: true}, script: longGap},
		"a server that ignores the time filter":                {opts: streamtest.Options{IgnoreTimeFilter: true}, script: longGap},
		"a server clock that is a day behind":                  {opts: streamtest.Options{ClockSkew: -24 * time.Hour}, script: longGap},
		"a list that lags by 10 s":                             {streamtest.Options{ListLag: 10 * time.Second}, longGap, 10 * time.Second},
		"a status that lags":                                   {streamtest.Options{StatusLag: 3 * time.Second}, longGap, 10 * time.Second},
		"an event from the gap that is listed 5 s late": {streamtest.Options{ListLag: 5 * time.Second}, func(w *world) {
			w.drop(streamtest.DropEOF)
			w.emit(message("in the gap"))
			time.Sleep(time.Second)
			finish(w)
		}, 10 * time.Second},
		"a session.error that is retrying": {script: func(w *world) {
			w.emit(`{"type":"session.error","error":{"retry_status":{"type":"retrying"}}}`)
			finish(w)
		}},
		"an unknown type, with an envelope's keys nested in it": {script: func(w *world) {
			w.emit(`{"a":{"id":"x","type":"session.status_terminated"},"type":"future.thing"}`)
			dropThenFinish(streamtest.DropEOF)(w)
		}},
		"events with no id": {script: func(w *world) {
			w.emit(`{"type":"user.interrupt","id":""}`, `{"type":"user.interrupt","id":null}`)
			dropThenFinish(streamtest.DropEOF)(w)
		}},
		"frames that are not events": {script: func(w *world) {
			w.fake.Frame("data: {}\n\n: hello\n\nevent: ping\ndata: pong\n\ndata: {\"type\":\"ping\"}\n\n")
			finish(w)
		}},
		"a malformed frame": {script: func(w *world) {
			w.fake.Frame("data: {\"type\":\n\n")
			finish(w)
		}},
		"a 4 MiB event, live and listed": {script: func(w *world) {
			w.emit(message(strings.Repeat("a", 4<<20)))
			w.drop(streamtest.DropEOF)
			w.emit(message(strings.Repeat("b", 4<<20)))
			finish(w)
		}},
		"an end_turn with a workflow run open": {script: func(w *world) {
			w.emit(`{"type":"workflow_run.created","workflow_run_id":"r1"}`, `{"type":"workflow_run.status_ended","workflow_run_id":"older"}`, idle("end_turn"))
			time.Sleep(5 * time.Minute)
			w.emit(`{"type":"workflow_run.status_ended","workflow_run_id":"r1"}`, running)
			finish(w)
		}, within: 5 * time.Minute},
		"an unknown stop reason": {script: func(w *world) { w.emit(idle("a_new_reason")) }},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, tc.opts, func(w *world) {
				w.emit(running, message("an old turn"), idle("end_turn"), running)
				time.Sleep(start - time.Second)
				w.after(time.Second, func() {
					w.emit(thought)
					synctest.Wait()
					tc.script(w)
				})
				w.wantLog(w.all(w.session.Events(w.Context())))
				w.wantWithin(start + tc.within + 2*time.Second)
			})
		})
	}
}

func TestLateStampInTheGapIsDelivered(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running)
		w.after(time.Minute, func() {
			w.emit(message("one"))
			time.Sleep(time.Millisecond) // for the loop to have it
			w.drop(streamtest.DropEOF)
			w.fake.EmitLate(74*time.Millisecond, message("two"))
			w.emit(idle("end_turn"))
		})
		w.wantLog(w.all(w.session.Events(w.Context())))
	})
}

func TestListThatLagsPastTheLimitLosesNothing(t *testing.T) {
	inWorld(t, streamtest.Options{ListLag: 20 * time.Second}, func(w *world) {
		w.emit(running)
		time.Sleep(time.Minute)
		w.after(time.Minute, func() {
			w.drop(streamtest.DropEOF)
			w.emit(message("in the gap"))
			time.Sleep(12 * time.Second)
			w.emit(message("live"))
			time.Sleep(12 * time.Second)
			w.emit(idle("end_turn"))
		})
		equal(t, []string{"live", "in the gap"}, texts(w.all(w.session.Events(w.Context()))))
	})
}

func TestSessionAtRestEndsAtOnce(t *testing.T) {
	for name, log := range map[string][]string{"empty": nil, "after a turn": {running, idle("end_turn")}, "terminated": {`{"type":"session.status_terminated"}`}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, streamtest.Options{}, func(w *world) {
				w.emit(log...)
				w.wantLog(w.all(w.session.Events(w.Context())))
				w.wantWithin(0)
			})
		})
	}
}

func TestOldIdleInALaggingListDoesNotEnd(t *testing.T) {
	inWorld(t, streamtest.Options{ListLag: 8 * time.Second}, func(w *world) {
		w.emit(running, idle("end_turn"))
		time.Sleep(time.Minute)
		w.emit(running)
		w.after(30*time.Second, func() { w.emit(idle("end_turn")) })
		w.wantLog(w.all(w.session.Events(w.Context())))
	})
}

func TestQueuedInputKeepsEventsGoing(t *testing.T) {
	for echo := range streamtest.EchoNone {
		inWorld(t, streamtest.Options{Echo: echo, InputDelay: 3 * time.Second}, func(w *world) {
			w.emit(running)
			w.send(stream.Message("next"))
			w.after(time.Second, func() { w.emit(idle("end_turn")) })
			got := texts(w.all(w.connect(nil).Events(w.Context())))
			slices.Sort(got) // where only the list has the input's stamp, it comes late
			equal(t, []string{"You said: next", "next"}, got)
		})
	}
}

func TestArchiveDuringAGap(t *testing.T) {
	for how := range streamtest.TerminatedConflict + 1 {
		t.Run(fmt.Sprint(how), func(t *testing.T) {
			inWorld(t, streamtest.Options{Terminated: how, ListLag: 3 * time.Second}, func(w *world) {
				w.emit(running)
				w.after(15*time.Second, func() {
					w.drop(streamtest.DropEOF)
					w.emit(message("last words"))
					w.fake.Archive()
				})
				got := w.all(w.session.Events(w.Context()))
				w.wantLog(got[:len(got)-1])
				equal(t, "session.status_terminated", last(got).Type)
				equal(t, how != streamtest.TerminatedAnnounce, last(got).ID == "")
				equal(t, "terminated", last(got).Cursor().StopReason())
				w.wantWithin(time.Minute)
			})
		})
	}
}

func TestEndingsCanBeToldApart(t *testing.T) {
	endings := []error{stream.ErrDeleted, stream.ErrTimeLimit, stream.ErrTooLarge, stream.ErrClosed, backfill.ErrPageLoop, context.Canceled, context.DeadlineExceeded}
	huge := func() string { return message(strings.Repeat("a", 33<<20)) }
	deep := `data: {"type":"x","a":` + strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000) + "}\n\n"
	type tools struct {
		*world
		client *stream.Client
		cancel func()
	}
	for name, tc := range map[string]struct {
		opts streamtest.Options
		do   func(tools)
		want error
	}{
		"deleted":             {do: func(w tools) { w.fake.Delete() }, want: stream.ErrDeleted},
		"deleted unannounced": {streamtest.Options{QuietDelete: true}, func(w tools) { w.fake.Delete() }, stream.ErrDeleted},
		"time limit":          {do: func(tools) {}, want: stream.ErrTimeLimit},
		"cancelled":           {do: func(w tools) { w.cancel() }, want: context.Canceled},
		"client closed":       {do: func(w tools) { w.client.Close() }, want: stream.ErrClosed},
		"oversized, live":     {do: func(w tools) { w.fake.Frame("data: " + huge() + "\n\n") }, want: stream.ErrTooLarge},
		"oversized, listed":   {do: func(w tools) { w.fake.Drop(streamtest.DropSilence); w.emit(huge()) }, want: stream.ErrTooLarge},
		"nested too deep":     {do: func(w tools) { w.fake.Frame(deep) }, want: stream.ErrTooLarge},
		"repeated next_page":  {streamtest.Options{RepeatPageToken: true}, func(tools) {}, backfill.ErrPageLoop},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, tc.opts, func(w *world) {
				w.emit(running)
				client := w.client(nil)
				ctx, cancel := context.WithCancel(w.Context())
				defer cancel()
				w.after(15*time.Second, func() { tc.do(tools{w, client, cancel}) })
				got, err := collect(t, client.Session(w.fake.ID).Events(ctx))
				for _, ending := range endings {
					if errors.Is(err, ending) != errors.Is(tc.want, ending) {
						t.Errorf("got %v, want %v", err, tc.want)
					}
				}
				equal(t, "session.status_running", got[0].Type)
				w.wantWithin(20 * time.Minute)
				synctest.Wait()
				equal(t, 0, w.server.Stats().OpenStreams)
			})
		})
	}
}

func TestOtherClientErrorsEndTheLoop(t *testing.T) {
	for _, op := range []streamtest.Op{streamtest.OpStream, streamtest.OpList} {
		for status, typ := range map[int]string{400: "invalid_request_error", 401: "authentication_error", 403: "permission_error"} {
			inWorld(t, streamtest.Options{}, func(w *world) {
				w.server.Inject(op, streamtest.Fault{Status: status})
				_, err := collect(t, w.session.Events(w.Context()))
				api, ok := errors.AsType[*stream.APIError](err)
				if !ok {
					t.Fatalf("%s %d: got %v", op, status, err)
				}
				equal(t, []any{status, typ, "injected fault", "req_streamtest"}, []any{api.Status, api.Type, api.Message, api.RequestID})
				w.wantWithin(5 * time.Second)
			})
		}
	}
}

func TestRetryHeadersAreObeyed(t *testing.T) {
	for _, header := range []http.Header{{"Retry-After": {"42"}}, {"Retry-After-Ms": {"42000"}, "Retry-After": {"1"}}, {"Retry-After": {"Sat, 01 Jan 2000 00:00:42 GMT"}}} {
		inWorld(t, streamtest.Options{}, func(w *world) {
			w.server.Inject(streamtest.OpStream, streamtest.Fault{Status: 503, Header: header})
			began := time.Now()
			w.all(w.session.Events(w.Context()))
			equal(t, 42*time.Second, time.Since(began))
		})
	}
}

func TestFollowGoesOnAcrossTurnsWithNoTimeLimit(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running, idle("end_turn"))
		w.after(time.Hour, func() { w.emit(running, idle("end_turn"), `{"type":"session.status_terminated"}`) })
		w.wantLog(w.all(w.session.Events(w.Context(), stream.Follow())))
		if reads := w.server.Stats().Reads(); reads > 80 {
			t.Errorf("an hour of silence cost %d reads", reads)
		}
	})
}

func TestOneDropCostsFewReadsAndIsReported(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running)
		for range 2000 {
			time.Sleep(time.Second)
			w.emit(thought)
		}
		var before streamtest.Stats
		w.after(time.Second, func() {
			for i := range 40 {
				if time.Sleep(time.Second); i == 20 {
					before = w.server.Stats()
					w.drop(streamtest.DropReset)
				}
				w.emit(thought)
			}
			w.emit(idle("end_turn"))
		})
		var notices []string
		session := w.connect(func(cfg *stream.Config) {
			cfg.OnNotice = func(n stream.Notice) { notices = append(notices, fmt.Sprint(n.Kind, " ", n.Events)) }
		})
		w.wantLog(w.all(session.Events(w.Context())))
		after := w.server.Stats()
		if reads, bytes := after.Reads()-before.Reads(), after.ListBytes-before.ListBytes; reads > 8 || bytes > before.ListBytes/10 {
			t.Errorf("the drop cost %d reads and %d bytes", reads, bytes)
		}
		equal(t, []string{"dropped 0", "recovered 1"}, notices)
	})
}

func TestMemoryDoesNotGrowWithTheSession(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running)
		const events = 100_000
		w.after(15*time.Second, func() {
			w.emit(thought) // the list has none of the rest, so this one proves the stream
			for i := range events {
				time.Sleep(50 * time.Millisecond)
				w.fake.Frame(fmt.Sprintf("data: {\"id\":\"e%d\",\"type\":\"agent.thinking\",\"processed_at\":%q}\n\n", i, time.Now().Format(time.RFC3339Nano)))
			}
			w.emit(idle("end_turn"))
		})
		var heap []int64
		for e, err := range w.session.Events(w.Context(), stream.TimeLimit(0)) {
			if err != nil {
				t.Fatal(err)
			}
			if e.ID == "e10000" || e.ID == "e99999" {
				var stats runtime.MemStats
				runtime.GC()
				runtime.GC()
				runtime.ReadMemStats(&stats)
				heap = append(heap, int64(stats.HeapAlloc))
			}
		}
		if growth := heap[1] - heap[0]; growth > 8*events { // an unbounded set would take over 32 bytes an event
			t.Errorf("the heap grew by %d bytes", growth)
		}
	})
}
