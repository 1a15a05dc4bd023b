package ndjson_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// A diary is what background work has done.
type diary struct {
	mu      sync.Mutex
	entries []string
}

func (d *diary) add(entry ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.entries = append(d.entries, fmt.Sprint(entry...))
}

func (d *diary) all() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.entries
}

// tools has "slow", which takes a minute.
func (d *diary) tools() map[string]stream.ToolFunc {
	return map[string]stream.ToolFunc{"slow": func(ctx context.Context, _ stream.ToolCall) (any, error) {
		select {
		case <-time.After(time.Minute):
			d.add("ran")
			return relay.SessionOf(ctx).ID()[:5], nil
		case <-ctx.Done():
			d.add("cut")
			return nil, ctx.Err()
		}
	}}
}

var slow = streamtest.Tool{Name: "slow", Custom: true, Input: `{"a":"SECRET"}`}

// caller calls a tool twice, after a while each time.
func caller(tool streamtest.Tool) func(*streamtest.Turn) {
	return func(t *streamtest.Turn) {
		for range 2 {
			t.Wait(10 * time.Minute)
			t.Say(fmt.Sprintf("%.5s", t.Use(0, tool)[0].Text))
		}
	}
}

var calledTwice = []string{"user hi", "status tool_use", "status tool_result", "text sesn_", "status tool_use", "status tool_result", "text sesn_", "done end_turn"}

func TestToolsAreAnsweredAfterTheTabHasClosed(t *testing.T) {
	for _, tool := range []streamtest.Tool{slow, {Name: "slow", Custom: true, NoPermission: true}} {
		inWorld(t, caller(tool), func(w *world) {
			var d diary
			s := w.serve(w.handler(ndjson.HandlerOptions{Tools: d.tools(), ToolResults: true}))
			s.post(hi).Body.Close()
			time.Sleep(25 * time.Minute)
			before := w.api.Stats()
			equal(t, []any{[]string{"ran", "ran"}, 0}, []any{d.all(), before.OpenStreams})

			lines := s.get("").rest()
			equal(t, calledTwice, brief(lines))
			time.Sleep(time.Minute)
			equal(t, []any{0, 3}, []any{len(lines[1].Input), w.api.Stats().Reads() - before.Reads()})
		})
	}
}

func TestToolsRunOnceAcrossSegmentsAndReplicas(t *testing.T) {
	inWorld(t, caller(slow), func(w *world) {
		var d diary
		a, b := w.replicas(ndjson.HandlerOptions{Tools: d.tools(), Segment: 25 * time.Second})
		var lines []ndjson.Line
		for r := a.post(hi); ; a, b = b, a {
			if lines = append(lines, r.rest()...); last(lines).Type != ndjson.TypeSegmentEnd {
				break
			}
			lines, r = lines[:len(lines)-1], b.get(r.Cursor())
		}
		equal(t, calledTwice, brief(lines))
		equal(t, []string{"ran", "ran"}, d.all())
	})
}

func TestWhicheverReplicaSeesTheSessionAnswersItsCalls(t *testing.T) {
	for name, visit := range map[string]func(site, stream.Cursor){
		"a replay":  func(s site, _ stream.Cursor) { s.get("").until(ndjson.TypeStatus) },
		"a resume":  func(s site, cursor stream.Cursor) { s.get(cursor).Body.Close() },
		"a message": func(s site, _ stream.Cursor) { s.post(hi) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, caller(slow), func(w *world) {
				var d diary
				r := w.serve(w.handler(ndjson.HandlerOptions{})).post(hi)
				r.until(ndjson.TypeAction)
				time.Sleep(time.Hour)
				visit(w.serve(w.handler(ndjson.HandlerOptions{Tools: d.tools()})), r.Cursor())
				time.Sleep(time.Hour)
				equal(t, []string{"ran", "ran"}, d.all())
			})
		})
	}
}

func TestToolThatWasApprovedHoursLaterIsRun(t *testing.T) {
	inWorld(t, func(t *streamtest.Turn) { t.Use(0, streamtest.Tool{Name: "slow", Custom: true, Ask: true}) }, func(w *world) {
		var d diary
		s := w.serve(w.handler(ndjson.HandlerOptions{Tools: d.tools()}))
		r := s.post(hi)
		confirm := last(r.until(ndjson.TypeAction))
		r.Body.Close()
		time.Sleep(time.Hour)
		equal(t, 0, w.api.Stats().OpenStreams)
		s.post(`{"confirm":{"id":"` + confirm.ID + `","allow":true}}`)
		time.Sleep(time.Hour)
		equal(t, []string{"ran"}, d.all())
		equal(t, []string{"status answered", "status tool_result", "done end_turn"}, brief(s.get(confirm.Cursor).rest()))
	})
}

