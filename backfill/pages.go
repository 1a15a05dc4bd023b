package backfill

import (
	"errors"
	"fmt"
	"iter"
)

// ErrPageLoop means that a server handed out a page token for the second time,
// or empty pages without end, so that paging would never finish.
var ErrPageLoop = errors.New("backfill: the server's pages never end")

// Pages yields each page of a list in turn. fetch gets the empty token first,
// and returns the next one, empty after the last page. A page is fetched only
// when the loop asks for it. An error, from fetch or [ErrPageLoop], is the last value.
func Pages[Page any](fetch func(token string) (page Page, next string, err error)) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		var none Page
		used := map[Key]bool{}
		for token := ""; ; {
			page, next, err := fetch(token)
			if err != nil {
				yield(none, err)
				return
			}
			if !yield(page, nil) || next == "" {
				return
			}
			if used[KeyOf(next)] {
				yield(none, fmt.Errorf("%w: it repeated a next_page token", ErrPageLoop))
				return
			}
			used[KeyOf(next)] = true
			token = next
		}
	}
}
