package stream

import (
	"context"

	"github.com/agentstream/agentstream/internal/calls"
	"github.com/agentstream/agentstream/internal/follow"
)

// lookBack reads the list from its newest event back, until it has every call that waits.
func lookBack(ctx context.Context, reads follow.Reader) (*calls.Search, error) {
	search, hasJobs := new(calls.Search), false
	for page, err := range reads.Pages(ctx, follow.Query{Backwards: true}) {
		if err != nil {
			return nil, err
		}
		if search.Add(page.Events); page.Next != "" && search.Done() && !hasJobs {
			course, err := listCourse(ctx, reads)
			if err != nil {
				return nil, err
			}
			search.AddJobs(course)
			hasJobs = true
		}
		if search.Done() {
			break
		}
	}
	return search, nil
}
