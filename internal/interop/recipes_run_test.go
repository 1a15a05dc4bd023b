package interop

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/aws"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"go.opentelemetry.io/otel"
	metrics "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	traces "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// A door is a fake that drops each turn's stream, behind a proxy that records headers and hands
// out OAuth tokens. The environment names it, and has a key.
type door struct {
	*streamtest.Server
	url  string
	mu   sync.Mutex
	seen []http.Header
}

func newDoor(t *testing.T) *door {
	d := &door{Server: streamtest.NewServer(&streamtest.Options{Agent: func(turn *streamtest.Turn) {
		turn.Session.Drop(streamtest.DropEOF)
		turn.Say("whole")
	}})}
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(d.URL)))
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/oauth/token" {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, `{"access_token":"exchanged","token_type":"Bearer","expires_in":3600}`)
			return
		}
		d.mu.Lock()
		d.seen = append(d.seen, r.Header)
		d.mu.Unlock()
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	t.Cleanup(d.Close)
	d.url = front.URL
	t.Setenv("ANTHROPIC_BASE_URL", d.url)
	t.Setenv("ANTHROPIC_API_KEY", "the environment's")
	return d
}

// ask reads a turn through its drop.
func (d *door) ask(ctx context.Context, t *testing.T, client *stream.Client) {
	t.Helper()
	result, err := client.Session(d.NewSession().ID).Ask(ctx, stream.Message("hi"))
	equal(t, []any{"whole", nil}, []any{result.Text, err})
}

// values returns the different values of a header so far, each up to a slash.
func (d *door) values(name string) (values []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, header := range d.seen {
		value, _, _ := strings.Cut(header.Get(name), "/")
		values = append(values, value)
	}
	slices.Sort(values)
	return slices.Compact(values)
}

func TestTenantsShareAStreamOnlyWithinOneKey(t *testing.T) {
	d, clientOf := newDoor(t), clientsByKey(stream.NewMemoryStore())
	session := d.NewSession()
	session.Emit(`{"type":"session.status_running"}`)
	for _, key := range []string{"a", "b", "a", "b"} {
		client := must(clientOf(key))
		defer client.Close()
		for _, err := range client.Session(session.ID).Events(t.Context()) {
			equal(t, nil, err)
			break
		}
	}
	_, err := clientOf(" ")
	equal(t, []any{[]string{"a", "b"}, 2, true}, []any{d.values("X-Api-Key"), d.Stats().Streams, err != nil})
}

func TestRequestsThroughTheSDKHaveOnlyItsCredential(t *testing.T) {
	const beta, oauth = "managed-agents-2026-04-01", ",oauth-2025-04-20"
	for name, c := range map[string]struct {
		client              func(url string) (*stream.Client, error)
		authorization, beta string
	}{
		"workload identity": {func(url string) (*stream.Client, error) {
			identity := func(context.Context) (string, error) { return "a JWT", nil }
			return clientThrough(anthropic.NewClient(option.WithBaseURL(url),
				option.WithFederationTokenProvider(identity, option.FederationOptions{FederationRuleID: "rule", OrganizationID: "org"})))
		}, "Bearer exchanged", beta + oauth},
		"AWS": {func(url string) (*stream.Client, error) {
			cfg := aws.ClientConfig{BaseURL: url, AWSAccessKey: "ID", AWSSecretAccessKey: "secret", AWSRegion: "us-east-1", WorkspaceID: "workspace"}
			return clientThrough(anthropic.NewClient(must(aws.NewClient(t.Context(), cfg)).Options...))
		}, "AWS4-HMAC-SHA256 Credential=ID", beta},
		"a token": {func(string) (*stream.Client, error) { return clientWithToken("own") }, "Bearer own", beta + oauth},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDoor(t)
			client := must(c.client(d.url))
			d.ask(t.Context(), t, client)
			equal(t, [][]string{{c.authorization}, {c.beta}, {""}, {"2023-06-01"}},
				[][]string{d.values("Authorization"), d.values("Anthropic-Beta"), d.values("X-Api-Key"), d.values("Anthropic-Version")})

			d.Inject(streamtest.OpSend, streamtest.Fault{Status: 503, Landed: true})
			_, unclear := client.Session(d.NewSession().ID).Send(t.Context(), stream.Message("hi"))
			_, missing := client.Session("none").Threads(t.Context())
			equal(t, []any{true, 2, true}, []any{errors.Is(unclear, stream.ErrUnknownOutcome), d.Stats().Sends, errors.Is(missing, stream.ErrDeleted)})
		})
	}
}

