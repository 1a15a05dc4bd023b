package ndjson_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/agentstream/agentstream/internal/memnet"
	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// A world is a fake API with one session, in virtual time.
type world struct {
	*testing.T
	api   *streamtest.Server
	fake  *streamtest.Session
	store stream.Store // of the Clients that are made from now on
	began time.Time
}

func inWorld(t *testing.T, agent func(*streamtest.Turn), test func(w *world)) {
	t.Helper()
	inWorldWith(t, streamtest.Options{Agent: agent}, test)
}

func inWorldWith(t *testing.T, opts streamtest.Options, test func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, api: streamtest.NewMemoryServer(&opts), began: time.Now()}
		t.Cleanup(w.api.Close)
		w.fake = w.api.NewSession()
		test(w)
	})
}

// slowAgent says "one" and, a minute later, "two".
func slowAgent(t *streamtest.Turn) {
	t.Say("one")
	t.Wait(time.Minute)
	t.Say("two")
}

func (w *world) session(share bool) *stream.Session {
	cfg := w.api.Config()
	cfg.Share, cfg.Store = share, w.store
	client, err := stream.NewClient(cfg)
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(client.Close)
	return client.Session(w.fake.ID)
}

// count returns how many events of a type the log has.
func (w *world) count(typ string) (n int) {
	for _, e := range w.fake.Log() {
		if e.Type == typ {
			n++
		}
	}
	return n
}

// handler returns a handler with a Client of its own, as a replica would have.
func (w *world) handler(opts ndjson.HandlerOptions) http.Handler {
	return handlerFor(w.session(false), opts)
}

func handlerFor(session *stream.Session, opts ndjson.HandlerOptions) http.Handler {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	return ndjson.NewHandler(func(*http.Request) (*stream.Session, error) { return session, nil }, &opts)
}

// A site is a server, as a browser reaches it.
type site struct {
	*world
	client *http.Client
	kill   func()
}

func (w *world) serve(handler http.Handler) site { return w.serveWith(&http.Server{Handler: handler}) }

func (w *world) serveWith(server *http.Server) site {
	client, stop := memnet.Serve(server)
	w.Cleanup(stop)
	return site{w, client, stop}
}

func (s site) request(ctx context.Context, method, query, body string, header ...string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, memnet.URL+query, strings.NewReader(body))
	if err != nil {
		s.Fatal(err)
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return s.client.Do(req)
}

// A reply is a response that is being read.
type reply struct {
	*http.Response
	*ndjson.Decoder
	t     *testing.T
	edges bool
}

func (r reply) withEdges() reply {
	r.edges = true
	return r
}

func (s site) do(method, query, body string, header ...string) reply {
	s.Helper()
	resp, err := s.request(s.Context(), method, query, body, header...)
	if err != nil {
		s.Fatal(err)
	}
	s.Cleanup(func() { resp.Body.Close() })
	return reply{resp, ndjson.NewDecoder(resp.Body), s.T, false}
}

func (s site) post(body string) reply { return s.do(http.MethodPost, "", body) }
func (s site) get(cursor stream.Cursor) reply {
	return s.do(http.MethodGet, "?cursor="+string(cursor), "")
}

// until returns the lines up to the first of a type, without heartbeats, or the turns' edges unless r wants them.
func (r reply) until(typ string) (lines []ndjson.Line) {
	r.t.Helper()
	for {
		line, err := r.Next()
		if errors.Is(err, io.EOF) && typ == "" {
			return lines
		}
		if err != nil {
			r.t.Fatalf("after %q: %v", brief(lines), err)
		}
		if line.Type != ndjson.TypeHeartbeat && (r.edges || !strings.HasPrefix(line.Type, "turn_")) {
			lines = append(lines, line)
		}
		if line.Type == typ {
			return lines
		}
	}
}

func (r reply) rest() []ndjson.Line { return r.until("") }

// brief gives each line's type and what is most telling about it.
func brief(lines []ndjson.Line) (out []string) {
	for _, l := range lines {
		out = append(out, strings.TrimSpace(l.Type+" "+l.Kind+l.Text+l.StopReason+l.Code))
	}
	return out
}

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
