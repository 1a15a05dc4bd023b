package stream

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/calls"
	"github.com/agentstream/agentstream/internal/follow"
	"github.com/agentstream/agentstream/internal/turn"
)

// This file lists what a turn that has jobs or an outcome carries from before a log.

var (
	// rareTypes are in a session only if it has had a job or an outcome.
	rareTypes = []string{"workflow_run.created", "session.thread_created", turn.VerdictType}
	// threadTypes show when each thread was at work.
	threadTypes = []string{
		"session.thread_created", "session.thread_status_running", "session.thread_status_idle",
		"session.thread_status_terminated", "session.thread_status_rescheduled",
	}
	// courseTypes show the course of jobs and outcomes through a session's turns.
	courseTypes = slices.Concat(threadTypes, calls.RunTypes, []string{turn.VerdictType, "user.interrupt", "session.status_running", "session.status_idle"})
)

// maxCourse is how many such events are read: twice what a workflow run of the largest size has.
const maxCourse = 8000

// listCourse returns the newest events of courseTypes, oldest first. A session with none of rareTypes takes one small read.
func listCourse(ctx context.Context, reads follow.Reader) ([]backfill.Event, error) {
	if rare, err := listNewest(ctx, reads, follow.Query{Types: rareTypes, Limit: 16}, 1); len(rare) == 0 {
		return nil, err
	}
	return listNewest(ctx, reads, follow.Query{Types: courseTypes, Limit: maxCourse}, maxCourse)
}

// listNewest returns at least the newest n events of a query's types, oldest first. Of a
// server that ignores the filter it reads one page, and one that does not know the types has none.
func listNewest(ctx context.Context, reads follow.Reader, query follow.Query, n int) (events []backfill.Event, _ error) {
	query.Backwards = true
	for page, err := range reads.Pages(ctx, query) {
		if statusOf(err) == http.StatusBadRequest {
			break
		} else if err != nil {
			return nil, err
		}
		wanted := slices.DeleteFunc(slices.Clone(page.Events), func(e backfill.Event) bool { return !slices.Contains(query.Types, e.Type) })
		if events = append(wanted, events...); len(events) >= n || len(wanted) < len(page.Events) {
			break
		}
	}
	return events, nil
}

// noteCourse remembers how far a loop has seen a job or an outcome go, for later loops whose list lags.
func (l *loop) noteCourse(e *Event) {
	courses, stamp := &l.session.client.sent.courses, e.ProcessedAt.UnixMicro()
	if courses.raise(l.session.logName(), stamp); e.subagent {
		courses.raise(l.session.Thread(e.ThreadID).log.logName(), stamp)
	}
}

// learnPast yields the turn's input, and then gives the reader its past. If this Client has
// seen more of that than the list shows, the list gets its usual time to catch up.
func (l *loop) learnPast() error {
	if l.reader.YieldAccepted(l.emit); l.left {
		return errLeft
	}
	began, seen := time.Now(), l.session.client.sent.courses.get(l.session.id)
	var past []backfill.Event
	err := l.session.poll(l.ctx, began, func(asked time.Time) (done bool, err error) {
		past, err = listCourse(l.ctx, l.session.reader(l.ctx, 0))
		return seen == 0 || asked.Sub(began) >= backfill.Lag || slices.ContainsFunc(past, func(e backfill.Event) bool { return e.Stamp >= seen }), err
	})
	if err == nil {
		l.reader.Past(past)
	}
	return err
}

// subagentRuns reports whether the API says that a subagent is at work.
func (l *loop) subagentRuns() bool {
	threads, _ := l.session.Threads(l.ctx) // after an error, the session's own status stands
	return slices.ContainsFunc(threads, func(t ThreadInfo) bool {
		return t.ParentID != "" && (t.Status == "running" || t.Status == "rescheduling")
	})
}
