package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/follow"
	"github.com/agentstream/agentstream/internal/pace"
	"github.com/agentstream/agentstream/internal/scan"
	"github.com/agentstream/agentstream/internal/wire"
)

// A source is a session's three reads, or a thread's, as a [follow.Source]. Its stream is in sse.go.
type source struct {
	session  *Session
	previews bool
	turn     bool // see pace.Read

	asked atomic.Bool // for a thread's status
}

// List implements [follow.Source].
func (s *source) List(ctx context.Context, q follow.Query) (follow.Page, error) {
	if s.session.thread == nil {
		return s.list(ctx, "/events", q)
	}
	page, err := s.list(ctx, "/events", follow.Query{Limit: q.Limit, Token: q.Token})
	if status := statusOf(err); q.Token != "" && status/100 == 4 && !isA[*follow.Temporary](err) {
		err = fmt.Errorf("%w: %w", follow.ErrBadToken, err)
	}
	return page, err
}

func (s *source) list(ctx context.Context, path string, q follow.Query) (follow.Page, error) {
	query := url.Values{"limit": {strconv.Itoa(q.Limit)}}
	if q.Floor > 0 {
		query.Set("created_at[gte]", time.UnixMicro(q.Floor).UTC().Format(time.RFC3339Nano))
	}
	if q.Ceiling > 0 {
		query.Set("created_at[lte]", time.UnixMicro(q.Ceiling).UTC().Format(time.RFC3339Nano))
	}
	if q.Types != nil {
		query["types[]"] = q.Types
	}
	if q.Backwards {
		query.Set("order", "desc")
	}
	if q.Token != "" {
		query.Set("page", q.Token)
	}
	return get(ctx, s, s.session.url(path, query), func(r reply, asked time.Time) (page follow.Page, err error) {
		page.Asked, page.Date = asked, r.date
		if page.Events, page.Next, err = wire.Page(r.body); q.Backwards {
			slices.Reverse(page.Events)
		}
		for i := 0; s.session.thread != nil && i < len(page.Events); i++ {
			wire.InThread(&page.Events[i], *s.session.thread)
		}
		return page, err
	})
}

// Status implements [follow.Source]. A thread that is asked about again is silent, perhaps because its session is over.
func (s *source) Status(ctx context.Context) (follow.Status, error) {
	status, err := s.statusOf(ctx, s.session)
	if err != nil || s.session.thread == nil {
		return status, err
	}
	status.UpdatedAt = backfill.Later(status.UpdatedAt, time.UnixMicro(s.session.client.sent.courses.get(s.session.logName())))
	if status.Terminated || !s.asked.Swap(true) {
		return status, err
	}
	if whole, err := s.statusOf(ctx, s.session.client.Session(s.session.id)); err != nil || whole.Terminated {
		return whole, err
	}
	return status, nil
}

func (s *source) statusOf(ctx context.Context, of *Session) (follow.Status, error) {
	return get(ctx, s, of.url("", nil), func(r reply, asked time.Time) (follow.Status, error) {
		name, archived := scan.Value(r.body).Get("status").String(), scan.Value(r.body).Get("archived_at").Bytes()
		status := follow.Status{Asked: asked, Terminated: name == "terminated" || len(archived) > 0}
		if updated := scan.Value(r.body).Get("updated_at").String(); updated != scan.Value(r.body).Get("created_at").String() {
			status.UpdatedAt, _ = time.Parse(time.RFC3339, updated)
		}
		if len(archived) > 0 && status.ArchivedAt.UnmarshalText(archived) != nil {
			return status, fmt.Errorf("%w: archived_at is not an RFC 3339 time", wire.ErrMalformed)
		}
		if status.Idle = name == "idle" && !status.Terminated; name == "" && !status.Terminated {
			return status, fmt.Errorf("%w: a session with no status", wire.ErrMalformed)
		}
		return status, nil
	})
}

