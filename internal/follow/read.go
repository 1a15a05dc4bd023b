package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/pace"
	"github.com/agentstream/agentstream/internal/wire"
)

const (
	// tailLimit is the first page of a search from the newest event, which seldom goes far.
	tailLimit = 50
	// maxEmptyPages is how many may come in a row before the list counts as endless.
	maxEmptyPages = 20
	// maxGarbled is how often to try for an answer that makes sense.
	maxGarbled = 6
)

// A Reader makes reads of a Source, and repeats those that fail for a while.
type Reader struct {
	Source
	// Retrying is told of each failure that may pass, with the count so far and the
	// wait that follows. If it returns false, the read fails.
	Retrying func(failure *Temporary, failures int, delay time.Duration) bool
}

func retry[T any](ctx context.Context, r Reader, read func() (T, error)) (T, error) {
	var backoff pace.Backoff
	for garbled := 0; ; {
		value, err := read()
		failure, ok := errors.AsType[*Temporary](err)
		if !ok || ctx.Err() != nil {
			return value, err
		}
		if errors.Is(err, wire.ErrMalformed) {
			garbled++
		}
		delay := backoff.Fail(failure.After)
		if garbled == maxGarbled || !r.Retrying(failure, backoff.Failures, delay) {
			if !failure.Answered && garbled == 0 {
				return value, fmt.Errorf("%w: %w", ErrUnreachable, failure.Err)
			}
			return value, failure.Err
		}
		if err := pace.Sleep(ctx, delay); err != nil {
			return value, err
		}
	}
}

// Status asks for the session's status.
func (r Reader) Status(ctx context.Context) (Status, error) {
	return retry(ctx, r, func() (Status, error) { return r.Source.Status(ctx) })
}

// Pages yields the pages from q on. q's limit, if any, is the first page's. An error is the last value.
func (r Reader) Pages(ctx context.Context, q Query) iter.Seq2[Page, error] {
	if q.Backwards {
		q.Limit = cmp.Or(q.Limit, tailLimit)
	}
	q.Limit = min(cmp.Or(q.Limit, wire.MaxPage), wire.MaxPage)
	empty := 0
	return backfill.Pages(func(token string) (Page, string, error) {
		if token != "" {
			q.Token, q.Limit = token, min(2*q.Limit, wire.MaxPage)
			if !q.Backwards { // a search wants few events, and a pass wants them all
				q.Limit = wire.MaxPage
			}
		}
		page, err := r.page(ctx, &q)
		if empty++; len(page.Events) > 0 {
			empty = 0
		}
		if err == nil && empty > maxEmptyPages && page.Next != "" {
			err = fmt.Errorf("%w: %d in a row were empty", backfill.ErrPageLoop, empty)
		}
		return page, page.Next, err
	})
}

// page reads one page, and lowers q's limit if it is too large.
func (r Reader) page(ctx context.Context, q *Query) (Page, error) {
	for {
		page, err := retry(ctx, r, func() (Page, error) { return r.List(ctx, *q) })
		if !errors.Is(err, wire.ErrTooLarge) || q.Limit == 1 {
			return page, err
		}
		// A smaller page may fit, or at least holds the events before the one that does not.
		if q.Limit = max(q.Limit/8, 1); len(page.Events) > 0 {
			q.Limit = min(q.Limit, len(page.Events))
		}
	}
}

// newest returns the newest stamp that the list shows, other than an input's, or 0.
func (r Reader) newest(ctx context.Context) (stamp int64, date time.Time, err error) {
	for page, err := range r.Pages(ctx, Query{Backwards: true}) {
		if err != nil {
			return 0, date, err
		}
		// The second newest will do, and one stamp in the future does not move it.
		var newest int64
		for _, e := range page.Events {
			if !e.Kind.Input() {
				stamp, newest = max(stamp, min(newest, e.Stamp)), max(newest, e.Stamp)
			}
		}
		if date = page.Date; stamp != 0 {
			break
		}
	}
	return stamp, date, nil
}
