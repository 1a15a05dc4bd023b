// Package pace keeps all of a Client's loops, together, within the API's read
// limit, and has the library's one backoff.
package pace

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Limit is the API's allowance of reads a minute.
const Limit = 1200

const (
	// interval spaces reads after a 429, until none has had to wait for a minute.
	interval = time.Minute / Limit

	// Once half of the allowance is spent, the sessions that made over greedyAfter
	// of those reads share one more quarter. The last is left for the others.
	greedyAfter    = Limit / 40
	greedyInterval = 4 * interval

	// Silence checks get a quarter of the allowance, at two reads a check.
	checkInterval, checkBurst = 8 * interval, 20

	// Past a burst, a mass drop reconnects at this many streams a second.
	reconnectRate = 50
)

// A Pacer decides when each read may start. It is safe for concurrent use.
type Pacer struct {
	reconnects, checks *rate.Limiter

	mu         sync.Mutex
	used       usage
	line       []*waiter // in order of arrival
	timer      *time.Timer
	next       time.Time // no read starts sooner
	nextGreedy time.Time // nor does a greedy session's
	throttled  time.Time // reads are spaced until then

	workingLine, restingLine time.Time // when the last loop that was refused a check comes back
}

// A Read is a request that counts against the limit.
type Read struct {
	Session string
	// Turn says that someone waits for it in mid-turn. It goes before replays.
	Turn bool
}

type waiter struct {
	Read
	start chan struct{}
}

// New returns a Pacer whose allowance is whole.
func New() *Pacer {
	return &Pacer{reconnects: rate.NewLimiter(reconnectRate, reconnectRate), checks: rate.NewLimiter(rate.Every(checkInterval), checkBurst)}
}

// Wait waits until a read may start.
func (p *Pacer) Wait(ctx context.Context, r Read) error {
	w := &waiter{r, make(chan struct{})}
	p.mu.Lock()
	p.line = append(p.line, w)
	p.admit()
	p.mu.Unlock()
	select {
	case <-w.start:
	case <-ctx.Done():
		p.mu.Lock()
		defer p.mu.Unlock()
		p.line = slices.DeleteFunc(p.line, func(other *waiter) bool { return other == w })
		p.admit()
	}
	return ctx.Err()
}

// admit starts the reads whose time has come, and sets the timer for the next.
func (p *Pacer) admit() {
	if p.timer != nil {
		p.timer.Stop()
	}
	for len(p.line) > 0 {
		now := time.Now()
		if now.Before(p.next) {
			p.throttled = p.next.Add(time.Minute)
			p.admitAt(p.next)
			return
		}
		total, w := p.used.total(now), slices.MinFunc(p.line, p.compare)
		if !w.Turn && total >= Limit/2 && p.used.bySession[w.Session] > greedyAfter {
			if now.Before(p.nextGreedy) {
				p.admitAt(p.nextGreedy)
				return
			}
			p.nextGreedy = now.Add(greedyInterval)
		}
		if now.Before(p.throttled) {
			p.next = now.Add(interval)
		}
		p.used.add(w.Session, now)
		p.line = slices.DeleteFunc(p.line, func(other *waiter) bool { return other == w })
		close(w.start)
	}
}

func (p *Pacer) admitAt(t time.Time) {
	p.timer = time.AfterFunc(time.Until(t), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.admit()
	})
}

// compare puts turns first, and greedy sessions last, by how much they have read.
func (p *Pacer) compare(a, b *waiter) int {
	rank := func(w *waiter) int {
		n := max(p.used.bySession[w.Session], greedyAfter)
		if w.Turn {
			return n - maxCounted - 1
		}
		return n
	}
	return rank(a) - rank(b)
}

// Refused pauses every read after a 429, for as long as the server asked.
func (p *Pacer) Refused(asked time.Duration) {
	if asked == 0 {
		asked = time.Second
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if resume := time.Now().Add(asked); resume.After(p.next) {
		p.next, p.throttled = resume, resume.Add(time.Minute)
	}
}

// Scarce reports whether reads that only save time should be left out: a quarter of
// the allowance is spent, or the server has lately refused one.
func (p *Pacer) Scarce() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	return p.used.total(now) >= Limit/4 || len(p.line) > 0 && now.Before(p.throttled)
}

// Reconnect waits until a dropped stream may be opened again.
func (p *Pacer) Reconnect(ctx context.Context) error {
	turn := p.reconnects.Reserve()
	err := Sleep(ctx, turn.Delay())
	if err != nil {
		turn.Cancel()
	}
	return err
}

// Check takes the allowance for a silence check, or returns how long to wait before
// asking again, which is about most at the longest. Half of the burst is kept for
// sessions that are at work.
func (p *Pacer) Check(working bool, most time.Duration) time.Duration {
	reserve, line := float64(checkBurst/2), &p.restingLine
	if working {
		reserve, line = 0, &p.workingLine
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	queueing := len(p.line) > 0 && time.Now().Before(p.throttled)
	if !queueing && p.checks.Tokens() >= reserve+1 && p.checks.Allow() {
		return 0
	}
	// Those refused come back one at a time, so that thousands of them cost no CPU.
	wait := max(time.Until(*line), 0) + checkInterval
	if wait > most {
		return most/2 + rand.N(most)
	}
	*line = time.Now().Add(wait)
	return wait
}
