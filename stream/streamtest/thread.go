package streamtest

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agentstream/agentstream/internal/scan"
)

// This file has a session's threads, each of which is a Session with a parent, and their endpoints.

const primaryThread = "sthr_primary"

// Threads returns the logs of the session's subagents, oldest first. Each session.thread_created makes one.
func (s *Session) Threads() []*Session {
	defer s.lock()()
	return slices.Clone(s.threads)
}

// thread returns the log of a thread, or nil.
func (s *Session) thread(id string) *Session {
	if id == primaryThread {
		return s
	}
	if i := slices.IndexFunc(s.threads, func(t *Session) bool { return t.ID == id }); i >= 0 {
		return s.threads[i]
	}
	return nil
}

// addThread makes the log of a thread, unless there is one.
func (s *Session) addThread(id string) *Session {
	if s.thread(id) == nil {
		thread := s.server.newLog(id)
		thread.parent, thread.calls = s, s.calls // answers name only the call
		s.threads = append(s.threads, thread)
	}
	return s.thread(id)
}

// noteThreads keeps track of threads as an event is committed. It returns the status that the event gives s, if any.
func (s *Session) noteThreads(e *entry) (status string) {
	if status, ok := strings.CutPrefix(e.Type, "session.status_"); ok && s.parent == nil {
		return status
	}
	if !strings.HasPrefix(e.Type, "session.thread_") {
		return ""
	}
	raw := scan.Value(e.Raw)
	id := raw.Get("session_thread_id").String()
	switch {
	case s.parent != nil && id == s.ID:
		return strings.TrimPrefix(e.Type, "session.thread_status_")
	case s.parent == nil && e.Type == "session.thread_created" && id != "" && id != primaryThread:
		thread := s.addThread(id)
		thread.name, thread.run = raw.Get("agent_name").String(), raw.Get("workflow_run_id").String()
	}
	return ""
}

func (s *Session) threadID() string {
	if s.parent == nil {
		return primaryThread
	}
	return s.ID
}

func (s *Session) threadStatus(status string) object {
	return object{"type": "session.thread_status_" + status, "session_thread_id": s.threadID(), "agent_name": s.name}
}

// announce emits a session's status, or a thread's on both its own log and the session's. reason is an idle's.
func (s *Session) announce(status string, reason object) {
	event := object{"type": "session.status_" + status}
	if s.parent != nil {
		event = s.threadStatus(status)
	}
	if reason != nil {
		event = idle(event, reason)
	}
	if s.emit(0, maps.Clone(event)).Type != "" && s.parent != nil {
		s.parent.emit(0, event)
	}
}

func (s *Session) archiveThread() {
	s.archived = time.Now()
	s.announce("terminated", nil)
}

// ofThread serves a request from the log of the thread that it names. A thread's list takes no filter.
func (s *Server) ofThread(serve func(http.ResponseWriter, *http.Request, *Session), params ...string) func(http.ResponseWriter, *http.Request, *Session) {
	return func(w http.ResponseWriter, r *http.Request, session *Session) {
		s.mu.Lock()
		thread := session.thread(r.PathValue("thread"))
		s.mu.Unlock()
		for name := range r.URL.Query() {
			if name != "beta" && !slices.Contains(params, name) {
				refuse(w, http.StatusBadRequest, name+": there is no such parameter")
				return
			}
		}
		if thread == nil {
			refuse(w, http.StatusNotFound, "no such thread")
			return
		}
		serve(w, r, thread)
	}
}

func (s *Server) serveThread(w http.ResponseWriter, _ *http.Request, thread *Session) {
	s.mu.Lock()
	body := mustJSON(thread.describeThread(time.Now().Add(-s.opts.StatusLag)))
	s.mu.Unlock()
	answer(w, http.StatusOK, body)
}

func (s *Server) serveArchiveThread(w http.ResponseWriter, _ *http.Request, thread *Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if thread.parent == nil || thread.run != "" || thread.status() != "idle" {
		refuse(w, http.StatusBadRequest, "only an idle subagent's thread can be archived, and not a workflow run's")
		return
	}
	thread.archiveThread()
	answer(w, http.StatusOK, mustJSON(thread.describeThread(time.Now())))
}

func (s *Server) serveThreads(w http.ResponseWriter, r *http.Request, session *Session) {
	query := r.URL.Query()
	limit, badLimit := strconv.Atoi(cmp.Or(query.Get("limit"), "1000"))
	from, badPage := strconv.Atoi(strings.TrimPrefix(cmp.Or(query.Get("page"), "0"), "page_"))
	if badLimit != nil || badPage != nil || limit < 1 || from < 0 {
		refuse(w, http.StatusBadRequest, "limit or page is not valid")
		return
	}
	s.mu.Lock()
	page := object{"next_page": nil}
	data := []object{}
	for i, thread := range append([]*Session{session}, session.threads...) {
		described := thread.describeThread(time.Now().Add(-s.opts.StatusLag))
		if wanted := query["statuses[]"]; i < from || wanted != nil && !slices.Contains(wanted, text(described["status"])) {
			continue
		}
		if len(data) == min(limit, cmp.Or(s.opts.PageLimit, limit)) {
			page["next_page"] = fmt.Sprint("page_", i)
			break
		}
		data = append(data, described)
	}
	s.mu.Unlock()
	page["data"] = data
	answer(w, http.StatusOK, mustJSON(page))
}

func (s *Session) describeThread(asOf time.Time) object {
	fields := s.state(asOf)
	fields["type"], fields["id"], fields["workflow_run_id"], fields["stats"] = "session_thread", s.threadID(), orNull(s.run), nil
	fields["session_id"], fields["parent_thread_id"] = s.ID, nil
	if s.parent != nil {
		fields["session_id"], fields["parent_thread_id"] = s.parent.ID, primaryThread
	}
	if !slices.ContainsFunc(s.statuses[1:], func(c statusChange) bool { return c.status == "idle" }) {
		fields["usage"] = nil
	}
	fields["agent"] = object{
		"type": "inline", "name": s.name, "description": nil, "system": nil, "model": object{"id": "streamtest"},
		"tools": []object{}, "mcp_servers": []object{}, "skills": []object{}, "execution_identity": object{"type": "service_account"},
	}
	return fields
}

// A thread's page token has the time at which it was given out, for Options.TokenLife.

func datedToken(token any) any {
	if token == nil {
		return nil
	}
	return fmt.Sprint(time.Now().UnixMilli(), ".", token)
}

// undated returns a thread's token as a session's list would have it, unless it is too old.
func (s *Server) undated(token string) (_ string, ok bool) {
	date, token, _ := strings.Cut(token, ".")
	given, err := strconv.ParseInt(date, 10, 64)
	return token, err == nil && (s.opts.TokenLife == 0 || time.Since(time.UnixMilli(given)) <= s.opts.TokenLife)
}
