package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// The first heartbeat would send the headers, so a stream that has not opened is given up before it.
const openLimit, heartbeat = 12 * time.Second, 15 * time.Second

type streams struct {
	config  stream.Config
	proxy   http.Handler
	mu      sync.Mutex
	callers map[string]*caller // by their headers
}

// A caller has a Client of its own, which paces its streams together. It is kept for a minute
// after the last, since it knows where that turn ended.
type caller struct {
	client  *stream.Client
	streams int
}

func (s *streams) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	client, release, err := s.clientFor(r.Header)
	if err != nil {
		s.proxy.ServeHTTP(w, r)
		return
	}
	defer release()
	session := client.Session(r.PathValue("session"))
	events := session.Events
	if thread := r.PathValue("thread"); thread != "" {
		events = session.Thread(thread).Events
	}
	out := &frames{previews: r.URL.Query()["event_deltas[]"], hidden: map[string]bool{}, refuse: func() { s.proxy.ServeHTTP(w, r) }}
	_ = relay.Stream(w, r, out, func(ctx context.Context) iter.Seq2[stream.Event, error] { // its error has gone to the caller
		ctx, cancel := context.WithCancelCause(ctx)
		opening := time.AfterFunc(openLimit, func() { cancel(stream.ErrTimeLimit) })
		opts := []stream.Option{stream.FromNow(), stream.OnCaughtUp(func() {
			opening.Stop()
			_, _ = io.WriteString(out.body, ": connected\n\n") // with the headers, so the caller may now send
		})}
		if len(out.previews) > 0 {
			opts = append(opts, stream.Previews())
		}
		return events(ctx, opts...)
	}, relay.Timing{Heartbeat: heartbeat})
}

// clientFor returns the Client for a request's credential, version, betas and workspace.
func (s *streams) clientFor(header http.Header) (_ *stream.Client, release func(), err error) {
	if strings.TrimSpace(header.Get("Authorization")+header.Get("X-Api-Key")) == "" { // NewClient would use the environment's
		return nil, nil, errors.New("no credential")
	}
	cfg := s.config
	cfg.Header = http.Header{}
	for name, values := range header {
		if name == "Authorization" || name == "X-Api-Key" || strings.HasPrefix(name, "Anthropic-") {
			cfg.Header[name] = values
		}
	}
	key := fmt.Sprintf("%q", cfg.Header)
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.callers[key]
	if c == nil {
		c = new(caller)
		if c.client, err = stream.NewClient(cfg); err != nil {
			return nil, nil, err
		}
	}
	s.callers[key], c.streams = c, c.streams+1
	return c.client, func() {
		time.AfterFunc(time.Minute, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if c.streams--; c.streams == 0 {
				delete(s.callers, key)
			}
		})
	}, nil
}
