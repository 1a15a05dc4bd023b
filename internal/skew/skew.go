// Package skew works out the API's clock from the Date headers of its responses.
package skew

import (
	"sync"
	"time"
)

// A Clock knows between which bounds the server's clock is ahead of the local one. A Date is in
// whole seconds, so each response gives bounds over a second apart, and several narrow them.
// The zero value has heard nothing. It is safe for concurrent use.
type Clock struct {
	mu          sync.Mutex
	least, most time.Duration // the same if nothing has been heard
}

// Hear takes the Date of a response, which may be zero, and when its request left and it came.
func (c *Clock) Hear(date, asked, answered time.Time) {
	if date.IsZero() {
		return
	}
	least, most := date.Sub(answered), date.Add(time.Second).Sub(asked)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.least == c.most || least >= c.most || most <= c.least { // a clock has drifted, or been set
		c.least, c.most = least, most
	}
	c.least, c.most = max(c.least, least), min(c.most, most)
}

// Bounds returns the least and the most that the server's clock can be ahead. Both are 0 if nothing has been heard.
func (c *Clock) Bounds() (least, most time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.least, c.most
}

// Skew returns the server's clock, less the local one. That is 0 unless the responses show that the
// two differ, and then it is the least that they allow.
func (c *Clock) Skew() time.Duration {
	if least, most := c.Bounds(); least > 0 || most < 0 {
		return least
	}
	return 0
}
