package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"time"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/relay/agui"
	"github.com/agentstream/agentstream/relay/aisdk"
	"github.com/agentstream/agentstream/stream"
)

// repeated reads a workload as often as it asks, and checks that each read was whole.
func repeated(w workload, read func() int) func() {
	return func() {
		for range w.sessions {
			expect(w.name, read(), w.length())
		}
	}
}

var sessions int

// another returns a new session with the same events. A Client slows one session that is read hundreds of times a minute.
func another(id string) string {
	sessions++
	return fmt.Sprint(id, ".", sessions)
}

func allocations(f func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return float64(after.Mallocs - before.Mallocs)
}

func live(url string) {
	header("Live, time an event", "`Turn`", "`Events`", "Shared `Turn`", "SDK", "SDK recipe", "By hand", "go-sse alone", "SDK ÷ `Turn`", "Recipe ÷ `Events`", "By hand ÷ `Turn`", "`Turn` ÷ go-sse", "Shared ÷ `Turn`", "Allocations")
	client, official := newClient(url, false), newSDK(url)
	for _, w := range selected() {
		id, playing, n := "turn."+w.id, "live."+w.id, w.length()*w.sessions
		turn := repeated(w, func() int { return count(client.Session(id).Turn(ctx, stream.Message("hi"), stream.Previews())) })
		t := race(turn,
			repeated(w, func() int { return count(client.Session(another(playing)).Events(ctx, stream.Previews())) }),
			repeated(w, func() int {
				shared := newClient(url, true) // a lingering stream would not play the turn again
				defer shared.Close()
				return count(shared.Session(id).Turn(ctx, stream.Message("hi"), stream.Previews()))
			}),
			repeated(w, func() int { return official.follow(id, func() { official.send(id) }, func(*sdkEvent) {}) }),
			repeated(w, func() int { return official.recipe(playing) }),
			repeated(w, func() int { return byHand(url, id, func() { sendByHand(url, id) }, nothing) }),
			repeated(w, func() int { return framesOnly(url, playing, w.length()) }))
		row(w.name, per(t[0], n), per(t[1], n), per(t[2], n), per(t[3], n), per(t[4], n), per(t[5], n), per(t[6], n),
			ratio(t[3], t[0]), ratio(t[4], t[1]), ratio(t[5], t[0]), closeRatio(t[0], t[6]), closeRatio(t[2], t[0]), fmt.Sprintf("%.1f", allocations(turn)/float64(n)))
	}
}

func history(url string) {
	header("History, time an event", "`Events`", "SDK pager", "SDK ÷ `Events`", "First event, as a share of the whole read")
	client, official := newClient(url, false), newSDK(url)
	for _, w := range selected() {
		if w.size == nil {
			continue // previews are never listed
		}
		id, n := "history."+w.id, w.length()*w.sessions
		var first float64
		t := race(repeated(w, func() (n int) {
			began, firstAfter := time.Now(), time.Duration(0)
			for _, err := range client.Session(another(id)).Events(ctx) {
				if check(err); n == 0 {
					firstAfter = time.Since(began)
				}
				n++
			}
			first = float64(firstAfter) / float64(time.Since(began))
			return n
		}), repeated(w, func() int { return len(official.list(id)) }))
		row(w.name, per(t[0], n), per(t[1], n), ratio(t[1], t[0]), fmt.Sprintf("%.0f%%", 100*first))
	}
}

// sdkRelay is a relay on the SDK, with json.Encoder and a flush a line.
func sdkRelay(official sdk, id string, raw bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		enc := json.NewEncoder(w)
		official.follow(id, func() { official.send(id) }, func(e *sdkEvent) {
			line := ndjson.Line{ID: e.ID, Type: "status"}
			switch {
			case raw:
				line.Type, line.Event = "event", json.RawMessage(e.RawJSON())
			case e.Type == "agent.message":
				line.Type, line.Text = "text", e.AsAgentMessage().Content[0].Text
			case e.Type == "event_delta":
				line.Type, line.ID, line.Text = "delta", e.EventID, e.Delta.Content.Text
			case e.Type == "agent.mcp_tool_use":
				line.Kind, line.Name = "tool_use", e.Name
			case e.Type == "agent.mcp_tool_result":
				line.Kind, line.OK = "tool_result", !e.IsError
			}
			check(enc.Encode(line))
			check(http.NewResponseController(w).Flush())
		})
	}
}

