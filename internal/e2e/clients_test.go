package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/agentstream/agentstream/internal/doctest"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/relay/agui"
	"github.com/agentstream/agentstream/relay/aisdk"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// acts plays the steps that a message lists, with commas between them.
func acts(t *streamtest.Turn) {
	for step := range strings.SplitSeq(t.Message, ",") {
		switch step {
		case "say":
			t.SaySlowly("naïve \"text\" 😀", 5*time.Millisecond)
		case "slow":
			t.SaySlowly("one two three four", 200*time.Millisecond)
		case "drop":
			t.Session.Drop(streamtest.DropReset)
		case "drop soon":
			time.AfterFunc(300*time.Millisecond, func() { t.Session.Drop(streamtest.DropReset) })
		case "hang":
			t.Wait(time.Minute)
		case "tools":
			t.Think()
			t.Use(0, streamtest.Tool{Name: "search", Server: "web", Input: `{"q":"SECRET"}`, Result: "SECRET"}, streamtest.Tool{Name: "count", Input: `{"q":"SECRET"}`, Custom: true})
		case "ask":
			answers := t.Use(20*time.Millisecond, streamtest.Tool{Name: "deploy", Input: `{"to":"prod"}`, Ask: true}, streamtest.Tool{Name: "search"})
			t.Say(fmt.Sprint("allowed: ", answers[0].OK))
		case "front", "ask front":
			t.Say("got: " + t.Use(0, streamtest.Tool{Name: "locate", Input: `{"how":"gps"}`, Custom: true, Ask: step != "front"})[0].Text)
		case "two fronts":
			answers := t.Use(0, streamtest.Tool{Name: "locate", Custom: true}, streamtest.Tool{Name: "locate", Custom: true})
			t.Say("got: " + answers[0].Text + answers[1].Text)
		case "ask last":
			t.Use(0, streamtest.Tool{Name: "deploy", Ask: true})
		case "front last":
			t.Use(0, streamtest.Tool{Name: "locate", Custom: true})
		case "delegate":
			busy := t.Delegate("busy", "SECRET", func(t *streamtest.Turn) { t.Wait(time.Second); t.Say("SECRET") })
			t.Join(t.Delegate("asker", "SECRET", func(t *streamtest.Turn) { t.Use(0, streamtest.Tool{Name: "deploy", Ask: true}) }), busy)
			t.Grade("satisfied", "SECRET")
		case "fail":
			t.Fail("exhausted", "SECRET")
		}
	}
}

