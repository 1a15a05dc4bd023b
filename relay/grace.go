package relay

import (
	"context"
	"errors"
	"iter"

	"github.com/agentstream/agentstream/internal/serving"
	"github.com/agentstream/agentstream/stream"
)

// Sending marks a source that begins by sending, as [stream.Session.Turn] does. The end of its
// context is kept from it until its first event, for up to 30 seconds, so that the send is never
// half done and there is a cursor to resume from.
func Sending(events Source) Source {
	return func(ctx context.Context) iter.Seq2[stream.Event, error] {
		return func(yield func(stream.Event, error) bool) {
			sending, sent := serving.Outlast(ctx)
			defer sent(true)
			first := true
			for event, err := range events(sending) {
				if first && errors.Is(err, context.Canceled) && !errors.Is(err, stream.ErrUnknownOutcome) {
					err = upstreamDown // with no cursor, the end of a segment would lose the input
				}
				if first {
					first = false
					sent(false)
				}
				if !yield(event, err) {
					return
				}
			}
		}
	}
}
