package main

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/agentstream/agentstream/internal/memnet"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// A world is a gateway in front of a fake with one session, in virtual time.
type world struct {
	*testing.T
	api     *streamtest.Server
	session *streamtest.Session
	client  *http.Client

	mu      sync.Mutex
	headers []http.Header // of the requests to the fake
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func inWorld(t *testing.T, opts streamtest.Options, test func(*world)) {
	t.Setenv("ANTHROPIC_API_KEY", "the gateway's")
	t.Setenv("ANTHROPIC_BASE_URL", memnet.URL)
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, api: streamtest.NewMemoryServer(&opts)}
		defer w.api.Close()
		cfg := w.api.Config()
		fake := cfg.HTTPClient.Transport
		cfg.APIKey, cfg.HTTPClient = "", &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			w.mu.Lock()
			w.headers = append(w.headers, r.Header)
			w.mu.Unlock()
			return fake.RoundTrip(r)
		})}
		client, stop := memnet.Serve(&http.Server{Handler: newGateway(cfg)})
		defer stop()
		w.client, w.session = client, w.api.NewSession()
		test(w)
	})
}

// request makes one to a path under the session, with a key that may be empty.
func (w *world) request(method, path, key string) *http.Response {
	body := map[string]string{"POST": `{"events":[{"type":"user.interrupt"}]}`}[method]
	req, _ := http.NewRequest(method, memnet.URL+"/v1/sessions/"+w.session.ID+path, strings.NewReader(body))
	req.Header = http.Header{"Anthropic-Version": {"2026-10-21"}, "Anthropic-Beta": {"other,managed-agents-2026-04-01"}, "Anthropic-Workspace-Id": {"of " + key}}
	if key != "" {
		req.Header.Set("Authorization", "Bearer "+key)
	}
	resp, err := w.client.Do(req)
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

// framesOf returns the name and the type of each frame, up to the body's end.
func framesOf(resp *http.Response) (got []string) {
	name := ""
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		field, value, _ := strings.Cut(lines.Text(), ": ")
		var event struct{ Type string }
		if field == "event" {
			name = value
		} else if field == "data" && json.Unmarshal([]byte(value), &event) == nil {
			got = append(got, name+" "+event.Type)
		}
	}
	return got
}

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestStreamStartsFromNowOnceTheUpstreamIsOpen(t *testing.T) {
	inWorld(t, streamtest.Options{ListLag: 2 * time.Second}, func(w *world) {
		w.session.Emit(`{"type":"session.status_idle"}`)
		w.api.Inject(streamtest.OpStream, streamtest.Fault{Status: 503}, streamtest.Fault{Delay: 8 * time.Second})
		time.Sleep(time.Millisecond)
		resp := w.request("GET", "/events/stream", "key")
		equal(t, 1, w.api.Stats().OpenStreams)

		w.session.Drop(streamtest.DropEOF)
		w.session.Emit(`{"type":"agent.thinking"}`)
		time.AfterFunc(time.Hour, func() {
			w.session.Frame("data: {\"type\":\ndata: \"on.two.lines\"}\n\n")
			w.session.Archive()
		})
		equal(t, []string{"message agent.thinking", "message on.two.lines", "message session.status_terminated"}, framesOf(resp))
	})
}

func TestEachCallerHasItsOwnHeadersAndStream(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		equal(t, 401, w.request("GET", "/events/stream", "").StatusCode)
		equal(t, 401, w.request("GET", "/events", "").StatusCode)
		w.headers = nil
		for i, key := range []string{"first", "second", "first"} {
			w.request("GET", "/events/stream", key)
			h := w.headers[i]
			equal(t, []string{"Bearer " + key, "", "2026-10-21", "other,managed-agents-2026-04-01", "of " + key},
				[]string{h.Get("Authorization"), h.Get("X-Api-Key"), h.Get("Anthropic-Version"), h.Get("Anthropic-Beta"), h.Get("Anthropic-Workspace-Id")})
		}
		equal(t, 3, w.api.Stats().OpenStreams)
	})
}

func TestFailureToOpenIsTheAPIsOwn(t *testing.T) {
	for status, typ := range map[int]string{401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error", 529: "overloaded_error"} {
		inWorld(t, streamtest.Options{Fault: func(streamtest.Op) streamtest.Fault {
			return streamtest.Fault{Status: status, Header: http.Header{"Retry-After": {"7"}}}
		}}, func(w *world) {
			resp := w.request("GET", "/events/stream", "key")
			body, _ := io.ReadAll(resp.Body)
			equal(t, []string{"7", "application/json"}, append(resp.Header["Retry-After"], resp.Header["Content-Type"]...))
			equal(t, []any{status, `{"error":{"message":"injected fault","type":"` + typ + `"},"request_id":"req_streamtest","type":"error"}`}, []any{resp.StatusCode, string(body)})
		})
	}
}

func TestStreamEndsCleanlyOnlyWithItsSession(t *testing.T) {
	for quiet, want := range map[bool]string{false: "message session.deleted", true: "error error"} {
		inWorld(t, streamtest.Options{QuietDelete: quiet}, func(w *world) {
			resp := w.request("GET", "/events/stream", "key")
			w.session.Delete()
			equal(t, []string{want}, framesOf(resp))
		})
	}
}

func TestCallerGetsOnlyThePreviewsThatItAskedFor(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		resp := w.request("GET", "/events/stream?event_deltas[]=agent.message", "key")
		for _, typ := range []string{"agent.thinking", "agent.message"} {
			w.session.Frame(`data: {"type":"event_start","event":{"type":"` + typ + `","id":"` + typ + `"}}` + "\n\n")
			w.session.Frame(`data: {"type":"event_delta","event_id":"` + typ + `","delta":{}}` + "\n\n")
		}
		w.session.Archive()
		equal(t, []string{"message event_start", "message event_delta", "message session.status_terminated"}, framesOf(resp))
	})
}

func TestThreadsStreamHidesADrop(t *testing.T) {
	inWorld(t, streamtest.Options{ListLag: time.Second}, func(w *world) {
		w.session.Emit(`{"type":"session.thread_created","session_thread_id":"sthr_1"}`)
		thread := w.session.Threads()[0]
		time.Sleep(time.Millisecond)
		resp := w.request("GET", "/threads/sthr_1/stream", "key")
		thread.Drop(streamtest.DropReset)
		thread.Emit(`{"type":"agent.thinking"}`)
		thread.Archive()
		equal(t, []string{"message agent.thinking", "message session.thread_status_terminated"}, framesOf(resp))
	})
}

func TestSendThatMayHaveLandedIsNotToBeRepeated(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.api.Inject(streamtest.OpSend, streamtest.Fault{Reset: true, Landed: true}, streamtest.Fault{Status: 503}, streamtest.Fault{Status: 429})
		var got []string
		for range 4 {
			resp := w.request("POST", "/events", "key")
			got = append(got, resp.Status[:4]+resp.Header.Get("X-Should-Retry"))
		}
		equal(t, []string{"502 false", "503 false", "429 ", "200 "}, got)
	})
}

func TestStreamIsNeverPassedOnUnprotected(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.api.Inject(streamtest.OpStream, streamtest.Fault{Status: 401})
		equal(t, 502, w.request("GET", "/events/stream", "key").StatusCode)
	})
}
