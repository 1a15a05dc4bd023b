package interop

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/agentstream/agentstream/stream"
)

// These are the snippets of docs/recipes.md. recipes_run_test.go runs them.

func clientsByKey(store stream.Store) func(key string) (*stream.Client, error) {
	var clients sync.Map
	return func(key string) (*stream.Client, error) {
		if strings.TrimSpace(key) == "" { // which would mean the environment's key
			return nil, errors.New("the tenant has no API key")
		}
		client, err := stream.NewClient(stream.Config{APIKey: key, Share: true, Store: store}) // it does no I/O
		if err != nil {
			return nil, err
		}
		first, _ := clients.LoadOrStore(key, client)
		return first.(*stream.Client), nil
	}
}

type throughSDK struct{ anthropic.Client }

func (sdk throughSDK) RoundTrip(r *http.Request) (resp *http.Response, err error) {
	opts := []option.RequestOption{option.WithMaxRetries(0)} // a retry could send a message twice
	for name := range r.Header {
		opts = append(opts, option.WithHeader(name, r.Header.Get(name)))
	}
	var body any
	if r.Method == http.MethodPost {
		body = r.Body
	}
	if err = sdk.Execute(r.Context(), r.Method, r.URL.RequestURI()[1:], body, &resp, opts...); resp != nil {
		return resp, nil // of any status
	}
	return nil, err
}

func clientThrough(sdk anthropic.Client) (*stream.Client, error) {
	// The SDK has the address. One that is not the API's keeps ANTHROPIC_API_KEY out of these requests.
	return stream.NewClient(stream.Config{BaseURL: "https://sdk.invalid", HTTPClient: &http.Client{Transport: throughSDK{sdk}}})
}

func clientWithToken(token string) (*stream.Client, error) {
	return stream.NewClient(stream.Config{AuthToken: token, Header: http.Header{"Anthropic-Beta": {"oauth-2025-04-20"}}})
}

func instrumentedClient() (*stream.Client, error) {
	notices, err := otel.Meter("agentstream").Int64Counter("agentstream.notices")
	if err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: 15 * time.Second} // to find dead connections
	return stream.NewClient(stream.Config{
		HTTPClient: &http.Client{Transport: otelhttp.NewTransport(transport)},
		OnNotice: func(n stream.Notice) {
			notices.Add(context.Background(), int64(max(n.Events, 1)), metric.WithAttributes(attribute.String("kind", string(n.Kind))))
		},
	})
}

func webhook(ctx context.Context, sdk anthropic.Client, client *stream.Client, tools stream.Option) http.HandlerFunc {
	answer := func(session *stream.Session) {
		for _, err := range session.Events(ctx, stream.LastTurns(0), stream.Follow(), stream.TimeLimit(30*time.Second), tools, stream.FinishTools(ctx)) {
			if err != nil && !errors.Is(err, stream.ErrTimeLimit) {
				log.Print(err)
			}
		}
	}
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20)) // a part of one fails the signature
		hook, err := sdk.Beta.Webhooks.Unwrap(body, r.Header)
		if err != nil {
			http.Error(w, "bad signature", http.StatusUnauthorized)
		} else if hook.Data.Type == "session.status_idled" || hook.Data.Type == "session.requires_action" {
			go answer(client.Session(hook.Data.SessionID)) // or put the id in your job queue
		}
	}
}