// get makes one GET within the read limit. With Config.Share, loops that want the
// same one at the same time share it.
func get[T any](ctx context.Context, s *source, url string, parse func(reply, time.Time) (T, error)) (T, error) {
	c := s.session.client
	read := func() (value T, err error) {
		if err := s.wait(ctx); err != nil {
			return value, err
		}
		asked := time.Now()
		r, err := c.exchange(ctx, http.MethodGet, url, nil)
		if err == nil {
			value, err = parse(r, asked)
		}
		return value, c.readFailure(err)
	}
	if c.hubs == nil {
		return read()
	}
	type outcome struct {
		value     T
		abandoned bool // the loop that made the request left
	}
	for {
		select {
		case result := <-c.flights.DoChan(url, func() (any, error) {
			value, err := read()
			return outcome{value, err != nil && ctx.Err() != nil}, err
		}):
			if o, _ := result.Val.(outcome); !o.abandoned || ctx.Err() != nil {
				return o.value, result.Err
			}
		case <-ctx.Done():
			return *new(T), ctx.Err()
		}
	}
}

func (s *source) wait(ctx context.Context) error {
	s.session.client.fleet.Join(ctx)
	return s.session.client.pacer.Wait(ctx, pace.Read{Session: s.session.id, Turn: s.turn})
}

// readFailure says what the failure of a read means for the next attempt.
func (c *Client) readFailure(err error) error {
	api, answered := errors.AsType[*APIError](err)
	switch {
	case err == nil, errors.Is(err, ErrTooLarge):
		return err
	case !answered:
		return &follow.Temporary{Err: err, Misdirected: misdirected(err)}
	case api.retry, api.Type == "" && c.answered.Load():
		// Once the API has answered, a refusal that is not in its words is a gateway's.
		limited := api.Status == http.StatusTooManyRequests
		if limited {
			resume := time.Now().Add(cmp.Or(api.retryAfter, time.Second))
			c.pacer.Pause(resume)
			c.fleet.Refused(resume)
		}
		return &follow.Temporary{Err: err, After: api.retryAfter, Answered: true, Limited: limited}
	}
	return gone(err)
}

// fewAttempts is for reads whose caller should hear of an outage rather than wait it out.
const fewAttempts = 3

// reader returns the session's reads, for use outside a log. Each is made up to a number of
// times, not counting 429s, or if that is 0, until it succeeds.
func (s *Session) reader(ctx context.Context, attempts int) follow.Reader {
	notify := s.notifier(ctx)
	return follow.Reader{Source: &source{session: s, turn: true}, Retrying: func(failure *follow.Temporary, failures int, delay time.Duration) bool {
		again := attempts == 0 || failures < attempts || failure.Limited
		if again {
			notify(follow.Notice{Err: failure.Err, Delay: delay})
		}
		return again
	}}
}

// poll calls look, with the time of each call, until it is done or fails, or ctx ends. It keeps to
// a schedule that includes the first call whose list covers an instant.
func (s *Session) poll(ctx context.Context, cover time.Time, look func(asked time.Time) (done bool, err error)) error {
	for schedule := (backfill.Schedule{Since: time.Now(), Cover: cover}); ; {
		asked := time.Now()
		if done, err := look(asked); done || err != nil {
			return err
		}
		if err := pace.Sleep(ctx, time.Until(schedule.Next(asked, s.client.pacer.Scarce()))); err != nil {
			return err
		}
	}
}

// notifier returns a function that passes on what a follower reports.
func (s *Session) notifier(ctx context.Context) func(follow.Notice) {
	return func(n follow.Notice) {
		var kind NoticeKind
		if n.Dropped {
			kind = Dropped
		} else if n.Err == nil {
			kind = Recovered
		}
		s.client.notify(ctx, Notice{Kind: cmp.Or(kind, Retrying), SessionID: s.id, ThreadID: *cmp.Or(s.thread, new("")), Err: n.Err, Delay: n.Delay, Events: n.Recovered})
	}
}