func TestClientCannotAnswerForTheServersTool(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Say(fmt.Sprint(t.Use(0, slow, streamtest.Tool{Name: "mine", Custom: true})))
	}
	inWorldWith(t, streamtest.Options{Agent: agent, ListLag: 2 * time.Second}, func(w *world) {
		s := w.serve(w.handler(ndjson.HandlerOptions{Tools: new(diary).tools(), ToolResults: true}))
		r := s.post(hi)
		lines := r.until(ndjson.TypeAction)
		answer := func(id string) int { return s.post(`{"tool_result":{"id":"` + id + `","text":"x"}}`).StatusCode }
		equal(t, []int{403, 204, 422}, []int{answer(lines[1].ID), answer(lines[2].ID), answer("unknown")})
		equal(t, "[{true sesn_} {true x}]", last(r.until(ndjson.TypeText)).Text)
	})
}

func TestShutdownWaitsForARunningTool(t *testing.T) {
	for _, tc := range []struct {
		wait, took time.Duration
		tool, told string
	}{{2 * time.Minute, 50 * time.Second, "ran", "sesn_"}, {0, 30 * time.Second, "cut", "The t"}} {
		inWorld(t, caller(slow), func(w *world) {
			var d diary
			server := &http.Server{Handler: w.handler(ndjson.HandlerOptions{Tools: d.tools()})}
			w.serveWith(server).post(hi).Body.Close()
			time.Sleep(10*time.Minute + 10*time.Second)

			ctx, began := w.Context(), time.Now()
			if tc.wait > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, tc.wait)
				defer cancel()
			}
			err := relay.Shutdown(ctx, server)
			equal(t, []any{tc.took, tc.tool == "cut"}, []any{time.Since(began), errors.Is(err, context.DeadlineExceeded)})
			time.Sleep(time.Hour)
			equal(t, []string{tc.tool}, d.all())
			equal(t, tc.told, last(w.serve(w.handler(ndjson.HandlerOptions{})).get("").until(ndjson.TypeText)).Text)
		})
	}
}

func TestHookMetersEachTurnOnce(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Say("one")
		t.Use(0, slow)
		t.Wait(time.Minute)
		t.Say("re: " + t.Message)
	}
	for name, opts := range map[string]streamtest.Options{
		"hosted": {}, "a lagging list": {ListLag: 5 * time.Second}, "a slow start": {InputDelay: 3 * time.Second},
		"two echoes": {Echo: streamtest.EchoTwice}, "no echo": {Echo: streamtest.EchoNone}, "no stamp": {Echo: streamtest.EchoUnstamped},
	} {
		t.Run(name, func(t *testing.T) {
			opts.Agent = agent
			inWorldWith(t, opts, func(w *world) {
				var d diary
				var mu sync.Mutex
				var sum, total int64
				a, b := w.replicas(ndjson.HandlerOptions{Tools: new(diary).tools(), OnTurn: func(ctx context.Context, session *stream.Session, cursor stream.Cursor) {
					result, err := session.Wait(ctx, cursor)
					mu.Lock()
					sum, total = sum+result.Usage.OutputTokens, result.Total.OutputTokens
					mu.Unlock()
					d.add(result.Text, " ", err)
					panic("only logged")
				}})
				a.do(http.MethodPost, "?message_id=1", hi).Body.Close()
				b.do(http.MethodPost, "?message_id=1", hi).Body.Close()
				time.Sleep(90 * time.Second)
				b.post(`{"message":"joins"}`).rest()
				time.Sleep(time.Minute)
				b.do(http.MethodPost, "?message_id=1", hi).rest()
				b.post(`{"message":"next"}`).Body.Close()
				time.Sleep(time.Hour)
				equal(t, []string{"re: hi <nil>", "re: next <nil>"}, d.all())
				mu.Lock()
				defer mu.Unlock()
				equal(t, []any{total, true}, []any{sum, total > 0})
			})
		})
	}
}
