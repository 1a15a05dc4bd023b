package stream_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

func clearEnvironment(t *testing.T) {
	for _, name := range []string{"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"} {
		t.Setenv(name, "")
	}
}

// firstRequest returns what a client with cfg sends to open a stream.
func firstRequest(t *testing.T, cfg stream.Config, id string) (got *http.Request) {
	t.Helper()
	cfg.HTTPClient = &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		got = r
		return canned(401, "application/json", "{}"), nil
	})}
	if _, err := collect(t, newClient(t, cfg).Session(id).Events(t.Context())); err == nil {
		t.Error("got no error")
	}
	return got
}

func TestRequests(t *testing.T) {
	for name, tc := range map[string]struct {
		env             map[string]string
		cfg             stream.Config
		base, key, auth string
	}{
		"pasted values":                        {cfg: stream.Config{APIKey: " key\r\n", BaseURL: "http://api.test/prefix/\n"}, base: "http://api.test/prefix", key: "key"},
		"from the environment":                 {env: map[string]string{"ANTHROPIC_API_KEY": "key\n", "ANTHROPIC_BASE_URL": "http://api.test/"}, base: "http://api.test", key: "key"},
		"a bearer token":                       {env: map[string]string{"ANTHROPIC_API_KEY": "unused"}, cfg: stream.Config{AuthToken: "token"}, base: "https://api.anthropic.com", auth: "Bearer token"},
		"a signing transport for another host": {env: map[string]string{"ANTHROPIC_API_KEY": "unused"}, cfg: stream.Config{BaseURL: "http://aws.test"}, base: "http://aws.test"},
		"the usual host, spelled out":          {env: map[string]string{"ANTHROPIC_API_KEY": "key"}, cfg: stream.Config{BaseURL: "https://api.anthropic.com/"}, base: "https://api.anthropic.com", key: "key"},
		"a signing transport":                  {base: "https://api.anthropic.com"},
	} {
		t.Run(name, func(t *testing.T) {
			clearEnvironment(t)
			for name, value := range tc.env {
				t.Setenv(name, value)
			}
			tc.cfg.Header = http.Header{"anthropic-beta": {"other"}, "anthropic-workspace-id": {"w1"}, "Idempotency-Key": {"k"}}
			r := firstRequest(t, tc.cfg, "sesn_1")
			equal(t, tc.base+"/v1/sessions/sesn_1/events/stream?beta=true", r.URL.String())
			equal(t, []string{tc.key, tc.auth, "2023-06-01", "managed-agents-2026-04-01,other", "w1", ""}, []string{
				r.Header.Get("X-Api-Key"), r.Header.Get("Authorization"), r.Header.Get("Anthropic-Version"),
				r.Header.Get("Anthropic-Beta"), r.Header.Get("Anthropic-Workspace-Id"), r.Header.Get("Idempotency-Key"),
			})
		})
	}
}

func TestBadConfigNamesTheCauseAndNoSecret(t *testing.T) {
	clearEnvironment(t)
	for want, cfg := range map[string]stream.Config{
		"ANTHROPIC_API_KEY": {},
		"must look like":    {APIKey: "SECRET", BaseURL: "api.test"},
		"no user":           {APIKey: "SECRET", BaseURL: "https://me:SECRET@api.test"},
		"control character": {APIKey: "SECRET\nX-Other: 1"},
	} {
		if _, err := stream.NewClient(cfg); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("want an error about %q, got %v", want, err)
		}
	}
}

func TestSessionIDCannotChangeThePath(t *testing.T) {
	cfg := stream.Config{APIKey: "key", BaseURL: "http://api.test"}
	for _, id := range []string{"", ".", "..", "../../v1/other", `a\b`} {
		if r := firstRequest(t, cfg, id); r != nil {
			t.Errorf("%q led to %s", id, r.URL)
		}
	}
	equal(t, "/v1/sessions/a%3Fb%23c%252F/events/stream?beta=true", firstRequest(t, cfg, "a?b#c%2F").URL.RequestURI())
}

func TestRedirectIsNotFollowed(t *testing.T) {
	var reached atomic.Bool
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	defer other.Close()
	server := httptest.NewServer(http.RedirectHandler(other.URL, http.StatusTemporaryRedirect))
	defer server.Close()
	session := newClient(t, stream.Config{APIKey: "key", BaseURL: server.URL}).Session("sesn_1")
	_, readErr := collect(t, session.Events(t.Context()))
	_, sendErr := session.Send(t.Context(), stream.Message("hi"))
	equal(t, []any{307, 307, false}, []any{statusOf(readErr), statusOf(sendErr), reached.Load()})
}

func TestCredentialReachesNoErrorOrLog(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		var output bytes.Buffer
		status := 503
		client := w.client(func(cfg *stream.Config) {
			cfg.APIKey, cfg.Logger = "SECRET-KEY", slog.New(slog.NewTextHandler(&output, nil))
			through(func(r *http.Request, _ http.RoundTripper) (*http.Response, error) {
				defer func() { status = 401 }()
				return canned(status, "application/json", `{"error":{"message":"bad key `+r.Header.Get("X-Api-Key")+`"}}`), nil
			})(cfg)
		})
		_, err := collect(t, client.Session("sesn_1").Events(w.Context()))
		fmt.Fprintf(&output, "%v %+v", err, client)
		if strings.Contains(output.String(), "SECRET") || strings.Count(output.String(), "bad key [redacted]") != 2 {
			t.Error(output.String())
		}
	})
}

