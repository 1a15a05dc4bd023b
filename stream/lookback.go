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
			runs, err := listRuns(ctx, reads)
			if err != nil {
				return nil, err
			}
			search.AddRuns(runs)
			hasRuns = true
		}
		if search.Done() {
			break
		}
	}
	return search, nil
}

// listRuns returns the session's workflow runs. No endpoint lists them, and an open one can be a day old.
func listRuns(ctx context.Context, reads follow.Reader) (calls.Runs, error) {
	runs := calls.Runs{}
	for page, err := range reads.Pages(ctx, follow.Query{Types: calls.RunTypes, Backwards: true}) {
		if statusOf(err) == http.StatusBadRequest { // a server that does not know these types has no runs
			break
		}
		if err != nil || !runs.Add(page.Events) {
			return runs, err
		}
	}
	return runs, nil
}
