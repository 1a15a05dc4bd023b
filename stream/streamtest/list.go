package streamtest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A row is an entry as the list shows it.
type row struct {
	rank, seq int64 // its place, and so a page token
	raw       []byte
}

type listQuery struct {
	limit      int
	descending bool
	types      []string
	filters    []func(time.Time) bool
	token      string
	after      *row
}

func parseListQuery(values url.Values) (q listQuery, err error) {
	q.limit = 1000
	for name, all := range values {
		switch value := all[0]; name {
		case "beta":
		case "limit":
			if q.limit, err = strconv.Atoi(value); q.limit < 1 || q.limit > 1000 {
				err = errors.New("it must be from 1 to 1000")
			}
		case "order":
			if q.descending = value == "desc"; !q.descending && value != "asc" {
				err = errors.New("it must be asc or desc")
			}
		case "types[]":
			q.types = all
		case "page":
			if q.token = value; value != "page_start" {
				q.after = new(row)
				_, err = fmt.Sscanf(value, "page_%x_%x", &q.after.rank, &q.after.seq)
			}
		case "created_at[gt]", "created_at[gte]", "created_at[lt]", "created_at[lte]":
			var bound time.Time
			bound, err = time.Parse(time.RFC3339Nano, value)
			q.filters = append(q.filters, func(t time.Time) bool {
				if t.Equal(bound) {
					return strings.HasSuffix(name, "e]")
				}
				return t.After(bound) == strings.Contains(name, "[g")
			})
		default:
			err = errors.New("there is no such parameter")
		}
		if err != nil {
			return q, fmt.Errorf("%s: %w", name, err)
		}
	}
	return q, nil
}

func (s *Server) serveList(w http.ResponseWriter, r *http.Request, session *Session) {
	values, ofThread := r.URL.Query(), r.PathValue("thread") != ""
	if ofThread && values.Has("page") && !s.opts.RepeatPageToken {
		token, ok := s.undated(values.Get("page"))
		if values.Set("page", token); !ok {
			refuse(w, http.StatusBadRequest, "page: the token is not valid, or has expired")
			return
		}
	}
	q, err := parseListQuery(values)
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	s.mu.Lock()
	rows, next := s.page(session.rows(q), q)
	if ofThread && !s.opts.RepeatPageToken {
		next = datedToken(next)
	}
	body := bytes.NewBufferString(`{"data":[`)
	for i, row := range rows {
		if i > 0 {
			body.WriteByte(',')
		}
		body.Write(row.raw)
	}
	fmt.Fprintf(body, `],"next_page":%s}`, mustJSON(next))
	s.stats.ListBytes += body.Len()
	s.mu.Unlock()
	answer(w, http.StatusOK, body.Bytes())
}

// page cuts one page out of rows. next is nil after the last.
func (s *Server) page(rows []row, q listQuery) (page []row, next any) {
	const pastEmpty = "_full"
	if s.opts.EmptyPages && !strings.HasSuffix(q.token, pastEmpty) {
		if q.after == nil {
			q.after = &row{rank: -1}
		}
		return nil, fmt.Sprintf("page_%x_%x%s", q.after.rank, q.after.seq, pastEmpty)
	}
	if q.descending {
		slices.Reverse(rows)
	}
	if q.after != nil && q.after.rank >= 0 {
		rows = slices.DeleteFunc(rows, func(r row) bool {
			order := cmp.Or(cmp.Compare(r.rank, q.after.rank), cmp.Compare(r.seq, q.after.seq))
			return order == 0 || (order < 0) != q.descending
		})
	}
	if limit := min(q.limit, cmp.Or(s.opts.PageLimit, q.limit)); len(rows) > limit {
		rows = rows[:limit]
		next = fmt.Sprintf("page_%x_%x", rows[limit-1].rank, rows[limit-1].seq)
	}
	if s.opts.RepeatPageToken {
		next = "page_start"
	}
	return rows, next
}

// listedAsOf returns the moment of the log that the list shows. It never goes back.
func (s *Session) listedAsOf() time.Time {
	lag := s.server.opts.ListLag
	if s.server.opts.VaryLag {
		const period = 7 // seconds
		lag = lag / 4 * time.Duration(scramble(uint64(time.Now().Unix()/period))>>32%5)
	}
	if asOf := time.Now().Add(-lag); asOf.After(s.listedTo) {
		s.listedTo = asOf
	}
	return s.listedTo
}

// rows returns the log as the list shows it now, oldest first.
func (s *Session) rows(q listQuery) (rows []row) {
	opts := &s.server.opts
	asOf := s.listedAsOf()
	happened := func(t time.Time) bool { return !t.IsZero() && !t.After(asOf) }
	wanted := func(e *entry, t time.Time) bool {
		if opts.InsertionOrder {
			t = s.serverTime(e.insertedAt).Add(time.Millisecond) // stamps can run a little ahead of the clock
		}
		for _, filter := range q.filters {
			if !opts.IgnoreTimeFilter && (t.IsZero() && opts.FilterHidesQueue || !t.IsZero() && !filter(t)) {
				return false
			}
		}
		return q.types == nil || slices.Contains(q.types, e.Type)
	}
	for _, e := range s.sorted {
		if happened(e.commitAt) && wanted(e, e.ProcessedAt) {
			seq := int64(e.seq)
			if opts.ShuffleTies && !opts.InsertionOrder {
				seq = int64(scramble(uint64(seq)) >> 1)
			}
			rows = append(rows, row{e.ProcessedAt.UnixMicro(), seq, e.Raw})
		}
	}
	for _, e := range s.inserted {
		flushed := happened(e.flushedAt) && !opts.KeepFlushed
		if e.queuedRaw != nil && happened(e.insertedAt) && !happened(e.commitAt) && !flushed && wanted(e, time.Time{}) {
			rows = append(rows, row{math.MaxInt64, int64(e.seq), e.queuedRaw})
		}
	}
	if opts.InsertionOrder {
		for i := range rows {
			rows[i].rank = 0
		}
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.seq, b.seq)) })
	return rows
}
