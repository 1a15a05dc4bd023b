package e2e

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/redisstore"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// replica serves a blank page, the reader, and at /chat one session.
func replica(t *testing.T, cfg stream.Config, sessionID string, opts *ndjson.HandlerOptions) http.Handler {
	client, err := stream.NewClient(cfg)
	check(t, err)
	t.Cleanup(client.Close)
	mux := http.NewServeMux()
	mux.Handle("/chat", ndjson.NewHandler(func(*http.Request) (*stream.Session, error) { return client.Session(sessionID), nil }, opts))
	mux.Handle("/agentstream.js", ndjson.Script())
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<!doctype html>") })
	return mux
}

func serve(t *testing.T, handler http.Handler) (addr string, kill func()) {
	server := httptest.NewServer(handler)
	kill = func() { _ = server.Config.Close() }
	t.Cleanup(kill)
	return server.Listener.Addr().String(), kill
}

// A mute response loses its connection in place of its first byte.
type mute struct {
	http.ResponseWriter
	cancel context.CancelFunc
}

func (m mute) Flush() {}

func (m mute) Write([]byte) (int, error) {
	m.cancel()
	return 0, http.ErrAbortHandler
}

func TestRepeatedPostAcrossReplicasIsOneTurn(t *testing.T) {
	api := streamtest.NewServer(&streamtest.Options{Agent: func(turn *streamtest.Turn) {
		turn.Say(turn.Use(0, streamtest.Tool{Name: "charge", Custom: true})[0].Text)
	}})
	t.Cleanup(api.Close)
	var charges, hooks, posts atomic.Int64
	opts := &ndjson.HandlerOptions{
		Tools:  map[string]stream.ToolFunc{"charge": func(context.Context, stream.ToolCall) (any, error) { return charges.Add(1), nil }},
		OnTurn: func(context.Context, *stream.Session, stream.Cursor) { hooks.Add(1) },
	}
	cfg, session := api.Config(), api.NewSession()
	cfg.Store = redisstore.New(startRedis(t))
	replicas := []http.Handler{replica(t, cfg, session.ID, opts), replica(t, cfg, session.ID, opts)}
	// Chromium repeats the first POST by itself, since its connection was kept alive. The reader repeats the rest.
	addr, _ := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && posts.Add(1) <= 3 {
			ctx, cancel := context.WithCancel(r.Context())
			replicas[posts.Load()%2].ServeHTTP(mute{w, cancel}, r.WithContext(ctx))
			panic(http.ErrAbortHandler)
		}
		replicas[0].ServeHTTP(w, r)
	}))

	equal(t, []string{"pay", "1", "done"}, eval[[]string](browse(t, addr), `import("/agentstream.js").then(async ({read}) =>
		(await Array.fromAsync(read("/chat", {body: {message: "pay"}}))).flatMap(line => line.text ?? (line.type === "done" ? "done" : [])))`))
	eventually(t, "the hook", func() bool { return hooks.Load() > 0 })
	equal(t, []int64{4, 1, 1, 2}, []int64{posts.Load(), charges.Load(), hooks.Load(), int64(api.Stats().Sends)})
}

func TestEventSourceResumesThroughNginxAndStops(t *testing.T) {
	api := streamtest.NewServer(nil)
	t.Cleanup(api.Close)
	session := api.NewSession()
	opts := &ndjson.HandlerOptions{Segment: time.Second}
	primary, killPrimary := serve(t, replica(t, api.Config(), session.ID, opts))
	backup, _ := serve(t, replica(t, api.Config(), session.ID, opts))
	p := browse(t, startNginx(t, primary, backup))
	say := func(text string) {
		session.Emit(`{"type":"agent.message","content":[{"type":"text","text":"` + text + `"}]}`)
		p.waitFor(`lines.includes("` + text + `")`)
	}

	session.Emit(`{"type":"session.status_running"}`)
	eval[any](p, `lines = [], source = new EventSource("/chat"), source.onmessage = ({data}) => (line => lines.push(line.text ?? line.type))(JSON.parse(data)), 0`)
	say("one")
	p.waitFor(`lines.includes("segment_end")`)
	session.Drop(streamtest.DropReset)
	say("two")
	killPrimary()
	say("three")
	session.Emit(`{"type":"session.status_idle","stop_reason":{"type":"end_turn"}}`)
	p.waitFor(`source.readyState === EventSource.CLOSED`)
	equal(t, []string{"turn_start", "one", "two", "three", "turn_end", "done"}, eval[[]string](p, `lines.filter(type => type !== "segment_end")`))
}
