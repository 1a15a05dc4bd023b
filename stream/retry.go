package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// A retrier spaces the attempts at one thing: the first retry is at once, and
// later ones back off to 10 seconds.
type retrier struct {
	failures int
	backoff  *backoff.ExponentialBackOff
}

// delay counts a failure and returns the wait before the next attempt.
func (r *retrier) delay(err error) (delay time.Duration) {
	if r.failures++; r.failures > 1 {
		if r.backoff == nil {
			r.backoff = backoff.NewExponentialBackOff(
				backoff.WithInitialInterval(250*time.Millisecond),
				backoff.WithMultiplier(2),
				backoff.WithMaxInterval(8*time.Second),
				backoff.WithRandomizationFactor(0.25),
				backoff.WithMaxElapsedTime(0))
		}
		delay = r.backoff.NextBackOff()
	}
	if api, ok := errors.AsType[*APIError](err); ok {
		delay = max(delay, api.retryAfter)
	}
	return delay
}

func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return interrupted(ctx)
}

// interrupted returns why ctx ended, or nil if it has not.
func interrupted(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	cause := context.Cause(ctx)
	if errors.Is(cause, err) || errors.Is(cause, ErrTimeLimit) || errors.Is(cause, ErrClosed) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}
