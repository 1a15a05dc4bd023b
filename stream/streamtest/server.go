// Package streamtest is a fake Managed Agents API, for testing programs that use
// package stream. It plays scripted turns and fails on request.
//
// It refuses what the API refuses: a message while calls wait or at the budget, an
// answer to an unknown call or of the wrong kind, and a misplaced system message.
//
//	server := streamtest.NewServer(nil)
//	defer server.Close()
//	client, err := stream.NewClient(server.Config())
package streamtest

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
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
	return fmt.Sprintf("%s_01%016x%06x", prefix, scramble(s.lastID), s.lastID&0xffffff)
}

// scramble maps consecutive numbers to ones with no order.
func scramble(n uint64) uint64 { return n * 0x9e3779b97f4a7c15 }

func pause(ctx context.Context, d time.Duration) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
}

type object = map[string]any

// mustJSON encodes with sorted keys, as the API does.
func mustJSON(v any) []byte {
	b, err := json.Marshal(v)
	if err != nil {
		panic("streamtest: " + err.Error())
	}
	return b
}
