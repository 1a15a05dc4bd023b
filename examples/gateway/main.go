// Command gateway is a reverse proxy for the API whose event streams never drop. Point any
// of Anthropic's SDKs at it. It has no credential of its own: it passes on each caller's.
package main

import (
	"errors"
	"flag"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"github.com/agentstream/agentstream/examples/internal/demo"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

func main() {
	port := flag.String("port", "8081", "the loopback `port` to serve on")
	upstream := flag.String("upstream", "", "the API's base `URL` (default: an embedded fake that drops its streams)")
	if flag.Parse(); *upstream == "" {
		*upstream = streamtest.NewServer(&streamtest.Options{Agent: demo.Dropping}).URL
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost, transport.HTTP2 = 64, &http.HTTP2Config{SendPingTimeout: 15 * time.Second}
	cfg := stream.Config{BaseURL: strings.TrimSpace(*upstream), HTTPClient: &http.Client{Transport: transport}, Logger: slog.Default()}
	if _, err := stream.NewClient(cfg); err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", *port))
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("the base URL is http://%s", listener.Addr())
	log.Fatal((&http.Server{Handler: newGateway(cfg), ReadHeaderTimeout: 10 * time.Second}).Serve(listener))
}

// newGateway serves the two kinds of stream itself, and passes on every other request as it is.
func newGateway(cfg stream.Config) http.Handler {
	target, _ := url.Parse(cfg.BaseURL) // NewClient has checked it
	proxy := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: cfg.HTTPClient.Transport,
		ModifyResponse: func(resp *http.Response) error {
			if resp.Request.PathValue("session") != "" && resp.StatusCode == http.StatusOK { // see frames.Refuse
				return errors.New("the stream has only just opened; try again")
			}
			forbidRepeat(resp.Header, resp.Request, resp.StatusCode)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if op, _ := errors.AsType[*net.OpError](err); op == nil || op.Op != "dial" {
				forbidRepeat(w.Header(), r, http.StatusBadGateway)
			}
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusBadGateway)
			_, _ = w.Write(envelope(err))
		},
	}
	mux, streams := http.NewServeMux(), &streams{config: cfg, proxy: proxy, callers: map[string]*caller{}}
	mux.Handle("GET /v1/sessions/{session}/events/stream", streams)
	mux.Handle("GET /v1/sessions/{session}/threads/{thread}/stream", streams)
	mux.Handle("/", proxy)
	return mux
}

// forbidRepeat keeps an SDK from sending an input again that may have landed.
func forbidRepeat(header http.Header, r *http.Request, status int) {
	if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/events") && (status >= 500 || status == http.StatusRequestTimeout) {
		header.Set("X-Should-Retry", "false")
	}
}
