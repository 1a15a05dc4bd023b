// Package streamtest is a fake Managed Agents API, for testing programs that use
// package stream. It plays scripted turns and fails on request.
//
//	server := streamtest.NewServer(nil)
//	defer server.Close()
//	client, err := stream.NewClient(server.Config())
package streamtest

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/agentstream/agentstream/internal/memnet"
	"github.com/agentstream/agentstream/stream"
)

// A Server is a fake API. It takes any credential. Its methods, and those of its
// sessions, are safe for concurrent use.
type Server struct {
	// URL is the server's base URL.
	URL string

	opts     Options
	client   *http.Client
	shutDown func()
	lifetime context.Context
	end      context.CancelFunc
	agents   sync.WaitGroup

	mu       sync.Mutex // also guards every session
	sessions map[string]*Session
	injected map[Op][]Fault
	stats    Stats
	readDebt time.Time // when the read allowance is whole again
	lastID   uint64
}

// NewServer starts a server on a loopback port. Nil options are the defaults.
func NewServer(opts *Options) *Server {
	s := newServer(opts)
	server := httptest.NewServer(s.routes())
	s.URL, s.client = server.URL, server.Client()
	s.shutDown = func() {
		server.CloseClientConnections()
		server.Close()
	}
	return s
}

// NewMemoryServer starts a server that only the client in [Server.Config] can
// reach. It uses no socket, so it runs under testing/synctest, in virtual time.
func NewMemoryServer(opts *Options) *Server {
	s := newServer(opts)
	s.URL = memnet.URL
	s.client, s.shutDown = memnet.Serve(&http.Server{Handler: s.routes()})
	return s
}

func newServer(opts *Options) *Server {
	s := &Server{sessions: map[string]*Session{}, injected: map[Op][]Fault{}}
	if opts != nil {
		s.opts = *opts
	}
	if s.opts.Agent == nil {
		s.opts.Agent = func(t *Turn) { t.Say("You said: " + t.Message) }
	}
	s.lifetime, s.end = context.WithCancel(context.Background())
	return s
}

// Config returns the settings of a client for this server.
func (s *Server) Config() stream.Config {
	return stream.Config{BaseURL: s.URL, APIKey: "streamtest-key", HTTPClient: s.client}
}

// Close ends every stream and turn, and waits for the agents to return.
func (s *Server) Close() {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.shutDown()
	s.agents.Wait()
}

// NewSession adds an empty, idle session.
func (s *Server) NewSession() *Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addSession()
}

// Session returns the session with an id, or nil.
func (s *Server) Session(id string) *Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sessions[id]
}

// Inject queues faults for the next requests of one kind, one for each.
func (s *Server) Inject(op Op, faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.injected[op] = append(s.injected[op], faults...)
}

// Stats returns the traffic so far.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats
}

// newID returns ids that, like the API's, do not sort.
func (s *Server) newID(prefix string) string {
	s.lastID++
	return fmt.Sprintf("%s_01%016x%06x", prefix, s.lastID*0x9e3779b97f4a7c15, s.lastID&0xffffff)
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /v1/sessions", s.endpoint(OpCreate, s.serveCreate))
	mux.Handle("GET /v1/sessions/{id}", s.endpoint(OpGet, s.serveGet))
	mux.Handle("POST /v1/sessions/{id}/events", s.endpoint(OpSend, s.serveSend))
	mux.Handle("GET /v1/sessions/{id}/events", s.endpoint(OpList, s.serveList))
	mux.Handle("GET /v1/sessions/{id}/events/stream", s.endpoint(OpStream, s.serveStream))
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusNotFound, "no such endpoint") })
	return mux
}

// endpoint wraps a handler in what all calls share: headers, limits, faults and finding the session.
func (s *Server) endpoint(op Op, serve func(http.ResponseWriter, *http.Request, *Session)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fault := s.faultFor(op)
		s.mu.Lock()
		session := s.sessions[r.PathValue("id")]
		missing := op != OpCreate && (session == nil || session.deleted)
		s.mu.Unlock()
		switch {
		case r.Header.Get("X-Api-Key")+r.Header.Get("Authorization") == "":
			refuse(w, http.StatusUnauthorized, "no credential")
		case r.Header.Get("Anthropic-Version") == "":
			refuse(w, http.StatusBadRequest, "no anthropic-version header")
		case !strings.Contains(strings.Join(r.Header.Values("Anthropic-Beta"), ","), "managed-agents-2026-04-01"):
			refuse(w, http.StatusNotFound, "no such endpoint")
		case fault.Status != 0 || fault.Hang || fault.Reset:
			if fault.Landed && !missing && r.Method == http.MethodPost {
				serve(httptest.NewRecorder(), r, session)
			}
			s.serveFault(w, r, fault)
		case missing:
			refuse(w, http.StatusNotFound, "no such session")
		default:
			serve(w, r, session)
		}
	})
}

// faultFor counts a request and decides its fate.
func (s *Server) faultFor(op Op) (fault Fault) {
	s.mu.Lock()
	*map[Op]*int{OpCreate: &s.stats.Creates, OpGet: &s.stats.Gets, OpSend: &s.stats.Sends, OpList: &s.stats.Lists, OpStream: &s.stats.Streams}[op]++
	decided := true
	if wait := s.readWait(op); wait > 0 {
		s.stats.Limited++
		fault = Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {strconv.Itoa(int(math.Ceil(wait.Seconds())))}}}
	} else if queue := s.injected[op]; len(queue) > 0 {
		fault, s.injected[op] = queue[0], queue[1:]
	} else {
		decided = false
	}
	s.mu.Unlock()
	if !decided && s.opts.Fault != nil {
		return s.opts.Fault(op)
	}
	return fault
}

// readWait spends from a token bucket that holds a minute's reads, or says how long to wait.
func (s *Server) readWait(op Op) time.Duration {
	if s.opts.ReadLimit == 0 || op == OpCreate || op == OpSend {
		return 0
	}
	debt := max(time.Until(s.readDebt), 0) + time.Minute/time.Duration(s.opts.ReadLimit)
	if debt <= time.Minute {
		s.readDebt = time.Now().Add(debt)
	}
	return debt - time.Minute
}

func (s *Server) serveFault(w http.ResponseWriter, r *http.Request, fault Fault) {
	if fault.Hang {
		select {
		case <-r.Context().Done():
		case <-s.lifetime.Done():
		}
	}
	if fault.Status == 0 {
		panic(http.ErrAbortHandler)
	}
	for name, values := range fault.Header {
		w.Header()[http.CanonicalHeaderKey(name)] = values
	}
	refuse(w, fault.Status, "injected fault")
}

type object = map[string]any

func errorEnvelope(status int, message string) object {
	typ, ok := map[int]string{
		401: "authentication_error", 403: "permission_error", 404: "not_found_error",
		413: "request_too_large", 429: "rate_limit_error", 529: "overloaded_error",
	}[status]
	if !ok {
		typ = "api_error"
		if status < 500 {
			typ = "invalid_request_error"
		}
	}
	return object{"type": "error", "error": object{"type": typ, "message": message}, "request_id": "req_streamtest"}
}

func refuse(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Request-Id", "req_streamtest")
	answer(w, status, mustJSON(errorEnvelope(status, message)))
}

func answer(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body)
}

// mustJSON encodes with sorted keys, as the API does.
func mustJSON(v any) []byte {
	b, err := json.Marshal(v)
	if err != nil {
		panic("streamtest: " + err.Error())
	}
	return b
}
