package streamtest

import (
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"
)

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /v1/sessions", s.endpoint(OpCreate, s.serveCreate))
	mux.Handle("GET /v1/sessions/{id}", s.endpoint(OpGet, s.serveGet))
	mux.Handle("POST /v1/sessions/{id}/events", s.endpoint(OpSend, s.serveSend))
	mux.Handle("GET /v1/sessions/{id}/events", s.endpoint(OpList, s.serveList))
	mux.Handle("GET /v1/sessions/{id}/events/stream", s.endpoint(OpStream, s.serveStream))
	const thread = "/v1/sessions/{id}/threads/{thread}"
	mux.Handle("GET /v1/sessions/{id}/threads", s.endpoint(OpList, s.serveThreads))
	mux.Handle("GET "+thread, s.endpoint(OpGet, s.ofThread(s.serveThread)))
	mux.Handle("GET "+thread+"/events", s.endpoint(OpList, s.ofThread(s.serveList, "limit", "page")))
	mux.Handle("GET "+thread+"/stream", s.endpoint(OpStream, s.ofThread(s.serveStream, "event_deltas[]")))
	mux.Handle("POST "+thread+"/archive", s.endpoint(OpSend, s.ofThread(s.serveArchiveThread)))
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusNotFound, "no such endpoint") })
	return mux
}

// endpoint wraps a handler in what all calls share: headers, limits, faults and finding the session.
func (s *Server) endpoint(op Op, serve func(http.ResponseWriter, *http.Request, *Session)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fault := s.faultFor(op)
		pause(s.lifetime, fault.Delay)
		w.Header().Set("Date", time.Now().Add(s.opts.ClockSkew).UTC().Format(http.TimeFormat))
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