// TestStockClients runs clients/*.test.js, which drive the real npm packages. They reach three replicas
// at /a, /b and /short, where responses end in segments. A chat's id names its session.
func TestStockClients(t *testing.T) {
	api := streamtest.NewServer(&streamtest.Options{Agent: acts, ListLag: 20 * time.Millisecond})
	t.Cleanup(api.Close)
	var sessions sync.Map
	sessionOf := func(r *http.Request) *streamtest.Session {
		session, _ := sessions.LoadOrStore(r.PathValue("chat"), sync.OnceValue(func() *streamtest.Session { return api.NewSession() }))
		return session.(func() *streamtest.Session)()
	}
	mux, store := http.NewServeMux(), stream.NewMemoryStore()
	for name, segment := range map[string]time.Duration{"a": 0, "b": 0, "short": 150 * time.Millisecond} {
		cfg := api.Config()
		cfg.Store, cfg.Share, cfg.ReadLimit = store, name != "b", 1_000_000 // all these tests together would use up the usual one
		client, err := stream.NewClient(cfg)
		check(t, err)
		t.Cleanup(client.Close)
		resolve := func(r *http.Request) (*stream.Session, error) { return client.Session(sessionOf(r).ID), nil }
		opts := &relay.Options{Segment: segment, ToolResults: true, Tools: map[string]stream.ToolFunc{
			"count": func(context.Context, stream.ToolCall) (any, error) { return "SECRET", nil },
		}}
		for path, handler := range map[string]http.Handler{"/chat": aisdk.NewHandler(resolve, opts), "/agui": agui.NewHandler(resolve, opts)} {
			mux.Handle("/"+name+path, handler)
			mux.Handle("/"+name+path+"/", handler)
		}
	}
	mux.HandleFunc("/inputs/{chat}", func(w http.ResponseWriter, r *http.Request) {
		inputs := []string{}
		for _, e := range sessionOf(r).Log() {
			if name, ok := strings.CutPrefix(e.Type, "user."); ok {
				inputs = append(inputs, name)
			}
		}
		_ = json.NewEncoder(w).Encode(inputs)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	t.Cleanup(server.CloseClientConnections)
	t.Log(command(t, "clients", []string{"RELAY=" + server.URL}, "node", "--test", "--test-timeout=40000", "--test-force-exit", "*.test.js"))
}

// docsSite builds clients/page.js around the JavaScript of docs/frontends.md, and serves it beside a relay.
func docsSite(t *testing.T, relayAddr string) (addr string) {
	dir := t.TempDir()
	snippets := docBlocks(t, "docs/frontends.md", "js")
	files := map[string]string{"use-agent.js": snippets[0], "agent.js": snippets[1], "index.html": `<!doctype html><div id="root"></div><script type="module" src="bundle.js"></script>`}
	for _, source := range []string{"clients/page.js", "../../ndjson/agentstream.js"} {
		text, err := os.ReadFile(source)
		check(t, err)
		files[filepath.Base(source)] = string(text)
	}
	for name, text := range files {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	modules, err := filepath.Abs("../../node_modules")
	check(t, err)
	command(t, dir, []string{"NODE_PATH=" + modules}, filepath.Join(modules, ".bin", "esbuild"), "page.js", "--bundle", "--format=esm", "--outfile=bundle.js")

	mux := http.NewServeMux()
	mux.Handle("/api/", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: relayAddr}))
	mux.Handle("/", http.FileServer(http.Dir(dir)))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	t.Cleanup(server.CloseClientConnections)
	return server.Listener.Addr().String()
}

// docsRelay runs the Go of docs/frontends.md, for one session.
func docsRelay(t *testing.T, api *streamtest.Server) (addr string) {
	addr, dir := freeAddress(t), t.TempDir()
	program := doctest.Program(strings.Join(docBlocks(t, "docs/frontends.md", "go"), "") + fmt.Sprintf(`func init() {
		client, _ := stream.NewClient(stream.Config{})
		resolve := func(*http.Request) (*stream.Session, error) { return client.Session(%q), nil }
		mountChat(http.DefaultServeMux, resolve)
		mountAgent(http.DefaultServeMux, resolve)
		log.Fatal(http.ListenAndServe(%q, nil))
	}
	`, api.NewSession().ID, addr))
	check(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(program), 0o600))
	command(t, "../..", nil, "go", "build", "-o", filepath.Join(dir, "app"), filepath.Join(dir, "main.go"))
	cmd := exec.Command(filepath.Join(dir, "app"))
	cmd.Env = liveEnv(api)
	start(t, cmd)
	eventually(t, "the relay to listen", func() bool { return listens(addr) })
	return addr
}

func TestReactPageAndDocs(t *testing.T) {
	api := streamtest.NewServer(&streamtest.Options{Agent: acts})
	t.Cleanup(api.Close)
	example, _ := startRelay(t, installRelay(t), liveEnv(api), "-live")
	for name, addr := range map[string]string{"example": example, "docs": docsRelay(t, api)} {
		t.Run(name, func(t *testing.T) {
			p := browse(t, docsSite(t, addr))
			shows := func(want ...string) {
				t.Helper()
				p.waitFor(fmt.Sprintf(`document.querySelector("#status")?.textContent === "ready" && log.textContent.endsWith(%q)`, want[len(want)-1]))
				equal(t, want, p.transcript())
			}
			p.waitToSee("#message")
			p.say("slow,drop,ask")
			p.waitForText("#log", "one two")
			p.do(chromedp.Reload())
			p.waitToSee("#allow")
			p.do(chromedp.Reload())
			p.click("#allow")
			first := []string{"slow,drop,ask", "one two three four[search output-available][deploy output-available]allowed: true"}
			shows(first...)
			p.do(chromedp.Reload())
			shows(first...)

			p.say("say,hang")
			p.waitForText("#log", "😀")
			p.click("#stop")
			shows(append(first, "say,hang", `naïve "text" 😀`)...)

			equal(t, []string{"slow,drop,ask", "one two three four", "allowed: true", "say,hang", `naïve "text" 😀`, "ask", "allowed: false", "hang"}, eval[[]string](p, `(async () => {
				await agui.rejoin();
				await agui.say("ask");
				await agui.answer(false);
				agui.agent.subscribe({ onRunStartedEvent: () => void agui.stop() });
				await agui.say("hang");
				return agui.agent.messages.filter((m) => m.role !== "tool" && m.content).map((m) => m.content);
			})()`))
		})
	}
}
