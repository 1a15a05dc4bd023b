package pace

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// A Backoff spaces the attempts at one thing: the first retry is at once, and later
// ones back off to 10 seconds. The zero value has seen no failure.
type Backoff struct {
	Failures int
	delays   *backoff.ExponentialBackOff
}

// Fail counts a failure and returns the wait before the next attempt, which is at
// least what the server asked for.
func (b *Backoff) Fail(asked time.Duration) time.Duration {
	if b.Failures++; b.Failures == 1 {
		return asked
	}
	if b.delays == nil {
		b.delays = &backoff.ExponentialBackOff{InitialInterval: 250 * time.Millisecond, Multiplier: 2, MaxInterval: 8 * time.Second, RandomizationFactor: 0.25}
		b.delays.Reset()
	}
	return max(b.delays.NextBackOff(), asked)
}

// Sleep waits for d. It returns ctx's error if that has ended.
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
