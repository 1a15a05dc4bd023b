package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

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

func live(api servers) {
	for _, p := range api.protocols() {
		client, shared, official := newClient(p.url, false), newClient(p.url, true), newSDK(p.url)
		for _, w := range selected() {
			id, playing := "turn."+w.id, "live."+w.id
			turn := func(client *stream.Client) func() {
				return repeated(w, func() int {
					return count(client.Session(another(id)).Turn(ctx, stream.Message("hi"), stream.Previews()))
				})
			}
			contenders := []func(){
				turn(client),
				repeated(w, func() int { return official.follow(id, func() { official.send(id) }, func(*sdkEvent) {}) }),
				repeated(w, func() int { return byHand(p.url, id, func() { sendByHand(p.url, id) }, nothing) }),
			}
			if p.url == api.plain {
				contenders = append(contenders,
					repeated(w, func() int { return count(client.Session(another(playing)).Events(ctx, stream.Previews())) }),
					repeated(w, func() int { return official.recipe(playing) }),
					repeated(w, func() int { return framesOnly(p.url, playing, w.length()) }),
					turn(shared), turn(fleetMember(p.url)))
			}
			t := race(contenders...)
			faster("`Turn`"+p.suffix, w, t[0], t[1])
			costs("By hand ÷ `Turn`"+p.suffix, w, t[2], t[0])
			if p.url == api.plain {
				faster("`Events`, against the recipe", w, t[3], t[4])
				costs("By hand ÷ go-sse alone", w, t[2], t[5])
				costs("Shared ÷ unshared `Turn`", w, t[6], t[0])
				costs("`Turn` in a fleet ÷ alone", w, t[7], t[0])
			}
		}
		shared.Close()
	}
}

// fleetMember returns a Client that shares its Store, and a limit that it will not reach.
func fleetMember(url string) *stream.Client {
	cfg := stream.Config{BaseURL: url, APIKey: "bench", Store: stream.NewMemoryStore(), ReadLimit: 1_000_000}
	count(must(stream.NewClient(cfg)).Session("history.short").Events(ctx))
	return must(stream.NewClient(cfg))
}

func history(api servers) {
	for _, p := range api.protocols() {
		client, official := newClient(p.url, false), newSDK(p.url)
		for _, w := range selected() {
			if id := "history." + w.id; w.size != nil { // previews are never listed
				t := race(repeated(w, func() int { return count(client.Session(another(id)).Events(ctx)) }), repeated(w, func() int { return len(official.list(id)) }))
				faster("A history"+p.suffix, w, t[0], t[1])
			}
		}
	}
}

func ask(api servers) {
	for _, w := range selected() {
		session, official := newClient(api.plain, false).Session("turn."+w.id), newSDK(api.plain)
		asking := func(opts func() []stream.Option) func() {
			return repeated(w, func() int {
				return w.length() * strings.Count(must(session.Ask(ctx, stream.Message("hi"), opts()...)).StopReason, "end_turn")
			})
		}
		t := race(asking(func() []stream.Option { return nil }),
			asking(func() []stream.Option {
				return []stream.Option{stream.Once(another("key")), stream.Tools(map[string]stream.ToolFunc{"unused": nil})}
			}),
			repeated(w, func() int {
				return official.follow(session.ID(), func() { official.send(session.ID()) }, func(*sdkEvent) {})
			}))
		faster("`Ask`", w, t[0], t[2])
		faster("`Ask` with `Tools` and `Once`", w, t[1], t[2])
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

func relay(api servers) {
	url := api.plain
	client, official := newClient(url, false), newSDK(url)
	for _, w := range selected() {
		id := "turn." + w.id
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
		faster("The relay", w, t[0], t[1])
		faster("The relay, raw", w, t[2], t[3])
	}
}

// formats compares the handlers for stock front ends with ndjson's. Each request is a new message with no id.
func formats(api servers) {
	const body = `{"message":"hi","messages":[{"role":"user","content":"hi","parts":[{"type":"text","text":"hi"}]}]}`
	client := newClient(api.plain, false)
	for _, w := range selected() {
		session := client.Session("turn." + w.id)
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
		costs("AI SDK ÷ NDJSON", w, t[1], t[0])
		costs("AG-UI ÷ NDJSON", w, t[2], t[0])
	}
}

// A tail keeps the last bytes written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const kept = 256
	*t = append((*t)[max(len(*t)-kept, 0):], p[max(len(p)-kept, 0):]...)
	return len(p), nil
}
