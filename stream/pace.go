package stream

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"
)

const (
	// readInterval is the API's limit of 1,200 reads a minute.
	readInterval = 50 * time.Millisecond
	// throttleFor is how long reads keep to that rate after a 429: one period of the limit.
	throttleFor = time.Minute
	// Past a burst, a mass drop reconnects at 50 streams a second.
	reconnectInterval, reconnectBurst = 20 * time.Millisecond, 50
	// Silence checks get a quarter of the limit, at two reads a check.
	checkInterval, checkBurst = 8 * readInterval, 20
)

// A pacer keeps all of a Client's loops, together, within the read limit.
type pacer struct {
	// Callers queue on these channels and only the first sleeps, so one that gives
	// up leaves no reservation behind.
	readTurn, reconnectTurn chan struct{}

	mu             sync.Mutex
	nextRead       time.Time
	throttledUntil time.Time
	reconnects     bucket
	checks         bucket

	workingLine, restingLine time.Time // when the last loop that was refused a check comes back
}

func newPacer() *pacer {
	return &pacer{readTurn: make(chan struct{}, 1), reconnectTurn: make(chan struct{}, 1)}
}

// A bucket is a token bucket, kept as the time at which it is full again.
type bucket struct{ full time.Time }

// take takes a token, or returns how long it is until there is one.
func (b *bucket) take(interval time.Duration, burst int) time.Duration {
	now := time.Now()
	debt := max(b.full.Sub(now), 0)
	if wait := debt - time.Duration(burst-1)*interval; wait > 0 {
		return wait
	}
	b.full = now.Add(debt + interval)
	return 0
}

// queue waits its turn, and then until take has no more wait to impose.
func (p *pacer) queue(ctx context.Context, turn chan struct{}, take func() time.Duration) error {
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return interrupted(ctx)
	}
	for {
		p.mu.Lock()
		wait := take()
		p.mu.Unlock()
		if wait <= 0 {
			return nil
		}
		if err := sleep(ctx, wait); err != nil {
			return err
		}
	}
}

// read waits until a read may start. That is at once, unless there was a 429.
func (p *pacer) read(ctx context.Context) error {
	return p.queue(ctx, p.readTurn, func() time.Duration {
		now := time.Now()
		if wait := p.nextRead.Sub(now); wait > 0 {
			p.throttledUntil = p.nextRead.Add(throttleFor)
			return wait
		}
		if now.Before(p.throttledUntil) {
			p.nextRead = now.Add(readInterval)
		}
		return 0
	})
}

// reconnect waits until a dropped stream may be opened again.
func (p *pacer) reconnect(ctx context.Context) error {
	return p.queue(ctx, p.reconnectTurn, func() time.Duration {
		return p.reconnects.take(reconnectInterval, reconnectBurst)
	})
}

// check takes the allowance for a silence check, or returns how long to wait
// before asking again. Half of the burst is kept for sessions that are at work.
func (p *pacer) check(working bool) time.Duration {
	burst, line := checkBurst/2, &p.restingLine
	if working {
		burst, line = checkBurst, &p.workingLine
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.congested() && p.checks.take(checkInterval, burst) == 0 {
		return 0
	}
	// Those refused come back one at a time, so that thousands of them cost no CPU.
	wait := max(time.Until(*line), 0) + checkInterval
	if wait > maxSilence {
		return maxSilence/2 + rand.N(maxSilence)
	}
	*line = time.Now().Add(wait)
	return wait
}

// congested reports whether reads are queueing.
func (p *pacer) congested() bool { return len(p.readTurn) > 0 && time.Now().Before(p.throttledUntil) }

// scarce reports whether optional reads should be left out.
func (p *pacer) scarce() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.congested()
}

// observe pauses every read if err is a 429.
func (p *pacer) observe(err error) {
	api, ok := errors.AsType[*APIError](err)
	if !ok || api.Status != http.StatusTooManyRequests {
		return
	}
	pause := api.retryAfter
	if pause == 0 {
		pause = time.Second
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if resume := time.Now().Add(pause); resume.After(p.nextRead) {
		p.nextRead, p.throttledUntil = resume, resume.Add(throttleFor)
	}
}
