package streamtest

import (
	"net/http"
	"slices"
	"time"
)

// A subscriber is one open stream.
type subscriber struct {
	previews []string // the types whose previews it asked for
	pending  []byte
	dropped  *Drop
	wake     chan struct{}
}

func (sub *subscriber) write(frame []byte) {
	sub.pending = append(sub.pending, frame...)
	select {
	case sub.wake <- struct{}{}:
	default:
	}
}

func (s *Session) frame(typ string, data []byte) []byte {
	if !s.server.opts.NamedFrames {
		typ = "message"
	}
	return slices.Concat([]byte("event: "+typ+"\ndata: "), data, []byte("\n\n"))
}

func (s *Session) broadcast(typ string, data []byte) {
	for _, sub := range s.streams {
		sub.write(s.frame(typ, data))
	}
}

func (s *Session) drop(how Drop) {
	for _, sub := range s.streams {
		sub.dropped = &how
		switch how {
		case DropReset:
			sub.write([]byte("event: message\ndata: {\"content\":[{\"text\":\"cut of"))
		case DropError:
			sub.write(slices.Concat([]byte("event: error\ndata: "), mustJSON(errorEnvelope(529, "overloaded")), []byte("\n\n")))
		default:
			sub.write(nil)
		}
	}
	s.streams = nil
}

// subscribe opens a stream, or returns the status that refuses it.
func (s *Session) subscribe(previews []string) (*subscriber, int) {
	defer s.lock()()
	sub := &subscriber{previews: previews, wake: make(chan struct{}, 1)}
	sub.write([]byte(": connected\n\n"))
	if s.status() == "terminated" {
		switch s.server.opts.Terminated {
		case TerminatedAnnounce:
			if s.parent != nil {
				last := s.committed[len(s.committed)-1]
				sub.write(s.frame(last.Type, last.Raw))
			} else {
				sub.write(s.frame(s.announcement("session.status_terminated")))
			}
		case TerminatedEOF:
			sub.dropped = new(DropEOF)
		case TerminatedRefuse:
			return nil, http.StatusBadRequest
		case TerminatedConflict:
			return nil, http.StatusConflict
		}
	}
	s.streams = append(s.streams, sub)
	s.server.stats.OpenStreams++
	return sub, http.StatusOK
}

func (s *Session) unsubscribe(sub *subscriber) {
	defer s.lock()()
	s.streams = slices.DeleteFunc(s.streams, func(other *subscriber) bool { return other == sub })
	s.server.stats.OpenStreams--
}

func (s *Server) serveStream(w http.ResponseWriter, r *http.Request, session *Session) {
	sub, status := session.subscribe(r.URL.Query()["event_deltas[]"])
	if sub == nil {
		refuse(w, status, "the session is terminated")
		return
	}
	defer session.unsubscribe(sub)
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	var ping <-chan time.Time
	if s.opts.Ping > 0 {
		ticker := time.NewTicker(s.opts.Ping)
		defer ticker.Stop()
		ping = ticker.C
	}
	for {
		var out []byte
		var dropped *Drop
		select {
		case <-sub.wake:
			s.mu.Lock()
			out, dropped, sub.pending = sub.pending, sub.dropped, nil
			s.mu.Unlock()
		case <-ping:
			out = []byte("event: ping\ndata: {\"type\":\"ping\"}\n\n")
		case <-r.Context().Done():
			return
		case <-s.lifetime.Done():
			return
		}
		if _, err := w.Write(out); err != nil || http.NewResponseController(w).Flush() != nil {
			return
		}
		if dropped != nil && *dropped == DropReset {
			panic(http.ErrAbortHandler)
		}
		if dropped != nil && *dropped != DropSilence {
			return
		}
	}
}
