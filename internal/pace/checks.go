package pace

import (
	"math/rand/v2"
	"time"

	"golang.org/x/time/rate"
)

// checks is the allowance for silence checks.
type checks struct {
	limiter  *rate.Limiter
	interval time.Duration

	workingLine, restingLine time.Time // when the last loop that was refused a check comes back
}

// fit gives checks a quarter of a portion, at two reads each, and a burst of one second's reads.
func (c *checks) fit(p Portion) {
	burst := max(int(p.Reads/60), 4)
	if c.interval = p.interval(1.0 / 8); c.limiter == nil {
		c.limiter = rate.NewLimiter(0, burst)
	}
	c.limiter.SetLimit(rate.Every(c.interval))
	c.limiter.SetBurst(burst)
}

// Check takes the allowance for a silence check, or returns how long to wait before
// asking again, which is about most at the longest. Half of the burst is kept for
// sessions that are at work.
func (p *Pacer) Check(working bool, most time.Duration) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := &p.checks
	reserve, line := float64(c.limiter.Burst()/2), &c.restingLine
	if working {
		reserve, line = 0, &c.workingLine
	}
	if !p.backlogged(time.Now()) && c.limiter.Tokens() >= reserve+1 && c.limiter.Allow() {
		return 0
	}
	// Those refused come back one at a time, so that thousands of them cost no CPU.
	wait := max(time.Until(*line), 0) + c.interval
	if wait > most {
		return most/2 + rand.N(most)
	}
	*line = time.Now().Add(wait)
	return wait
}
