package streamtest

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/agentstream/agentstream/internal/scan"
)

// A Session is one session of a [Server], or one of a session's [Session.Threads]. A test can
// let the agent write its log, or write it with [Session.Emit] or [Session.Replay].
type Session struct {
	// ID is the session's id, or the thread's.
	ID string

	parent    *Session // nil unless it is a subagent's thread
	threads   []*Session
	name, run string // of its agent, and of the workflow run that made it
	outcome   string // the last that was defined
	iteration int    // of its next evaluation

	server    *Server
	created   time.Time
	committed []*entry // in the order of the stream
	sorted    []*entry // by stamp
	inserted  []*entry // with queued inputs
	queue     []*entry
	newest    time.Time
	listedTo  time.Time // the list has shown the log as it was then
	statuses  []statusChange
	streams   []*subscriber
	turn      *Turn
	paused    bool // at its budget
	halted    bool // out of retries, and sent no message since
	async     bool // it has async tools
	calls     map[string]*call
	open      []*call // the turn's calls that may still wait
	blockers  []*call // those that the session is idle for
	used      usage
	active    time.Duration // until the last change of status
	archived  time.Time
	deleted   bool
}

// An Event is an entry of a session's log.
type Event struct {
	ID, Type    string
	ProcessedAt time.Time
	Raw         json.RawMessage
	// Late is true if an event before it in the log has a later stamp.
	Late bool
}

type entry struct {
	Event
	fields     object // until it is committed
	queuedRaw  []byte
	seq        int       // of insertion
	insertedAt time.Time // these three are on the local clock
	commitAt   time.Time
	flushedAt  time.Time
}

type statusChange struct {
	at     time.Time
	status string
}

func (s *Server) newLog(id string) *Session {
	return &Session{ID: id, server: s, name: "streamtest", created: time.Now(), statuses: []statusChange{{status: "idle"}}, calls: map[string]*call{}}
}

func (s *Server) addSession() *Session {
	session := s.newLog(s.newID("sesn"))
	session.async, s.sessions[session.ID] = s.opts.AsyncTools, session
	return session
}

func (s *Session) lock() func() {
	s.server.mu.Lock()
	return s.server.mu.Unlock
}

// Emit commits an event, given as a JSON object, and returns it. It gets a stamp,
// and an id unless it has an "id" field. Status events move the session's status.
// Emit panics on anything but an object, and does nothing once the session has terminated.
func (s *Session) Emit(event string) Event { return s.EmitLate(0, event) }

// EmitLate is like [Session.Emit], but stamps the event that much earlier than the present.
func (s *Session) EmitLate(by time.Duration, event string) Event {
	var members map[string]json.RawMessage
	if err := json.Unmarshal([]byte(event), &members); err != nil || members == nil {
		panic("streamtest: an event must be a JSON object")
	}
	defer s.lock()()
	return s.emit(by, fieldsOf(members))
}

func fieldsOf(members map[string]json.RawMessage) object {
	fields := object{}
	for name, value := range members {
		fields[name] = value
	}
	return fields
}

// Log returns the committed events, in the order of an unbroken stream.
func (s *Session) Log() []Event {
	defer s.lock()()
	log := make([]Event, len(s.committed))
	for i, e := range s.committed {
		log[i] = e.Event
	}
	return log
}

// Drop makes every open stream of the session fail, after the events so far.
func (s *Session) Drop(how Drop) {
	defer s.lock()()
	s.drop(how)
}

// Frame writes text to every open stream as it is: a malformed frame, for example.
func (s *Session) Frame(text string) {
	defer s.lock()()
	for _, sub := range s.streams {
		sub.write([]byte(text))
	}
}

// Archive terminates the session. Open streams are told, and the list is not. A thread's archive is listed.
func (s *Session) Archive() {
	defer s.lock()()
	if s.parent != nil {
		s.archiveThread()
		return
	}
	s.archived = time.Now()
	s.broadcast(s.announcement("session.status_terminated"))
	s.setStatus("terminated")
}

// Delete ends the session's streams. Afterwards every call is a 404.
func (s *Session) Delete() {
	defer s.lock()()
	if !s.server.opts.QuietDelete {
		s.broadcast(s.announcement("session.deleted"))
	}
	s.deleted = true
	s.setStatus("terminated")
	s.drop(DropEOF)
	for _, thread := range s.threads {
		thread.drop(DropEOF)
	}
}

// announcement makes an event that is streamed and never listed.
func (s *Session) announcement(typ string) (string, []byte) {
	return typ, mustJSON(object{"type": typ, "id": s.server.newID("sevt"), "processed_at": s.stamp(0)})
}

func (s *Session) status() string { return s.statuses[len(s.statuses)-1].status }