func ownRelay(session *stream.Session, raw bool) http.Handler {
	return ndjson.NewHandler(func(*http.Request) (*stream.Session, error) { return session, nil },
		&ndjson.HandlerOptions{Previews: true, Raw: raw})
}

// lineCounter counts the lines written to it.
type lineCounter int

func (c *lineCounter) Write(p []byte) (int, error) {
	*c += lineCounter(bytes.Count(p, []byte{'\n'}))
	return len(p), nil
}

func relay(url string) {
	header("Relay, time an event", "Mapped", "SDK, mapped", "SDK ÷ mapped", "Raw", "SDK, raw", "SDK ÷ raw")
	client, official := newClient(url, false), newSDK(url)
	for _, w := range selected() {
		id, n := "turn."+w.id, w.length()*w.sessions
		var contenders []func()
		for _, handler := range []http.Handler{
			ownRelay(client.Session(id), false), sdkRelay(official, id, false), ownRelay(client.Session(id), true), sdkRelay(official, id, true),
		} {
			server := httptest.NewServer(handler)
			defer server.Close()
			contenders = append(contenders, repeated(w, func() int {
				resp := must(http.Post(server.URL, "application/json", strings.NewReader(`{"message":"hi"}`)))
				defer resp.Body.Close()
				var lines lineCounter
				must(io.Copy(&lines, resp.Body))
				if n := int(lines); n < w.events || n > w.length()+1 { // which statuses make a line differs
					return n
				}
				return w.length()
			}))
		}
		t := race(contenders...)
		row(w.name, per(t[0], n), per(t[1], n), ratio(t[1], t[0]), per(t[2], n), per(t[3], n), ratio(t[3], t[2]))
	}
}

// formats compares the handlers for stock front ends with ndjson's. Each request is a new message with no id.
func formats(url string) {
	header("Formats, time an event", "NDJSON", "AI SDK", "AG-UI", "AI SDK ÷ NDJSON", "AG-UI ÷ NDJSON")
	const body = `{"message":"hi","messages":[{"role":"user","content":"hi","parts":[{"type":"text","text":"hi"}]}]}`
	client := newClient(url, false)
	for _, w := range selected() {
		session, n := client.Session("turn."+w.id), w.length()*w.sessions
		resolve := func(*http.Request) (*stream.Session, error) { return session, nil }
		var contenders []func()
		for _, format := range []struct {
			handler http.Handler
			last    string
		}{{ownRelay(session, false), `"done"`}, {aisdk.NewHandler(resolve, nil), `"finish"`}, {agui.NewHandler(resolve, nil), `"RUN_FINISHED"`}} {
			server := httptest.NewServer(format.handler)
			defer server.Close()
			contenders = append(contenders, repeated(w, func() int {
				resp := must(http.Post(server.URL, "application/json", strings.NewReader(body)))
				defer resp.Body.Close()
				var end tail
				if size := must(io.Copy(&end, resp.Body)); int(size) < 50*w.events || !bytes.Contains(end, []byte(format.last)) {
					return 0
				}
				return w.length()
			}))
		}
		t := race(contenders...)
		row(w.name, per(t[0], n), per(t[1], n), per(t[2], n), closeRatio(t[1], t[0]), closeRatio(t[2], t[0]))
	}
}

// A tail keeps the last bytes written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const kept = 256
	*t = append((*t)[max(len(*t)-kept, 0):], p[max(len(p)-kept, 0):]...)
	return len(p), nil
}
