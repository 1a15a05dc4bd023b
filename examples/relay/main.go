// Command relay serves a chat page that streams an agent's turns through
// /api/agent-proxy. The same conversation is at /api/chat for Vercel's AI SDK, and at
// /api/agui for AG-UI. It uses an embedded fake unless it is given -live.
//
// With -live it reads ANTHROPIC_API_KEY, ANTHROPIC_AGENT_ID, ANTHROPIC_ENVIRONMENT_ID
// and, optionally, ANTHROPIC_VAULT_IDS. Replicas need the same RELAY_SECRET.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"flag"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/agentstream/agentstream/examples/internal/demo"
	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/relay/agui"
	"github.com/agentstream/agentstream/relay/aisdk"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

//go:embed web
var web embed.FS

func main() {
	port := flag.String("port", "8080", "the loopback `port` to serve on")
	live := flag.Bool("live", false, "use the real API, which costs money")
	flag.Parse()
	if err := run(*port, *live); err != nil {
		log.Fatal(err)
	}
}

func run(port string, live bool) (err error) {
	cfg, params := stream.Config{}, demo.FakeParams
	var demoControls *controls
	if live {
		if params, err = demo.LiveParams(); err != nil {
			return err
		}
	} else {
		demoControls = &controls{fake: streamtest.NewServer(&streamtest.Options{Agent: script})}
		defer demoControls.fake.Close()
		cfg = demoControls.config()
	}
	cfg.Share = true
	client, err := stream.NewClient(cfg)
	if err != nil {
		return err
	}
	defer client.Close()
	visitors := &visitors{client: client, params: params, secret: []byte(cmp.Or(os.Getenv("RELAY_SECRET"), rand.Text()))}

	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", port))
	if err != nil {
		return err
	}
	log.Printf("open http://%s", listener.Addr())
	return serve(&http.Server{Handler: routes(visitors, demoControls), ReadHeaderTimeout: 10 * time.Second}, listener)
}

func routes(visitors *visitors, controls *controls) http.Handler {
	const segment = 25 * time.Second
	proxy := ndjson.NewHandler(visitors.resolve, &ndjson.HandlerOptions{
		Previews: true,
		Threads:  true,
		Tools:    tools,
		Segment:  segment,
	})
	page, _ := fs.Sub(web, "web")
	mux := http.NewServeMux()
	if controls != nil {
		proxy = controls.install(mux, visitors, proxy)
	}
	mux.Handle("/api/agent-proxy", proxy)
	opts := &relay.Options{Tools: tools, Segment: segment}
	for path, handler := range map[string]http.Handler{
		"/api/chat": aisdk.NewHandler(visitors.resolve, opts),
		"/api/agui": agui.NewHandler(visitors.resolve, opts),
	} {
		mux.Handle(path, handler)
		mux.Handle(path+"/", handler)
	}
	mux.HandleFunc("POST /api/session", forget)
	mux.Handle("GET /agentstream.js", ndjson.Script())
	mux.Handle("/", http.FileServerFS(page))
	return localOnly(http.NewCrossOriginProtection().Handler(greet(mux)))
}

// localOnly stands in for a login. It keeps out a site that points its own name at 127.0.0.1.
func localOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, err := net.SplitHostPort(r.Host)
		if err != nil {
			host = r.Host
		}
		if host != "localhost" && !net.ParseIP(host).IsLoopback() {
			http.Error(w, "This example answers only as localhost.", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'")
		next.ServeHTTP(w, r)
	})
}

// serve runs until a signal comes. Shutdown ends every open response with segment_end, and waits for the tools.
func serve(server *http.Server, listener net.Listener) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	done := make(chan error, 1)
	context.AfterFunc(ctx, func() {
		stop() // a second signal kills
		done <- relay.Shutdown(context.Background(), server)
	})
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return <-done
}