func (s *Session) setStatus(status string) {
	s.active = s.activeTime()
	s.statuses = append(s.statuses, statusChange{time.Now(), status})
	if status == "terminated" && s.turn != nil {
		s.turn.stop()
	}
}

func (s *Session) serverTime(local time.Time) time.Time {
	return local.Add(s.server.opts.ClockSkew).UTC().Truncate(time.Microsecond)
}

// stamp returns a time later than any before it, less late.
func (s *Session) stamp(late time.Duration) time.Time {
	now := s.serverTime(time.Now())
	if !now.After(s.newest) {
		now = s.newest.Add(time.Microsecond)
	}
	s.newest = now
	return now.Add(-late).Truncate(time.Microsecond)
}

func (s *Session) emit(late time.Duration, fields object) Event {
	if s.status() == "terminated" {
		return Event{}
	}
	e := s.insert(fields)
	s.commit(e, late)
	return e.Event
}

func (s *Session) insert(fields object) *entry {
	if _, ok := fields["id"]; !ok {
		fields["id"] = s.server.newID("sevt")
	}
	e := &entry{fields: fields, seq: len(s.inserted), insertedAt: time.Now()}
	e.ID, e.Type = text(fields["id"]), text(fields["type"])
	s.inserted = append(s.inserted, e)
	return e
}

func (s *Session) commit(e *entry, late time.Duration) {
	e.ProcessedAt, e.commitAt = s.stamp(late), time.Now()
	if misstamp := s.server.opts.Misstamp; misstamp != nil {
		e.fields["processed_at"] = e.ProcessedAt
		e.Raw = mustJSON(e.fields)
		e.ProcessedAt = e.ProcessedAt.Add(misstamp(e.Event)).Truncate(time.Microsecond)
	}
	e.fields["processed_at"] = e.ProcessedAt
	e.Raw, e.fields = mustJSON(e.fields), nil
	at := len(s.sorted)
	for at > 0 && s.sorted[at-1].ProcessedAt.After(e.ProcessedAt) {
		at--
	}
	e.Late = at < len(s.sorted)
	s.sorted = slices.Insert(s.sorted, at, e)
	s.committed = append(s.committed, e)
	if echo := s.server.opts.Echo; e.queuedRaw == nil || echo == EchoStamped || echo == EchoTwice {
		s.broadcast(e.Type, e.Raw)
	}

	s.noteCalls(e)
	if s.used.add(e); s.parent != nil {
		s.parent.used.add(e)
	}
	if e.Type == "user.define_outcome" {
		s.outcome, s.iteration = scan.Value(e.Raw).Get("outcome_id").String(), 0
	}
	switch s.noteThreads(e) {
	case "running":
		s.setStatus("running")
		s.paused = false // as when the budget is raised
	case "rescheduled":
		s.setStatus("rescheduling")
	case "terminated":
		s.setStatus("terminated")
	case "idle":
		s.setStatus("idle")
		s.paused = bytes.Contains(e.Raw, []byte(`"budget_reached"`))
		if s.halted = bytes.Contains(e.Raw, []byte(`"retries_exhausted"`)); s.halted && s.server.opts.FlushQueue {
			s.flush()
		}
		s.startTurn()
	}
}

func (s *Session) flush() {
	for _, e := range s.queue {
		e.flushedAt = time.Now()
	}
	s.queue = nil
}

// text returns a field as a string, whether or not it has been decoded.
func text(field any) (s string) {
	if raw, ok := field.(json.RawMessage); ok {
		_ = json.Unmarshal(raw, &s)
		return s
	}
	s, _ = field.(string)
	return s
}

func (s *Server) serveGet(w http.ResponseWriter, _ *http.Request, session *Session) {
	s.mu.Lock()
	body := session.describe(time.Now().Add(-s.opts.StatusLag))
	s.mu.Unlock()
	answer(w, http.StatusOK, body)
}

func (s *Session) describe(asOf time.Time) []byte {
	fields := s.state(asOf)
	fields["type"], fields["id"], fields["title"], fields["metadata"] = "session", s.ID, nil, object{}
	if s.async {
		fields["async_tools"] = object{"type": "enabled"}
	}
	return mustJSON(fields)
}

// state returns the fields that describe both a session and a thread.
func (s *Session) state(asOf time.Time) object {
	fields := object{"archived_at": nil, "usage": s.total(), "created_at": s.serverTime(s.created), "updated_at": s.serverTime(s.created)}
	for _, change := range s.statuses {
		if !change.at.After(asOf) {
			if fields["status"] = change.status; !change.at.IsZero() {
				fields["updated_at"] = s.serverTime(change.at).Add(time.Microsecond)
			}
		}
	}
	if !s.archived.IsZero() && !s.archived.After(asOf) {
		fields["archived_at"] = s.serverTime(s.archived)
	}
	return fields
}
