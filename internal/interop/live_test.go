package interop

import (
	"context"
	"flag"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

var live = flag.Bool("live", false, "run one turn on the hosted API, which costs money")

func TestHostedAPI(t *testing.T) {
	if !*live {
		t.Skip("needs -live, ANTHROPIC_API_KEY, ANTHROPIC_AGENT_ID and ANTHROPIC_ENVIRONMENT_ID")
	}
	if os.Getenv("ANTHROPIC_API_KEY") == "" {
		t.Fatal("-live needs ANTHROPIC_API_KEY")
	}
	turnWithAForcedDrop(t, stream.Config{HTTPClient: &http.Client{Transport: http.DefaultTransport}},
		stream.SessionParams{Agent: os.Getenv("ANTHROPIC_AGENT_ID"), EnvironmentID: os.Getenv("ANTHROPIC_ENVIRONMENT_ID"), Title: "agentstream test"})
}

func TestForcedDropOnTheFake(t *testing.T) {
	withFake(t, streamtest.Options{}, func(t *testing.T, server *streamtest.Server) {
		turnWithAForcedDrop(t, server.Config(), stream.SessionParams{Agent: "a", EnvironmentID: "e"})
	})
}

// turnWithAForcedDrop cuts the first stream short, and checks the turn against the settled log.
func turnWithAForcedDrop(t *testing.T, cfg stream.Config, params stream.SessionParams) {
	var streams atomic.Int32
	next := cfg.HTTPClient.Transport
	cfg.HTTPClient = &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(r)
		if err == nil && strings.HasSuffix(r.URL.Path, "/stream") && streams.Add(1) == 1 {
			resp.Body = struct {
				io.Reader
				io.Closer
			}{io.LimitReader(resp.Body, 400), resp.Body}
		}
		return resp, err
	})}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	client := must(stream.NewClient(cfg))
	defer client.Close()
	session := must(client.CreateSession(ctx, params))
	t.Log("session", session.ID())

	var turn, log []string
	for event, err := range session.Turn(ctx, stream.Message("Reply with one word. Use no tools.")) {
		turn = append(turn, must(event, err).ID)
	}
	if streams.Load() < 2 {
		t.Error("the stream was not dropped")
	}
	time.Sleep(15 * time.Second) // past the list's lag
	for event, err := range session.Events(ctx) {
		if must(event, err).Type != "session.updated" || slices.Contains(turn, event.ID) {
			log = append(log, event.ID)
		}
	}
	equal(t, slices.Sorted(slices.Values(log)), slices.Sorted(slices.Values(turn)))
}
