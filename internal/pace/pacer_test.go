package pace

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestAfterARefusalTurnsGoFirstAndGreedySessionsLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(Limit)
		for range 100 {
			_ = p.Wait(t.Context(), Read{Session: "greedy"})
		}
		p.Pause(time.Now().Add(time.Second))
		began, started := time.Now(), map[string]time.Duration{}
		gone, leave := context.WithCancel(t.Context())
		var mu sync.Mutex
		var reads sync.WaitGroup
		reads.Go(func() { _ = p.Wait(gone, Read{Session: "gives up", Turn: true}) })
		for _, read := range []Read{{Session: "greedy"}, {Session: "replay"}, {Session: "turn", Turn: true}} {
			reads.Go(func() {
				_ = p.Wait(t.Context(), read)
				mu.Lock()
				defer mu.Unlock()
				started[read.Session] = time.Since(began)
			})
			synctest.Wait()
		}
		leave()
		reads.Wait()
		const interval = time.Minute / Limit
		want := map[string]time.Duration{"turn": time.Second, "replay": time.Second + interval, "greedy": time.Second + 2*interval}
		if diff := cmp.Diff(want, started); diff != "" {
			t.Error(diff)
		}
	})
}

func TestGreedySessionLeavesAQuarterOfAnyMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(Limit)
		var times []time.Time
		for began := time.Now(); time.Since(began) < 5*time.Minute; {
			_ = p.Wait(t.Context(), Read{Session: "greedy"})
			times = append(times, time.Now())
			if n := len(times) - Limit*3/4 - 2; n >= 0 && time.Since(times[n]) < time.Minute {
				t.Fatalf("read %d is over the share", len(times))
			}
		}
		if !p.Scarce() {
			t.Error("reads are not scarce")
		}
		if time.Sleep(time.Minute); p.Scarce() {
			t.Error("reads are still scarce after a minute")
		}
	})
}
