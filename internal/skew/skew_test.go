package skew

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestBoundsHoldTheSkewAndNarrowEvenAfterAClockIsSet(t *testing.T) {
	dice, now := rand.New(rand.NewPCG(1, 2)), time.Unix(1_800_000_000, 0)
	upTo := func(d time.Duration) time.Duration { return time.Duration(dice.Int64N(int64(d))) }
	var c Clock
	for _, skew := range []time.Duration{0, -time.Hour, 3300 * time.Millisecond, -400 * time.Millisecond} {
		for range 200 {
			asked := now.Add(upTo(time.Second))
			dated := asked.Add(upTo(20 * time.Millisecond))
			now = dated.Add(upTo(20 * time.Millisecond))
			c.Hear(dated.Add(skew).Truncate(time.Second), asked, now)
			if least, most := c.Bounds(); least > skew || most < skew {
				t.Fatalf("a skew of %v is not from %v to %v", skew, least, most)
			}
		}
		if off := skew - c.Skew(); off > 100*time.Millisecond || skew == 0 && off != 0 {
			t.Errorf("a skew of %v is taken for %v", skew, c.Skew())
		}
	}
}
