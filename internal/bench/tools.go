package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// A worker answers a session's calls of the tool "echo", until ctx ends. It has no cursor.
type worker func(ctx context.Context, url, id string)

func ourWorker(ctx context.Context, url, id string) {
	client := newClient(url, false)
	defer client.Close()
	echo := func(_ context.Context, call stream.ToolCall) (any, error) { return string(call.Input), nil }
	for _, err := range client.Session(id).Events(ctx, stream.LastTurns(0), stream.Follow(), stream.Tools(map[string]stream.ToolFunc{"echo": echo})) {
		if ctx.Err() == nil {
			check(err)
		}
	}
}

type sdkEcho struct{}

func (sdkEcho) Name() string        { return "echo" }
func (sdkEcho) Description() string { return "" }
func (sdkEcho) InputSchema() anthropic.BetaToolInputSchemaParam {
	return anthropic.BetaToolInputSchemaParam{}
}
func (sdkEcho) Execute(_ context.Context, input json.RawMessage) ([]anthropic.BetaToolResultBlockParamContentUnion, error) {
	return []anthropic.BetaToolResultBlockParamContentUnion{{OfText: &anthropic.BetaTextBlockParam{Text: string(input)}}}, nil
}

func sdkWorker(ctx context.Context, url, id string) {
	runner := newSDK(url).events.NewToolRunner(ctx, id, anthropic.SessionToolRunnerOptions{Tools: []anthropic.BetaTool{sdkEcho{}}})
	defer runner.Close()
	for runner.Next() {
		continue
	}
}

// tools compares Tools with the SDK's session tool runner.
func tools(servers) {
	slog.SetLogLoggerLevel(slog.LevelError) // the SDK logs each call
	header("Tools", "`Tools`", "SDK runner", "`Tools` ÷ SDK")
	for _, events := range []int{50, 10_000} {
		var bytes [2]int
		var times [2][]time.Duration
		for range *rounds {
			for i, w := range []worker{ourWorker, sdkWorker} {
				took, listed := attach(w, events)
				bytes[i], times[i] = max(bytes[i], listed), append(times[i], took)
			}
		}
		kB := func(n int) string { return fmt.Sprintf("%.0f kB", float64(n)/1000) }
		row(fmt.Sprintf("Attaching to %d events: bytes listed", events), kB(bytes[0]), kB(bytes[1]), fmt.Sprintf("%.1f%%", 100*float64(bytes[0])/float64(bytes[1])))
		ours, theirs := percentile(times[0], 50), percentile(times[1], 50)
		row("The same, until the waiting call's result is posted", per(ours, 1), per(theirs, 1), closeRatio(ours, theirs))
	}
	for _, c := range []struct {
		name        string
		size, calls int
	}{{"100 B", 100, 500}, {"10 kB", 10_000, 200}, {"1 MB", 1_000_000, 10}} {
		var times [2][]time.Duration
		for range *rounds {
			for i, w := range []worker{ourWorker, sdkWorker} {
				times[i] = append(times[i], answerTimes(w, c.size, c.calls)...)
			}
		}
		ours, theirs := percentile(times[0], 50), percentile(times[1], 50)
		row("From a call of "+c.name+" to its result's POST", per(ours, 1), per(theirs, 1), closeRatio(ours, theirs))
	}
}

// attach has a worker join a session in which a call waits. It returns how long the result
// took, and the bytes listed until a second after that.
func attach(w worker, events int) (took time.Duration, listed int) {
	fake := streamtest.NewServer(nil)
	defer fake.Close()
	session, r := fake.NewSession(), rand.New(rand.NewPCG(3, 4))
	n := 0
	emit := func(fields object) string { // two seconds apart
		n++
		return session.EmitLate(time.Duration(max(events-n, 0))*2*time.Second, string(must(json.Marshal(fields)))).ID
	}
	idle := func(reason object) { emit(object{"type": idleType, "stop_reason": reason}) }
	for {
		emit(object{"type": "session.status_running"})
		emit(object{"type": "user.message", "content": blocks(prose(r, 100))})
		for range 4 {
			id := emit(object{"type": "agent.tool_use", "name": "bash", "evaluated_permission": "allow", "input": object{"command": prose(r, 80)}})
			emit(object{"type": "agent.tool_result", "tool_use_id": id, "content": blocks(prose(r, typicalSize(r)))})
			emit(workEvent(r, typicalSize(r)))
		}
		id := emit(object{"type": "agent.custom_tool_use", "name": "echo", "evaluated_permission": "allow", "input": object{}})
		if idle(object{"type": "requires_action", "event_ids": []string{id}}); n >= events-4 {
			break
		}
		emit(object{"type": "user.custom_tool_result", "custom_tool_use_id": id, "content": blocks("{}")})
		emit(object{"type": "session.status_running"})
		emit(object{"type": "agent.message", "content": blocks(prose(r, 400))})
		idle(object{"type": "end_turn"})
	}
	began, stop := time.Now(), startWorker(w, fake.URL, session.ID)
	defer stop()
	for fake.Stats().Sends == 0 {
		time.Sleep(50 * time.Microsecond)
	}
	took = time.Since(began)
	time.Sleep(time.Second)
	expect("results", fake.Stats().Sends, 1)
	return took, fake.Stats().ListBytes
}

func startWorker(w worker, url, id string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		w(ctx, url, id)
	}()
	return func() {
		cancel()
		<-done
	}
}

// answerTimes times calls, one after another, from the server's write to the arrival of the result's POST.
func answerTimes(w worker, size, calls int) (times []time.Duration) {
	posted, done := make(chan time.Time, 1), make(chan struct{})
	input := object{"text": prose(rand.New(rand.NewPCG(5, 6)), size)}
	result := func(i int) []byte {
		return stored(i+1, time.Millisecond, object{"type": "user.custom_tool_result", "custom_tool_use_id": eventID(i)})
	}
	replies, listed := make(chan []byte, 1), page([][]byte{runningEvent()}, "null")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.Method == http.MethodPost:
			arrived := time.Now()
			var body struct{ Events []json.RawMessage }
			check(json.NewDecoder(r.Body).Decode(&body))
			expect("results", len(body.Events), 1)
			_, _ = w.Write(<-replies)
			posted <- arrived
		case strings.HasSuffix(r.URL.Path, "/events"):
			_, _ = w.Write(listed)
		case !strings.HasSuffix(r.URL.Path, "/stream"):
			_, _ = w.Write([]byte(`{"status":"running"}`))
		default:
			w.Header().Set("Content-Type", "text/event-stream")
			write := func(event []byte) {
				_, _ = fmt.Fprintf(w, "event: message\ndata: %s\n\n", event)
				check(http.NewResponseController(w).Flush())
			}
			write(runningEvent())
			time.Sleep(50 * time.Millisecond) // for the worker to read the history
			for i := 1; i < 2*calls; i += 2 {
				call := stored(i, time.Millisecond, object{"type": "agent.custom_tool_use", "name": "echo", "evaluated_permission": "allow", "input": input})
				replies <- page([][]byte{result(i)}, "null")
				time.Sleep(time.Millisecond)
				began := time.Now()
				write(call)
				times = append(times, (<-posted).Sub(began))
				write(result(i))
			}
			close(done)
			<-r.Context().Done()
		}
	}))
	defer server.Close()
	defer startWorker(w, server.URL, "s")()
	<-done
	return times
}
