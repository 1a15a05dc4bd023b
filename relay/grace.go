package relay

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/agentstream/agentstream/stream"
)

// sendGrace is how long a send may outlast its request.
const sendGrace = 30 * time.Second

// Sending marks a source that begins by sending, as [stream.Session.Turn] does. The end of its
// context is kept from it until its first event, for up to 30 seconds, so that the send is never
// half done and there is a cursor to resume from.
func Sending(events Source) Source {
	return func(ctx context.Context) iter.Seq2[stream.Event, error] {
		return func(yield func(stream.Event, error) bool) {
			sending, sent := outlast(ctx)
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

// outlast returns a context that ends sendGrace after ctx. release takes the grace
// away, or ends the context now.
func outlast(ctx context.Context) (lasting context.Context, release func(now bool)) {
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	graced, endGrace := context.WithCancel(context.Background())
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-graced.Done():
		case <-time.After(sendGrace):
		}
		cancel()
	})
	return lasting, func(now bool) {
		if endGrace(); now {
			stop()
			cancel()
		}
	}
}
