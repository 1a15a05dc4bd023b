package stream

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/calls"
	"github.com/agentstream/agentstream/internal/follow"
	"github.com/agentstream/agentstream/internal/turn"
)

// LastTurns has [Session.Events] or [Session.Ask] start n turns back, rather than at the
// session's start. A turn that is under way counts as one, and is included even if n is 0.
// A cursor in [After] comes first, so a loop that resumes can pass both.
func LastTurns(n int) Option { return func(o *options) { o.lastTurns = &n } }

// Before ends [Session.Events] at a cursor from [Session.TurnsBefore]; any other gives [ErrCursor].
// Such a loop reads only the list. The empty cursor sets no end.
func Before(cursor Cursor) Option { return func(o *options) { o.before = cursor } }

// TurnsBefore is for reading a long session in pages. It returns the place n turns before one of
// its own earlier results, or, given "", the place where [LastTurns] would start. Read from there
// with [After], and up to there with [Before]. The result is empty at the session's start.
func (s *Session) TurnsBefore(ctx context.Context, cursor Cursor, n int) (Cursor, error) {
	end, err := s.turnEnd(cursor)
	if err = cmp.Or(s.check(), err); err != nil {
		return "", err
	}
	ctx, stop := s.client.bind(ctx)
	defer stop(nil)
	start, err := s.turnsBack(ctx, s.reader(ctx, fewAttempts), end, n)
	if err != nil {
		return "", cmp.Or(interrupted(ctx), err)
	}
	if start.Idle() == 0 {
		return "", nil
	}
	return Cursor(start.Cursor()), nil
}

// turnEnd reads a cursor of TurnsBefore, or the empty one.
func (s *Session) turnEnd(cursor Cursor) (turn.Position, error) {
	end, err := turn.Open(string(cursor), s.id)
	if err == nil && cursor != "" && end.Idle() == 0 {
		err = fmt.Errorf("%w: it is not one that TurnsBefore returned", ErrCursor)
	}
	return end, err
}

// turnsBack returns the position that is n turns before end, or, if that has no stamp, before the list's end.
func (s *Session) turnsBack(ctx context.Context, reads follow.Reader, end turn.Position, n int) (turn.Position, error) {
	statuses := []string{"session.status_running", "session.status_idle"}
	// A first page that reaches the session's start has all of its jobs too, which saves a read.
	query := follow.Query{Types: slices.Concat(statuses, jobTypes), Ceiling: end.Newest(), Backwards: true, Limit: 50 + 100*min(max(n, 0), 10)}
	start, err := s.countBack(ctx, reads, query, n)
	if statusOf(err) == http.StatusBadRequest { // a server that does not know of runs
		query.Types = statuses
		return s.countBack(ctx, reads, query, n)
	}
	return start, err
}

func (s *Session) countBack(ctx context.Context, reads follow.Reader, query follow.Query, n int) (turn.Position, error) {
	var paused func(stamp int64) bool
	working := false // since the idle before
	for page, err := range reads.Pages(ctx, query) {
		if err == nil && paused == nil {
			paused, err = pauses(ctx, reads, page)
		}
		if err != nil {
			return turn.Position{}, err
		}
		for i, e := range slices.Backward(page.Events) {
			if query.Ceiling != 0 && e.Stamp > query.Ceiling {
				continue
			}
			if e.Kind == backfill.Idle && e.Stamp != 0 && !paused(e.Stamp) {
				if working {
					n, working = n-1, false
				}
				if n <= 0 {
					return turn.AfterIdle(s.id, &e, lastRunning(page.Events[:i])), nil
				}
			}
			working = working || e.Kind == backfill.Running
		}
	}
	return turn.Open("", s.id)
}

// lastRunning returns the stamp of the last session.status_running of some events, or 0.
func lastRunning(events []backfill.Event) int64 {
	for _, e := range slices.Backward(events) {
		if e.Kind == backfill.Running {
			return e.Stamp
		}
	}
	return 0
}

// A pastSource is the part of a session up to a stamp. Nothing more is committed to that, so
// its stream is silent and its status says nothing, and neither costs a read.
type pastSource struct {
	*source
	end int64
}

func (p pastSource) List(ctx context.Context, q follow.Query) (follow.Page, error) {
	q.Ceiling = p.end + backfill.Near // a turn's prompt can be stamped just after its idle
	return p.source.List(ctx, q)
}

func (pastSource) Open(ctx context.Context) (follow.Stream, error) {
	return follow.Stream{Read: func(func(follow.Chunk) error) error {
		<-ctx.Done()
		return ctx.Err()
	}}, nil
}

func (pastSource) Status(context.Context) (follow.Status, error) {
	return follow.Status{Asked: time.Now()}, nil
}

// jobTypes show a session's workflow runs, and whether it has had a subagent.
var jobTypes = append([]string{"session.thread_created"}, calls.RunTypes...)

// pauses returns a function that reports whether a job was open at a stamp, so that an idle then did not end its turn.
// No endpoint lists jobs, and an open one can be a day old. newest is the first page of a search that includes jobTypes.
func pauses(ctx context.Context, reads follow.Reader, newest follow.Page) (_ func(stamp int64) bool, err error) {
	jobs := newest.Events
	if newest.Next != "" {
		jobs, err = listNewest(ctx, reads, follow.Query{Types: jobTypes}, math.MaxInt)
	}
	var threads []backfill.Event
	if slices.ContainsFunc(jobs, func(e backfill.Event) bool { return e.Kind == backfill.ThreadCreated }) {
		threads, err = listNewest(ctx, reads, follow.Query{Types: threadTypes, Limit: maxCourse}, maxCourse)
	}
	runs, shifts := calls.RunsOf(jobs), calls.ShiftsOf(threads)
	return func(stamp int64) bool { return runs.OpenAt(stamp) || shifts.OpenAt(stamp) }, err
}
