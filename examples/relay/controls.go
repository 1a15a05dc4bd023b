package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// outage is how long a drop keeps a visitor's session from being read, so that events fall into the gap.
const outage = 1200 * time.Millisecond

// controls let a visitor break things on purpose. They exist only with the fake,
// and an app needs none of this file.
type controls struct {
	fake   *streamtest.Server
	visits sync.Map // session id → *visit
}

type visit struct {
	drops, recovered, cuts atomic.Int64
	dropped                atomic.Pointer[time.Time] // nil once the stream is open again
	cut                    atomic.Bool               // a response was cut, and not yet resumed
	responses              sync.Map                  // *cutWriter → nil
}

func (c *controls) visit(sessionID string) *visit {
	v, _ := c.visits.LoadOrStore(sessionID, &visit{})
	return v.(*visit)
}

func (c *controls) config() stream.Config {
	cfg := c.fake.Config()
	cfg.HTTPClient = &http.Client{Transport: c}
	cfg.OnNotice = func(n stream.Notice) {
		v := c.visit(n.SessionID)
		if v.recovered.Add(int64(n.Events)); n.Kind == stream.Dropped {
			v.drops.Add(1)
		}
	}
	return cfg
}

// RoundTrip fails the reads of a session that is in an outage.
func (c *controls) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodGet {
		id, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/v1/sessions/"), "/")
		v := c.visit(id)
		if at := v.dropped.Load(); at != nil && time.Since(*at) < outage {
			return nil, errors.New("the visitor has dropped the upstream")
		}
		if rest == "events/stream" {
			v.dropped.Store(nil)
		}
	}
	return http.DefaultTransport.RoundTrip(r)
}

// install adds the controls' endpoints, and returns a proxy whose responses they can cut.
func (c *controls) install(mux *http.ServeMux, visitors *visitors, proxy http.Handler) http.Handler {
	mux.HandleFunc("POST /demo/{action}", func(w http.ResponseWriter, r *http.Request) {
		v := &visit{}
		if session, _ := visitors.current(r); session != nil && c.fake.Session(session.ID()) != nil {
			v = c.visit(session.ID())
			v.act(r.PathValue("action"), c.fake.Session(session.ID()))
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"drops": v.drops.Load(), "recovered": v.recovered.Load(), "cuts": v.cuts.Load(), "down": v.down()})
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		cuttable := &cutWriter{ResponseWriter: w, cancel: cancel}
		if session, _ := visitors.current(r); session != nil && r.Method == http.MethodGet {
			v := c.visit(session.ID())
			if v.cut.Swap(false) {
				v.cuts.Add(1)
			}
			v.responses.Store(cuttable, nil)
			defer v.responses.Delete(cuttable)
		}
		if proxy.ServeHTTP(cuttable, r.WithContext(ctx)); cuttable.cut.Load() {
			panic(http.ErrAbortHandler)
		}
	})
}

// down reports whether the library has yet to reconnect after a drop. Its longest backoff is 10 seconds.
func (v *visit) down() bool {
	at := v.dropped.Load()
	return at != nil && time.Since(*at) < outage+10*time.Second
}

func (v *visit) act(action string, session *streamtest.Session) {
	switch {
	case action == "drop" && !v.down():
		v.dropped.Store(new(time.Now()))
		for _, log := range append(session.Threads(), session) {
			log.Drop(streamtest.DropReset)
		}
	case action == "cut":
		for w := range v.responses.Range {
			v.cut.Store(true)
			w.(*cutWriter).cutOff()
		}
	}
}

// A cutWriter is a response that a host may kill, with no closing line.
type cutWriter struct {
	http.ResponseWriter
	cancel context.CancelFunc
	cut    atomic.Bool
}

func (w *cutWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *cutWriter) Write(p []byte) (int, error) {
	if w.cut.Load() {
		return 0, http.ErrAbortHandler
	}
	return w.ResponseWriter.Write(p)
}

func (w *cutWriter) cutOff() {
	w.cut.Store(true)
	w.cancel()
}
