package main

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentstream/agentstream/examples/internal/demo"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// controls let a visitor break things on purpose. They exist only with the fake,
// and an app needs none of this file.
type controls struct {
	fake   *streamtest.Server
	visits sync.Map // session id → *visit
}

type visit struct {
	drops, recovered atomic.Int64
	turns            atomic.Int64
	responses        sync.Map // *cutWriter → nil
}

func newControls(newFake func(*streamtest.Options) *streamtest.Server) *controls {
	c := &controls{}
	c.fake = newFake(&streamtest.Options{Agent: c.agent})
	return c
}

func (c *controls) visit(sessionID string) *visit {
	v, _ := c.visits.LoadOrStore(sessionID, &visit{})
	return v.(*visit)
}

func (c *controls) agent(t *streamtest.Turn) {
	const wordTime = 55 * time.Millisecond
	if c.visit(t.Session.ID).turns.Add(1) > 1 {
		t.Use(time.Second, streamtest.Tool{Server: "wiki", Name: "read_page", Result: "1 page"})
		t.SaySlowly("I read the brief again. A script cannot answer *that*, but this follow-up is a new turn of the same session: reload, and both come back.", 2*wordTime)
		return
	}
	demo.Research(t, func() {})
	t.SaySlowly(demo.Brief(t.Message), wordTime)
	publish := streamtest.Tool{Server: "wiki", Name: "publish_page", Input: `{"space":"Research","title":"Why a stream alone loses events"}`, Ask: true}
	if t.Use(700*time.Millisecond, publish)[0].OK {
		t.SaySlowly("The brief is published in **Research**.", wordTime)
	} else {
		t.SaySlowly("Understood. I have not published it.", wordTime)
	}
}

func (c *controls) config() stream.Config {
	cfg := c.fake.Config()
	cfg.OnNotice = func(n stream.Notice) {
		v := c.visit(n.SessionID)
		if v.recovered.Add(int64(n.Events)); n.Kind == stream.Dropped {
			v.drops.Add(1)
		}
	}
	return cfg
}

// install adds the controls' endpoints, and returns a proxy whose responses they can cut.
func (c *controls) install(mux *http.ServeMux, visitors *visitors, proxy http.Handler) http.Handler {
	mux.HandleFunc("POST /demo/{action}", func(w http.ResponseWriter, r *http.Request) {
		v := &visit{}
		if session, err := visitors.resolve(r); err == nil && c.fake.Session(session.ID()) != nil {
			v = c.visit(session.ID())
			c.act(r.PathValue("action"), c.fake.Session(session.ID()), v)
		}
		_ = json.NewEncoder(w).Encode(map[string]int64{"drops": v.drops.Load(), "recovered": v.recovered.Load()})
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		cuttable := &cutWriter{ResponseWriter: w, cancel: cancel}
		if session, err := visitors.resolve(r); err == nil {
			responses := &c.visit(session.ID()).responses
			responses.Store(cuttable, nil)
			defer responses.Delete(cuttable)
		}
		if proxy.ServeHTTP(cuttable, r.WithContext(ctx)); cuttable.cut.Load() {
			panic(http.ErrAbortHandler)
		}
	})
}

func (c *controls) act(action string, session *streamtest.Session, v *visit) {
	switch action {
	case "drop":
		if c.fake.Stats().OpenStreams > 0 { // a short outage, so that events fall into the gap
			c.fake.Inject(streamtest.OpStream, streamtest.Fault{Status: 529, Header: http.Header{"Retry-After": {"2"}}})
		}
		session.Drop(streamtest.DropReset)
	case "cut":
		for w := range v.responses.Range {
			w.(*cutWriter).cutOff()
		}
	}
}

// A cutWriter is a response that a host may kill, with no closing line.
type cutWriter struct {
	http.ResponseWriter
	cancel     context.CancelFunc
	begun, cut atomic.Bool
}

func (w *cutWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *cutWriter) Write(p []byte) (int, error) {
	if w.begun.Store(true); w.cut.Load() {
		return 0, http.ErrAbortHandler
	}
	return w.ResponseWriter.Write(p)
}

func (w *cutWriter) cutOff() {
	if w.begun.Load() {
		w.cut.Store(true)
		w.cancel()
	}
}