func TestOpenTelemetryHasEachRequestAndTheDrop(t *testing.T) {
	d, spans, reader := newDoor(t), tracetest.NewSpanRecorder(), metrics.NewManualReader()
	otel.SetTracerProvider(traces.NewTracerProvider(traces.WithSpanProcessor(spans)))
	otel.SetMeterProvider(metrics.NewMeterProvider(metrics.WithReader(reader)))
	ctx, parent := otel.Tracer("test").Start(t.Context(), "job")
	d.Inject(streamtest.OpStream, streamtest.Fault{}, streamtest.Fault{Delay: 200 * time.Millisecond})
	d.ask(ctx, t, must(instrumentedClient()))

	equal(t, true, len(spans.Started()) >= 4) // the job, a stream, the message and a list
	for _, span := range spans.Started()[1:] {
		equal(t, parent.SpanContext().SpanID(), span.Parent().SpanID())
	}
	var collected metricdata.ResourceMetrics
	equal(t, nil, reader.Collect(ctx, &collected))
	counts := map[string]int64{}
	for _, scope := range collected.ScopeMetrics {
		if scope.Scope.Name == "agentstream" {
			for _, point := range scope.Metrics[0].Data.(metricdata.Sum[int64]).DataPoints {
				kind, _ := point.Attributes.Value("kind")
				counts[kind.AsString()] = point.Value
			}
		}
	}
	equal(t, []any{int64(1), true}, []any{counts["dropped"], counts["recovered"] > 0})
}

func TestWebhookRunsACallOnceThoughTheListLags(t *testing.T) {
	withFake(t, streamtest.Options{ListLag: 8 * time.Second, Agent: func(turn *streamtest.Turn) {
		if turn.Message == "pay" {
			turn.Say(turn.Use(0, streamtest.Tool{Name: "pay", Custom: true})[0].Text)
		}
	}}, func(t *testing.T, server *streamtest.Server) {
		var runs atomic.Int64
		tools := stream.Tools(map[string]stream.ToolFunc{"pay": func(ctx context.Context, _ stream.ToolCall) (any, error) {
			runs.Add(1)
			time.Sleep(2 * time.Minute)
			return "paid", ctx.Err()
		}})
		cfg, secret := server.Config(), []byte("a secret")
		cfg.Store = stream.NewMemoryStore()
		sdk := anthropic.NewClient(option.WithWebhookKey("whsec_" + base64.StdEncoding.EncodeToString(secret)))
		session := must(stream.NewClient(cfg)).Session(server.NewSession().ID)
		deliver := func(secret []byte) int {
			body, now := fmt.Sprintf(`{"type":"event","id":"e","data":{"type":"session.status_idled","session_id":%q}}`, session.ID()), fmt.Sprint(time.Now().Unix())
			mac := hmac.New(sha256.New, secret)
			_, _ = io.WriteString(mac, "e."+now+"."+body)
			r, w := httptest.NewRequest("POST", "/", strings.NewReader(body)), httptest.NewRecorder()
			r.Header = http.Header{"Webhook-Id": {"e"}, "Webhook-Timestamp": {now}, "Webhook-Signature": {"v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))}}
			webhook(t.Context(), sdk, must(stream.NewClient(cfg)), tools)(w, r) // on another replica each time
			return w.Code
		}
		must(session.Ask(t.Context(), stream.Message("an earlier turn")))
		time.Sleep(time.Minute)
		sent := must(session.Send(t.Context(), stream.Message("pay")))
		time.Sleep(100 * time.Millisecond)
		equal(t, []int{401, 200, 200}, []int{deliver([]byte("another")), deliver(secret), deliver(secret)})

		result, err := session.Wait(t.Context(), sent[0].Cursor(), stream.TimeLimit(5*time.Minute))
		equal(t, []any{"paid", nil, int64(1)}, []any{result.Text, err, runs.Load()})
		time.Sleep(time.Minute)
		equal(t, 0, server.Stats().OpenStreams)
	})
}
