package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/scan"
)

const (
	// listLag is how far the list may lag the stream with order still kept.
	listLag = 10 * time.Second

	pageLimit = 1000
	// tailLimit is the first page of a search from the newest event, which seldom goes far.
	tailLimit = 50
)

// A reply is the answer to a GET.
type reply struct {
	began    time.Time // when the request left
	events   []Event   // from a list, sorted by stamp; shared, so read only
	next     string
	unsorted bool   // the server lists in insertion order
	status   string // from GET session
}

// get makes one GET within the read limit.
func (s *Session) get(ctx context.Context, url string, parse func([]byte, *reply) error) (r reply, err error) {
	if err := s.client.pacer.read(ctx); err != nil {
		return r, err
	}
	r.began = time.Now()
	body, err := s.client.exchange(ctx, http.MethodGet, url, nil)
	if err != nil {
		s.client.pacer.observe(err)
		return r, gone(err)
	}
	return r, parse(body, &r)
}

// fetch is get with a few retries. Longer outages are for the caller to sit out.
func (s *Session) fetch(ctx context.Context, url string, parse func([]byte, *reply) error) (reply, error) {
	const attempts, malformedAttempts = 3, 6
	var retry retrier
	for {
		r, err := s.client.shared.coalesce(ctx, url, func() (reply, error) { return s.get(ctx, url, parse) })
		if err == nil {
			return r, nil
		}
		if cause := interrupted(ctx); cause != nil {
			return r, cause
		}
		if !retryable(err) {
			return r, err
		}
		delay := retry.delay(err)
		if errors.Is(err, errMalformed) {
			if retry.failures >= malformedAttempts {
				return r, final{err}
			}
		} else if retry.failures >= attempts && statusOf(err) != http.StatusTooManyRequests {
			return r, err
		}
		s.client.notify(ctx, Notice{Kind: Retrying, SessionID: s.id, Err: err, Delay: delay})
		if err := sleep(ctx, delay); err != nil {
			return r, err
		}
	}
}

// status returns "idle", "running", "rescheduling" or "terminated".
func (s *Session) status(ctx context.Context) (string, error) {
	r, err := s.fetch(ctx, s.url("", nil), func(body []byte, r *reply) error {
		r.status = scan.Value(body).Get("status").String()
		if scan.Value(body).Get("archived_at").String() != "" {
			r.status = "terminated"
		}
		if r.status == "" {
			return transient{fmt.Errorf("%w: a session with no status", errMalformed)}
		}
		return nil
	})
	return r.status, err
}

// listFrom pages forwards from a stamp. Servers may return older events too.
func (s *Session) listFrom(ctx context.Context, floor int64) iter.Seq2[reply, error] {
	query := url.Values{}
	if floor > 0 {
		query.Set("created_at[gte]", time.UnixMicro(floor).UTC().Format(time.RFC3339Nano))
	}
	return s.list(ctx, query, pageLimit)
}

// listBack pages backwards from the newest event. Each page is still oldest first.
func (s *Session) listBack(ctx context.Context) iter.Seq2[reply, error] {
	return s.list(ctx, url.Values{"order": {"desc"}}, tailLimit)
}

func (s *Session) list(ctx context.Context, query url.Values, limit int) iter.Seq2[reply, error] {
	backwards := query.Has("order")
	parse := func(body []byte, r *reply) (err error) {
		r.events, r.next, err = parseEvents(body)
		if backwards {
			slices.Reverse(r.events)
		}
		r.unsorted = sortByStamp(r.events)
		return err
	}
	return backfill.Pages(func(token string) (reply, string, error) {
		if token != "" {
			query.Set("page", token)
			limit = min(2*limit, pageLimit)
		}
		for {
			query.Set("limit", strconv.Itoa(limit))
			r, err := s.fetch(ctx, s.url("/events", query), parse)
			if !errors.Is(err, ErrTooLarge) || limit == 1 {
				return r, r.next, err
			}
			// A smaller page may fit, or at least holds the events before the one that does not.
			if limit = max(limit/8, 1); len(r.events) > 0 {
				limit = min(limit, len(r.events))
			}
		}
	})
}

// sortByStamp puts queued inputs last, and keeps the order of equal stamps.
func sortByStamp(events []Event) (changed bool) {
	rank := func(e *Event) int64 { return cmp.Or(e.stamp, math.MaxInt64) }
	for i := 1; i < len(events); i++ {
		if rank(&events[i-1]) > rank(&events[i]) {
			slices.SortStableFunc(events, func(a, b Event) int { return cmp.Compare(rank(&a), rank(&b)) })
			return true
		}
	}
	return false
}
