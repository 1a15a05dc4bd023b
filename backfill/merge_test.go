package backfill_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/agentstream/agentstream/backfill"
)

var epoch = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func seconds(text string) time.Time {
	s, _ := strconv.ParseFloat(text, 64)
	return epoch.Add(time.Duration(s * float64(time.Second)).Round(time.Microsecond))
}

// event reads "name@seconds", or a name alone for an event with no stamp. The name begins with its kind.
func event(text string) backfill.Event {
	name, at, stamped := strings.Cut(text, "@")
	e := backfill.Event{ID: name, Type: "session." + name, Raw: []byte(name), Key: backfill.KeyOf(name), Kind: backfill.Work}
	if stamped {
		e.Stamp = seconds(at).UnixMicro()
	}
	for prefix, kind := range map[string]backfill.Kind{
		"idle": backfill.Idle, "running": backfill.Running, "usage": backfill.Usage, "updated": backfill.Other,
		"prompt": backfill.Prompt, "terminated": backfill.Terminated,
	} {
		if strings.HasPrefix(name, prefix) {
			e.Kind = kind
		}
	}
	return e
}

func events(texts []string) (all []backfill.Event) {
	for _, text := range texts {
		all = append(all, event(text))
	}
	return all
}

// play runs a script. Each line is "seconds verb arguments", and then "->" and what that must give, if anything.
func play(t *testing.T, start backfill.Start, script string) {
	m := backfill.NewMerge(start)
	for line := range strings.Lines(strings.TrimSpace(script)) {
		step, want, _ := strings.Cut(line, "->")
		words := strings.Fields(step)
		now, args := seconds(words[0]), words[2:]
		var got []string
		switch words[1] {
		case "open":
			m.Open(now)
		case "drop":
			m.Drop()
			m.Ready()
		case "carry":
			for _, e := range events(args) {
				m.Carry(&e, now)
			}
		case "list": // a pass, with | between its pages
			m.Anchor(0, now)
			m.Begin(now)
			for page := range strings.SplitSeq(strings.Join(args, " "), "|") {
				m.Page(events(strings.Fields(page)), now, now)
			}
			m.End(now)
		case "archived":
			m.Terminate(now, now)
		case "floor":
			got = append(got, fmt.Sprint(time.UnixMicro(m.Begin(now)).Sub(epoch).Seconds()))
		case "due", "scarce":
			if at := m.Due(words[1] == "scarce"); !at.IsZero() {
				got = append(got, fmt.Sprint(at.Sub(epoch).Seconds()))
			}
		}
		for _, e := range m.Ready() {
			got = append(got, e.Type[len("session."):]+map[backfill.Via]string{backfill.Queued: ":queued", backfill.Ahead: ":ahead", backfill.Earlier: ":earlier"}[e.Via])
		}
		if !slices.Equal(got, strings.Fields(want)) {
			t.Fatalf("%s: got %q", strings.TrimSpace(line), got)
		}
	}
}

func TestMerge(t *testing.T) {
	for name, script := range map[string]string{
		"carried events wait until the list shows one of them": `
			5 open
			5 list a@1 -> a
			6 carry c@6 d@6.1
			7 list a@1 b@4 -> b
			8 list a@1 b@4 c@6 -> c d
			9 carry e@9 -> e`,
		"an event that the list gave first proves the stream that repeats it": `
			5 open
			6 list a@1 b@5.5 -> a b
			6 carry b@5.5 c@6 -> c`,
		"after ten seconds they flow on, and an idle still waits": `
			5 open
			6 carry b@6 idle@7 c@8
			14 list
			15 list -> b:ahead
			600 list a@4 -> a
			700 list a@4 b@6 -> b idle c`,
		"a pass of several pages proves nothing by itself": `
			5 open
			5 carry c@5 idle@5.1
			6 list a@1 | c@5 idle@5.1 -> a c
			6 due -> 6
			7 list early@0.5 a@1 | c@5 idle@5.1 -> early idle`,
		"a held event that fell on a page that had been read blocks nothing": `
			5 open
			5 carry b@5 early@1.5 c@5.1
			6 list a@2 | b@5 c@5.1 d@5.2 -> a b early c d`,
		"nor does one whose stamp must be ahead": `
			5 open
			5 carry ahead@50 b@5
			60 list a@1 b@5 c@6 ahead@50 -> a ahead b c`,
		"an old history needs no second pass": `
			900 open
			900 list a@1 | b@2 idle@3 -> a b idle`,
		"the stream's order beats the stamps": `
			5 open
			5 carry c@5 d@3
			6 list a@1 d@3 b@4 c@5 -> a b c d`,
		"the floor trails by an event": `
			99 open
			99 list a@50 b@60 ahead@98 -> a b ahead
			99 floor -> 30`,
		"the floor is never past the present": `
			50 open
			50 list a@90 b@95 -> a b
			50 floor -> 20`,
		"the floor stays while the stream is unproven": `
			50 open
			50 list a@40 b@41 -> a b
			60 list
			99 carry c@98 d@99 -> c:ahead d:ahead
			99 floor -> 10`,
		"work after the last idle goes before it": `
			9 open
			9 list idle@1 updated@1.05 a@1.06 updated2@5 -> updated a idle updated2`,
		"work between two turns goes to the nearer": `
			9 open
			9 list idle@1 a@1.1 b@2.9 running@3 -> a idle b running`,
		"and to the later if it is far from the idle": `
			50 open
			50 list idle@1 a@4 running@40 -> idle a running`,
		"usage never opens a turn": `
			9 open
			9 list idle@1 a@1.07 usage@1.071 running@1.072 -> a usage idle running`,
		"a prompt's work stays with it": `
			9 open
			9 list idle@1 prompt@1.01 a@1.02 -> idle prompt a`,
		"an input with no stamp has a place only before a new event": `
			9 open
			9 list prompt1 running@1 prompt2 -> prompt1 running prompt2:queued`,
		"passes double their distance until the gap is covered": `
			5 open
			5 due -> 5
			5 list
			5 due -> 5.1
			5.4 list
			5.4 due -> 5.8
			12 list
			12 due -> 15
			15 list
			15 due`,
		"and are few when reads are scarce": `
			5 open
			5 list
			5 scarce -> 7
			7 list
			7 scarce -> 15`,
		"an archive ends the log once the list has had its time": `
			5 open
			6 archived
			7 list a@4 -> a
			16 list a@4 b@5 -> b status_terminated`,
		"but not while the list lacks what a stream carried": `
			5 open
			5 carry a@5
			6 drop
			6 archived
			16 list
			60 list a@5 -> a status_terminated`,
	} {
		t.Run(name, func(t *testing.T) { play(t, backfill.Start{}, script) })
	}
}

