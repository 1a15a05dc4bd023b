package stream

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/agentstream/agentstream/internal/turn"
)

// A Session is a handle on one Managed Agents session. It holds no state of its
// own, and is safe for concurrent use.
type Session struct {
	client *Client
	id     string
	thread *string // set only within a Thread, whose log is then the one that is read
}

// Session returns a handle on an existing session. It does no I/O. An id that
// could not be a session's makes every call fail.
func (c *Client) Session(id string) *Session { return &Session{client: c, id: strings.TrimSpace(id)} }

// ID returns the session's id.
func (s *Session) ID() string { return s.id }

// Store returns the [Config.Store] of the session's Client, which is nil if that was not set.
func (s *Session) Store() Store { return s.client.givenStore }

// Events yields the session's history and then its live events, until the
// session terminates or rests: its newest status is an idle that closes a turn,
// and no input is known to wait. An idle with requires_action does not close a
// turn, nor does end_turn while a workflow run is open or a subagent is running. A
// subagent is given up once the session has been idle and silent for 4 minutes.
//
// What this Client has sent is known at once. What another process sent in the
// last 10 seconds may not be: use its cursor, or [Follow].
//
// Each range over the result starts afresh.
func (s *Session) Events(ctx context.Context, opts ...Option) iter.Seq2[Event, error] {
	o := applyOptions(opts)
	return func(yield func(Event, error) bool) {
		l := &loop{session: s, opts: o, yield: yield}
		report(yield, l.events(ctx))
	}
}

// events reads from the cursor in the loop's options.
func (l *loop) events(ctx context.Context) error {
	return l.run(ctx, func() error {
		if err := l.findStart(); err != nil {
			return err
		}
		if l.opts.fromNow && l.opts.after == "" {
			return l.readFromNow()
		}
		return l.resume()
	})
}

// findStart gives the loop a reader, at the place that its options name.
func (l *loop) findStart() error {
	if l.opts.once != nil {
		return errors.New("stream: Once needs an input to send")
	}
	if l.opts.fromNow && (l.opts.lastTurns != nil || l.opts.before != "" || l.opts.unread) {
		return errors.New("stream: FromNow is for Events, and cannot go with LastTurns or Before")
	}
	from, err := turn.Open(string(l.opts.after), l.session.logName())
	if o := &l.opts; l.session.thread != nil && (o.attends() || o.lastTurns != nil || o.before != "") {
		return errNotForThreads
	} else if l.session.thread != nil && o.after == "" {
		from = turn.ThreadStart(l.session.logName())
	}
	if err == nil {
		l.opts.end, err = l.session.turnEnd(l.opts.before)
	}
	if err == nil && l.opts.after == "" && l.opts.lastTurns != nil {
		from, err = l.session.turnsBack(l.ctx, l.session.reader(l.ctx, 0), l.opts.end, *l.opts.lastTurns)
	} else if l.opts.unread {
		from.Rewind() // the turn's answer may be just before the cursor
	}
	if err == nil {
		l.reader = l.session.newReader(from, l.opts)
	}
	return err
}

// FirstTurn returns a cursor that follows the session's first turn, such as the one that
// [SessionParams.Input] starts. Any process can use it at once: a loop waits for that
// turn to begin, and ends where it does. It does no I/O.
func (s *Session) FirstTurn() Cursor {
	start := turn.FirstTurn(s.id)
	return Cursor(start.Cursor())
}

// check refuses an id that a server or a proxy could take for part of the path.
func (s *Session) check() error {
	bad := func(id string) bool { return strings.Trim(id, ".") == "" || strings.ContainsAny(id, `/\`) }
	switch {
	case bad(s.id):
		return fmt.Errorf("stream: %q is not a session id", s.id)
	case s.thread != nil && bad(*s.thread):
		return fmt.Errorf("%w: %.100q is not a thread's id", ErrDeleted, *s.thread)
	}
	return nil
}

// logName is what cursors and shared streams are bound to.
func (s *Session) logName() string {
	if s.thread != nil {
		return s.id + "/" + *s.thread
	}
	return s.id
}

func (s *Session) url(path string, query url.Values) string {
	q := url.Values{"beta": {"true"}}
	maps.Copy(q, query)
	if s.thread != nil {
		path = "/threads/" + url.PathEscape(*s.thread) + path
	}
	return s.client.base + "/v1/sessions/" + url.PathEscape(s.id) + path + "?" + q.Encode()
}

// gone adds ErrDeleted to the API's 404.
func gone(err error) error {
	if api, ok := errors.AsType[*APIError](err); ok && api.Status == http.StatusNotFound && api.Type != "" {
		return fmt.Errorf("%w: %w", ErrDeleted, err)
	}
	return err
}
