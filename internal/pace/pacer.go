// Package pace keeps all of a Client's loops, together, within its portion of the API's read
// limit, and has the library's one backoff.
package pace

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// Limit is the API's usual allowance of reads a minute.
	Limit = 1200
	// MaxPause is the longest wait that the API is granted.
	MaxPause = 10 * time.Minute

	// A session is greedy once it has made over this many reads in a minute.
	greedyAfter = 30
	// Past a burst, a mass drop reconnects at this many streams a second.
	reconnectRate = 50
)

// A Pacer decides when each read may start. It is safe for concurrent use.
type Pacer struct {
	limit      int
	reconnects *rate.Limiter

	mu      sync.Mutex
	portion Portion
	used    usage
	flow    flow
	checks  checks
	lanes   map[string]lane
	line    []*waiter // in order of arrival
	timer   *time.Timer

	next       time.Time // no read starts sooner
	nextGreedy time.Time // nor does a greedy session's
	throttled  time.Time // reads are spaced until then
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

// New returns a Pacer that has all of an allowance of so many reads a minute.
func New(limit int) *Pacer {
	p := &Pacer{limit: limit, reconnects: rate.NewLimiter(reconnectRate, reconnectRate), used: usage{most: 2 * limit}, lanes: map[string]lane{}}
	p.SetPortion(Portion{Reads: float64(limit)})
	return p
}

// SetPortion changes what the Pacer has of the allowance.
func (p *Pacer) SetPortion(portion Portion) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.portion = portion
	p.checks.fit(portion)
	p.admit()
}

// Load returns how many reads have started in the last minute, and how many wait.
func (p *Pacer) Load() (used, queued int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.used.total(time.Now()), len(p.line)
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
		if at := p.admitNext(time.Now()); !at.IsZero() {
			p.timer = time.AfterFunc(time.Until(at), func() {
				p.mu.Lock()
				defer p.mu.Unlock()
				p.admit()
			})
			return
		}
	}
}

// admitNext starts the read that is first in rank, or else returns when to try again.
func (p *Pacer) admitNext(now time.Time) (at time.Time) {
	if now.Before(p.next) {
		p.throttled = p.next.Add(time.Minute) // until none has had to wait for a minute
		return p.next
	}
	total := p.used.total(now) + p.portion.Others
	i, class := p.first()
	w := p.line[i]
	if !p.portion.admits(class, &p.used, p.limit) {
		return p.used.nextFree()
	}
	if p.flow.holds(class, p.portion, now) {
		return p.flow.due
	}
	// Once half of the allowance is spent, greedy sessions share one more quarter. The last is left for the others.
	if class == replaying && total >= p.limit/2 && p.used.bySession[w.Session] > greedyAfter {
		if now.Before(p.nextGreedy) {
			return p.nextGreedy
		}
		p.nextGreedy = now.Add(p.portion.interval(1.0 / 4))
	}
	if now.Before(p.throttled) {
		p.next = now.Add(p.portion.interval(1))
	}
	p.used.add(read{now, w.Session, class})
	p.flow.add(p.portion, now)
	p.line = slices.Delete(p.line, i, i+1)
	close(w.start)
	return at
}

// first returns the place in line of the read that goes next, and its class. Within a class, greedy
// sessions go last, by how much they have read. They cannot be hurried.
func (p *Pacer) first() (index int, best class) {
	least := 0
	for i, w := range p.line {
		c, reads := replaying, max(p.used.bySession[w.Session], greedyAfter)
		if reads == greedyAfter && p.lanes[w.Session].turns > 0 {
			return i, starting
		} else if w.Turn {
			c = inTurn
		}
		if i == 0 || cmp.Or(cmp.Compare(c, best), reads-least) < 0 {
			index, best, least = i, c, reads
		}
	}
	return index, best
}

// Pause is for a 429. It lets no read start until a time, which may be past, and spaces them for a minute after it.
func (p *Pacer) Pause(resume time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if resume.After(p.next) {
		p.next, p.throttled = resume, resume.Add(time.Minute)
	}
}

// Scarce reports whether reads that only save time should be left out: a quarter of
// the allowance is spent, or reads have to wait.
func (p *Pacer) Scarce() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	return p.used.total(now)+p.portion.Others >= p.limit/4 || p.backlogged(now)
}

// backlogged reports whether reads wait because the server has lately refused one, or for the portion.
func (p *Pacer) backlogged(now time.Time) bool {
	return len(p.line) > 0 && (now.Before(p.throttled) || p.portion.Members > 0)
}
