package backfill_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/agentstream/agentstream/backfill"
)

func TestWindowAgreesWithAPlainMap(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	var w backfill.Window
	model := map[backfill.Key]int64{}
	var all []backfill.Key
	for now := int64(100); now < 5000; now++ {
		key, stamp := backfill.KeyOf(fmt.Sprint(now)), now-r.Int64N(60)
		all = append(all, key)
		w.Add(key, stamp)
		model[key] = stamp
		w.Raise(now - 50 - r.Int64N(20))

		want := backfill.Mark{Floor: w.Mark().Floor, Newest: w.Mark().Newest}
		for _, key := range all[max(0, len(all)-150):] {
			inside := model[key] >= want.Floor
			if inside {
				want.Count++
				want.Sum ^= key
				want.Newest = max(want.Newest, model[key])
			}
			if w.Has(key) != inside {
				t.Fatalf("at %d: Has is %v for stamp %d and floor %d", now, !inside, model[key], want.Floor)
			}
		}
		if diff := cmp.Diff(want, w.Mark()); diff != "" {
			t.Fatal(diff)
		}
	}
}

func TestMatch(t *testing.T) {
	var keys []backfill.Key
	for i := range 100 {
		keys = append(keys, backfill.KeyOf(fmt.Sprint("sevt_", i)))
	}
	var suffix []int
	for i := 40; i < 100; i++ {
		suffix = append(suffix, i)
	}
	for name, tc := range map[string]struct {
		undelivered []int
		listed      int
		ok          bool
	}{
		"all delivered":       {nil, 100, true},
		"a long suffix":       {suffix, 100, true},
		"one old event":       {[]int{3}, 100, true},
		"several new ones":    {[]int{80, 91, 92, 98}, 100, true},
		"an old gap":          {[]int{3, 4, 5}, 100, true},
		"two old gaps":        {[]int{3, 5}, 100, false},
		"a list that lags":    {nil, 99, false},
		"lag hidden by count": {[]int{90}, 99, false},
	} {
		var w backfill.Window
		for i, key := range keys {
			if !slices.Contains(tc.undelivered, i) {
				w.Add(key, 1)
			}
		}
		got, ok := w.Mark().Match(keys[:tc.listed])
		if ok != tc.ok || ok && !slices.Equal(got, tc.undelivered) {
			t.Errorf("%s: got %v, %v", name, got, ok)
		}
	}
}

func TestPages(t *testing.T) {
	for name, tc := range map[string]struct {
		next map[string]string
		want []string
		err  error
	}{
		"to the end": {map[string]string{"": "a", "a": "b"}, []string{"", "a", "b"}, nil},
		"in a cycle": {map[string]string{"": "a", "a": "b", "b": "a"}, []string{"", "a", "b"}, backfill.ErrPageLoop},
	} {
		var got []string
		var failure error
		for page, err := range backfill.Pages(func(token string) (string, string, error) { return token, tc.next[token], nil }) {
			if failure = err; err == nil {
				got = append(got, page)
			}
		}
		if !slices.Equal(got, tc.want) || !errors.Is(failure, tc.err) {
			t.Errorf("%s: got %q, %v", name, got, failure)
		}
	}
}
