package fleet

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Stores hold these, so they must read the same in every later release.
func TestVersion1RosterIsRead(t *testing.T) {
	const text = `{"v":1,"members":{"a":{"at":9000,"used":7,"queued":2,"resume":12000,"starting":["sesn_1"]},"b":{"at":9500,"used":0}}}`
	r, err := parseRoster(text)
	resume, starting := r.news("b")
	if diff := cmp.Diff([]any{nil, text, int64(12000), []string{"sesn_1"}}, []any{err, r.String(), resume, starting}); diff != "" {
		t.Error(diff)
	}
	for _, bad := range []string{`{"v":2}`, `{}`, `[`} {
		if _, err := parseRoster(bad); err == nil {
			t.Errorf("%s was read", bad)
		}
	}
}

func TestPortionsAddUpToTheLimitAndLeaveNobodyOut(t *testing.T) {
	const limit = 1200
	for seed := range uint64(2000) {
		dice := rand.New(rand.NewPCG(seed, 0))
		r, _ := parseRoster("")
		members := 2 + dice.IntN(30)
		for i := range members {
			r.enter(fmt.Sprint(i), load{At: 1000, Used: dice.IntN(2) * dice.IntN(limit/members), Queued: dice.IntN(2) * dice.IntN(limit)})
		}
		sum := 0.0
		for name := range r.Members {
			p := r.portion(name, limit)
			if sum += p.Reads; p.Reads < float64(limit)/float64(4*members) || p.Members != members {
				t.Fatalf("seed %d: %s has %+v of %v", seed, name, p, r)
			}
		}
		if sum > limit*1.05 || sum < limit*3/4 { // the least portion is given even if it is not spare
			t.Fatalf("seed %d: the portions add up to %v in %v", seed, sum, r)
		}
	}
}

func TestMemberThatHasLeftCountsOnlyForItsReadsAndThenNotAtAll(t *testing.T) {
	r, _ := parseRoster("")
	r.enter("gone", load{At: 0, Used: 400, Queued: 5000})
	var got []int
	for _, at := range []int64{1000, 30_000, 61_000} {
		r.enter("busy", load{At: at, Queued: 5000})
		got = append(got, int(r.portion("busy", 1200).Reads+0.5))
	}
	if diff := cmp.Diff([]int{600, 800, 1200}, got); diff != "" {
		t.Error(diff)
	}
}
