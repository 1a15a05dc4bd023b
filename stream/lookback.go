package stream

import (
	"context"
	"net/http"

	"github.com/agentstream/agentstream/internal/calls"
	"github.com/agentstream/agentstream/internal/follow"
)

// lookBack reads the list from its newest event back, until it has every call that waits.
func lookBack(ctx context.Context, reads follow.Reader) (*calls.Search, error) {
	search, hasRuns := new(calls.Search), false
	for page, err := range reads.Pages(ctx, follow.Query{Backwards: true}) {
		if err != nil {
			return nil, err
		}
		if search.Add(page.Events); page.Next != "" && search.Done() && !hasRuns {
			if hasRuns, err = true, listRuns(ctx, reads, search); err != nil {
				return nil, err
			}
		}
		if search.Done() {
			break
		}
	}
	return search, nil
}

// listRuns tells a search which workflow runs are open. No endpoint lists them, and one can be a day old.
func listRuns(ctx context.Context, reads follow.Reader, search *calls.Search) error {
	for page, err := range reads.Pages(ctx, follow.Query{Types: calls.RunTypes, Backwards: true}) {
		if statusOf(err) == http.StatusBadRequest { // a server that does not know these types has no runs
			return nil
		}
		if err != nil || !search.AddRuns(page.Events) {
			return err
		}
	}
	return nil
}
