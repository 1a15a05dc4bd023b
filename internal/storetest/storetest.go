// Package storetest is the contract of a stream.Store, as checks that every store must pass.
package storetest

import (
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentstream/agentstream/stream"
)

// Run checks an empty store.
func Run(t *testing.T, store stream.Store) {
	swap := func(key, old, value string, ttl time.Duration) string {
		found, err := store.CompareAndSwap(t.Context(), key, old, value, ttl)
		if err != nil {
			t.Error(err)
		}
		return found
	}
	odd := "\x00\xff\r\n {é} " + strings.Repeat("a", 1<<20)
	for i, step := range []struct{ key, old, value, want string }{
		{"a", "", "", ""},    // reading adds nothing
		{"a", "1", "2", ""},  // no value is not 1
		{"a", "", "1", ""},   // it is set
		{"a", "", "2", "1"},  // and not set again
		{"a", "", "", "1"},   // nor deleted by reading
		{"b", "", odd, ""},   // keys are apart
		{"a", "1", "2", "1"}, // it is replaced
		{"a", "1", "", "2"},  // only its holder deletes it
		{"a", "2", "", "2"},
		{"a", "", "", ""},
		{"b", odd, "1", odd}, // values are any bytes
		{"b", "1.0", "2", "1"},
		{"b", "", "", "1"},
	} {
		if found := swap(step.key, step.old, step.value, time.Hour); found != step.want {
			t.Fatalf("step %d: found %.20q, want %.20q", i, found, step.want)
		}
	}

	// A swap sets the expiry, both ways, and one that fails does not.
	swap("lengthened", "", "1", 2*time.Second)
	swap("lengthened", "1", "1", time.Hour)
	swap("shortened", "", "1", time.Hour)
	swap("shortened", "1", "1", time.Nanosecond)
	swap("untouched", "", "1", 2*time.Second)
	swap("untouched", "2", "3", time.Hour)
	time.Sleep(2100 * time.Millisecond)
	if got := swap("lengthened", "", "", 0) + "," + swap("shortened", "", "", 0) + "," + swap("untouched", "", "", 0); got != "1,," {
		t.Errorf("after their expiry the keys hold %q", got)
	}

	const writers, each = 8, 25
	var counting sync.WaitGroup
	for range writers {
		counting.Go(func() {
			for old, added := "", 0; added < each && !t.Failed(); {
				n, _ := strconv.Atoi(old)
				if found := swap("count", old, strconv.Itoa(n+1), time.Hour); found == old {
					added++
				} else {
					old = found
				}
			}
		})
	}
	counting.Wait()
	if got := swap("count", "", "", 0); got != strconv.Itoa(writers*each) {
		t.Errorf("%d swaps left a count of %s", writers*each, got)
	}
}