func TestHopelessFirstConnectionFailsSoon(t *testing.T) {
	for cause, transport := range map[string]roundTripper{
		"no such host": func(*http.Request) (*http.Response, error) { return nil, &net.DNSError{Err: "no such host"} },
		"refused": func(*http.Request) (*http.Response, error) {
			return nil, &net.OpError{Op: "dial", Err: errors.New("refused")}
		},
		"text/html": func(*http.Request) (*http.Response, error) { return canned(200, "text/html", "<p>Sign in"), nil },
	} {
		for _, shared := range []bool{false, true} {
			inWorld(t, streamtest.Options{}, func(w *world) {
				session := w.connect(func(cfg *stream.Config) { cfg.Share, cfg.HTTPClient = shared, &http.Client{Transport: transport} })
				_, eventsErr := collect(t, session.Events(w.Context()))
				_, turnErr := collect(t, session.Turn(w.Context(), stream.Message("hi")))
				for _, err := range []error{eventsErr, turnErr} {
					if !errors.Is(err, stream.ErrUnreachable) || !strings.Contains(err.Error(), cause) {
						t.Errorf("want %q, got %v", cause, err)
					}
				}
				w.wantWithin(10 * time.Second)
			})
		}
	}
}

func TestBadCertificateFails(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	session := newClient(t, stream.Config{APIKey: "key", BaseURL: server.URL}).Session("sesn_1")
	_, readErr := collect(t, session.Events(t.Context()))
	_, sendErr := session.Send(t.Context(), stream.Message("hi"))
	for _, err := range []error{readErr, sendErr} {
		if !errors.Is(err, stream.ErrUnreachable) || !strings.Contains(err.Error(), "certificate") {
			t.Errorf("got %v", err)
		}
	}
}

func TestClientTimeoutDoesNotCutTheStream(t *testing.T) {
	slow := func(t *streamtest.Turn) { t.SaySlowly("one two three four five", 3*time.Second) }
	inWorld(t, streamtest.Options{Agent: slow}, func(w *world) {
		session := w.connect(func(cfg *stream.Config) {
			cfg.HTTPClient = &http.Client{Transport: cfg.HTTPClient.Transport, Timeout: time.Second}
		})
		w.all(session.Turn(w.Context(), stream.Message("hi")))
		equal(t, 1, w.server.Stats().Streams)
	})
}

func TestFramingVariationsGiveTheSameEvents(t *testing.T) {
	const clean = ": connected\n\nevent: message\ndata: " + `{"id":"e1","processed_at":"2000-01-01T00:00:00.5Z","type":"agent.message",` +
		"\ndata: " + `"content":[{"type":"text","text":"héllo"}]}` + "\n\ndata:" + `{"id":"e2","processed_at":null,"type":"session.status_terminated"}` + "\n\n"
	for name, body := range map[string]string{
		"LF": clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "CR": strings.ReplaceAll(clean, "\n", "\r"), "BOM": "\ufeff" + clean,
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, streamtest.Options{}, func(w *world) {
				w.emit(running)
				session := w.connect(through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
					resp, err := next.RoundTrip(r)
					if err == nil && strings.HasSuffix(r.URL.Path, "/stream") {
						resp.Body = struct {
							io.Reader
							io.Closer
						}{io.MultiReader(iotest.OneByteReader(strings.NewReader(body)), resp.Body), resp.Body}
					}
					return resp, err
				}))
				got := w.all(session.Events(w.Context()))[1:]
				equal(t, []string{"e1", "e2"}, ids(got))
				equal(t, []string{"héllo"}, texts(got))
			})
		})
	}
}

func TestCreateSession(t *testing.T) {
	params := stream.SessionParams{Agent: "agent_1", EnvironmentID: "env_1", Input: stream.Message("hi")}
	t.Run("with an input that the list does not show yet", func(t *testing.T) {
		inWorld(t, streamtest.Options{ListLag: 5 * time.Second, InputDelay: time.Second}, func(w *world) {
			w.server.Inject(streamtest.OpCreate, streamtest.Fault{Status: 429})
			session, err := w.client(nil).CreateSession(w.Context(), params)
			if err != nil {
				t.Fatal(err)
			}
			equal(t, []string{"hi", "You said: hi"}, texts(w.all(session.Events(w.Context()))))
		})
	})
	t.Run("is not retried blindly", func(t *testing.T) {
		inWorld(t, streamtest.Options{}, func(w *world) {
			w.server.Inject(streamtest.OpCreate, streamtest.Fault{Status: 503, Landed: true})
			_, err := w.client(nil).CreateSession(w.Context(), params)
			equal(t, []any{true, 1}, []any{errors.Is(err, stream.ErrUnknownOutcome), w.server.Stats().Creates})
		})
	})
}
