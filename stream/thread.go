package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/follow"
	"github.com/agentstream/agentstream/internal/scan"
)

// A Thread is a handle on one of a session's threads, where a subagent's work is. It holds no
// state of its own, and is safe for concurrent use. Inputs and answers go to its [Session].
type Thread struct{ log Session }

// Thread returns a handle on a thread of s. It does no I/O. An id that could not be a
// thread's makes every call fail, and none can name anything outside s.
func (s *Session) Thread(id string) *Thread {
	return &Thread{Session{client: s.client, id: s.id, thread: new(strings.TrimSpace(id))}}
}

// ID returns the thread's id.
func (t *Thread) ID() string { return *t.log.thread }

// Events is [Session.Events] for the thread's own log, with the same promises. It ends when the
// thread rests or terminates. A thread that rests can be woken, which [Follow] sees. A thread
// that does not exist gives [ErrDeleted].
//
// It takes [After], Follow, [FromNow], [Previews], [TimeLimit], [OnHealth] and [OnCaughtUp]. A cursor is bound to its thread.
// A thread's list has no filter, so a resume that no shared stream can serve pages through it from the top.
//
// A call that waits for you also comes on the session's log, which is the place to answer it.
// So here a [ToolCall] has none of its flags, and a loop over both runs nothing twice.
func (t *Thread) Events(ctx context.Context, opts ...Option) iter.Seq2[Event, error] {
	return t.log.Events(ctx, opts...)
}

var errNotForThreads = errors.New("stream: Tools, UntilAction, OnAction, LastTurns and Before are for a session's loop, not a thread's")

// A ThreadInfo describes a thread.
type ThreadInfo struct {
	ID        string
	ParentID  string // empty for the session's own thread, whose log is the session's
	RunID     string // of the workflow run that made it, if any
	AgentName string // empty for an advisor
	// Status is "running", "idle", "rescheduling" or "terminated". It can lag the events.
	Status     string
	CreatedAt  time.Time
	ArchivedAt time.Time // zero unless it is archived
	Usage      Usage     // zero until it has first been idle
}

// Threads lists the session's threads: its own first, and then the others by age, archived ones too.
func (s *Session) Threads(ctx context.Context) (threads []ThreadInfo, _ error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	ctx, stop := s.client.bind(ctx)
	defer stop(nil)
	reads := s.reader(ctx, fewAttempts)
	reads.Source = threadList{&source{session: s, turn: true}}
	for page, err := range reads.Pages(ctx, follow.Query{}) {
		if err != nil {
			return nil, cmp.Or(interrupted(ctx), err)
		}
		for i := range page.Events {
			threads = append(threads, threadInfoOf(page.Events[i].Raw))
		}
	}
	return threads, nil
}

// A threadList is a source whose list is a session's threads, which come in pages just as events do.
type threadList struct{ *source }

func (l threadList) List(ctx context.Context, q follow.Query) (follow.Page, error) {
	return l.list(ctx, "/threads", q)
}

func threadInfoOf(raw scan.Value) (info ThreadInfo) {
	for name, value := range raw.Members() {
		switch string(name) {
		case "id":
			info.ID = value.String()
		case "parent_thread_id":
			info.ParentID = value.String()
		case "workflow_run_id":
			info.RunID = value.String()
		case "agent":
			info.AgentName = value.Get("name").String()
		case "status":
			info.Status = value.String()
		case "created_at":
			info.CreatedAt, _ = time.Parse(time.RFC3339, value.String())
		case "archived_at":
			info.ArchivedAt, _ = time.Parse(time.RFC3339, value.String())
		case "usage":
			info.Usage = usageOf(value, string(value) != "null")
		}
	}
	return info
}

// place fills in which thread an event is from.
func (s *Session) place(out *Event, e *backfill.Event) {
	if e.NamesThread {
		out.ThreadID = out.field("session_thread_id")
	}
	if s.thread == nil || e.NamesThread && out.ThreadID != *s.thread {
		out.crossPosted = e.NamesThread
		return
	}
	out.ThreadID = *s.thread
	if e.Kind == backfill.Terminated && e.ID == "" && e.Stamp == 0 { // it stands for an archive
		out.Type = "session.thread_status_terminated"
		out.Raw = fmt.Appendf(nil, `{"type":%q,"session_thread_id":%s}`, out.Type, encodeRecord(out.ThreadID))
	}
}