func TestMergeFromNow(t *testing.T) {
	play(t, backfill.Start{Now: true}, `
		50 open
		50 due
		51 carry running@51 -> running
		52 drop
		52 open
		53 list old@45 -> old:earlier
		54 list old@45 idle@46 early@50.9 running@51 a@52 -> idle:earlier early a`)
}

// TestMergeGivesEachEventOnceAndIdlesLast plays random sessions with no goroutine
// and no clock, so that a seed always does the same.
func TestMergeGivesEachEventOnceAndIdlesLast(t *testing.T) {
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 0))
		upTo := func(most time.Duration) time.Duration { return time.Duration(r.Int64N(int64(most))) }
		lag, pageSize := upTo([]time.Duration{time.Second, 10 * time.Second, 2 * time.Minute}[seed%3]), 1+r.IntN(20)
		m, now := backfill.NewMerge(backfill.Start{}), epoch.Add(time.Hour)
		var log []backfill.Event
		var committed []time.Time
		var got []string
		take := func() {
			for _, e := range m.Ready() {
				if e.Via <= backfill.Listed && e.Kind != backfill.Break {
					got = append(got, e.ID)
				}
			}
		}
		m.Open(now)
		for open, ended := true, false; !slices.Contains(got, "idle"); take() {
			now = now.Add(upTo([]time.Duration{10 * time.Millisecond, 5 * time.Second}[r.IntN(2)]))
			switch choice := r.IntN(10); {
			case now.Sub(epoch) > 3*time.Hour:
				t.Fatalf("seed %d: no end after %q", seed, got)
			case choice < 5 && !ended:
				e := event(fmt.Sprint("work", len(log)))
				if ended = r.IntN(40) == 0; ended {
					e = event("idle")
				}
				if e.Stamp = now.UnixMicro(); r.IntN(6) == 0 {
					e.Stamp -= upTo(20 * time.Second).Microseconds()
				}
				if log, committed = append(log, e), append(committed, now); open {
					m.Carry(&e, now)
				}
			case choice == 5 && open:
				m.Drop()
				open = false
			case choice == 6 && !open:
				m.Open(now)
				open = true
			case !m.Due(false).IsZero() || r.IntN(10) == 0:
				// The list moves on between pages.
				for after := m.Begin(now) - 1; ; now = now.Add(upTo(time.Second)) {
					shown, _ := slices.BinarySearchFunc(committed, now.Add(-lag), time.Time.Compare)
					page := slices.DeleteFunc(slices.Clone(log[:shown]), func(e backfill.Event) bool { return e.Stamp <= after })
					slices.SortFunc(page, func(a, b backfill.Event) int { return int(a.Stamp - b.Stamp) })
					if m.Page(page[:min(len(page), pageSize)], now, now); len(page) <= pageSize {
						break
					}
					after = page[pageSize-1].Stamp
				}
				m.End(now)
			}
		}
		var want []string
		for _, e := range log {
			want = append(want, e.ID)
		}
		if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))); diff != "" || got[len(got)-1] != "idle" {
			t.Fatalf("seed %d: got %q\n%s", seed, got, diff)
		}
	}
}
