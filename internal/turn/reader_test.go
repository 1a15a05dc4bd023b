package turn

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

// logOf reads events such as "idle@2.5", or "prompt" for one with no stamp. A name
// begins with its kind, and a run's or a thread's ends with its number. A * marks one as listed.
func logOf(text string) (log []backfill.Event) {
	for word := range strings.FieldsSeq(text) {
		word, listed := strings.CutPrefix(word, "*")
		name, at, stamped := strings.Cut(word, "@")
		e := backfill.Event{ID: name, Key: backfill.KeyOf(name), Kind: backfill.Work}
		e.Raw = fmt.Appendf(nil, `{"stop_reason":{"type":"end_turn"},"workflow_run_id":%q}`, name[len(name)-1:])
		if s, _ := strconv.ParseFloat(at, 64); stamped {
			e.Stamp = epoch.UnixMicro() + int64(s*1e6+0.5)
			e.Floor = e.Stamp - backfill.Overlap
		}
		for prefix, kind := range map[string]backfill.Kind{
			"idle": backfill.Idle, "blocked": backfill.Blocked, "running": backfill.Running, "prompt": backfill.Prompt, "mine": backfill.Prompt,
			"interrupt": backfill.Interrupt, "created": backfill.RunCreated, "ended": backfill.RunEnded,
		} {
			if strings.HasPrefix(name, prefix) {
				e.Kind = kind
			}
		}
		if listed {
			e.Via = backfill.Listed
		}
		log = append(log, e)
	}
	return log
}

func newReader(from Position) *Reader {
	return NewReader(from, Options{Taken: func(backfill.Key, backfill.Kind, int64) {}})
}

var nothingSent = Caller{Sent: func(time.Time) []Sent { return nil }}

func TestTurnIsAFilterOverTheLog(t *testing.T) {
	for name, tc := range map[string]struct{ log, want string }{
		"stamped as it begins":               {"running@1 mine@1.1 a@2 idle@3 running2@4", "running a idle ."},
		"behind another turn":                {"a@1 idle@2 running@3 mine@3.1 b@4 idle2@5", "running b idle2 ."},
		"joining one":                        {"running@1 prompt@1.1 a@2 mine@9 b@10 idle@11", "b idle ."},
		"with work stamped early":            {"*idle@1 *early@8.9 *running@9 *mine@9.1 *idle2@10", "early running idle2 ."},
		"through a wait for an answer":       {"running@1 mine@1.1 blocked@2 running2@3 idle@4", "running blocked running2 idle ."},
		"through a workflow run":             {"running@1 mine@1.1 created1@2 ended2@3 idle@4 ended1@5 running2@6 idle2@7", "running created1 ended2 idle ended1 running2 idle2 ."},
		"to an interrupt's idle":             {"running@1 mine@1.1 created1@2 interrupt@3 idle@4", "running created1 interrupt idle ."},
		"never stamped":                      {"mine running@1 a@2 idle@3", "running a idle ."},
		"but another's is stamped":           {"mine running@1 prompt@1.1 a@2 idle@3", ""},
		"or the session was busy":            {"mine a@1 idle@2 running@3 b@4", "reopen"},
		"or the turn only resumes":           {"mine blocked@1 running@2 a@3 idle@4", ""},
		"or a job's end wakes it":            {"mine ended1@1 running@2 a@3 idle@4", "reopen"},
		"the last turn's is stamped late":    {"mine running@2 *prompt@1 a@3 idle@4", "running a idle ."},
		"stamped just after its idle":        {"*mine@3.001 *running@1 *a@2 *idle@3 *running2@3.002 *b@4", "running a idle ."},
		"stamped just before its start":      {"*running@1 *prompt@1.1 *idle@3 *mine@3.001 *running2@3.002 *b@4 *idle2@5", "reopen"},
		"whole: stamped before its start":    {"*running@1 *prompt@1.1 *idle@3 *mine@3.001 *running2@3.002 *b@4 *idle2@5", "running2 b idle2 ."},
		"whole: behind one in the queue":     {"*prompt *mine *running@1 *a@2 *idle@3 *running2@4 *b@5 *idle2@6", "running2 b idle2 ."},
		"whole: stamped late with another":   {"*prompt@3.001 *mine@3.002 *running@1 *a@2 *idle@3 *running2@9 *b@10", "running a idle ."},
		"behind turns whose starts it lacks": {"mine a@9 idle@10 running@11 b@12 idle2@13 *prompt@1 *prompt2@10.001 *mine@13.001", "running b idle2 ."},
		"stamped as it ends":                 {"running@1 a@30 mine@31 idle@32", "running a idle ."},
	} {
		t.Run(name, func(t *testing.T) {
			r, state := newReader(Position{}), backfill.State{Live: true, Listed: epoch.Add(time.Minute)}
			r.Sent(logOf("mine"), epoch, true)
			r.seeker.whole = strings.HasPrefix(name, "whole")
			var got []string
			for _, batch := range batches(logOf(tc.log)) {
				r.Step(batch, state, epoch, func(e *backfill.Event) bool { got = append(got, e.ID); return true })
			}
			if verdict := r.Judge(state, epoch, nothingSent); verdict.Over {
				got = append(got, ".")
			} else if verdict.Reopen {
				got = append(got, "reopen")
			}
			if diff := cmp.Diff(strings.Fields("mine "+tc.want), got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

// batches gives carried events one at a time, and listed ones as one pass.
func batches(log []backfill.Event) [][]backfill.Event {
	if log[0].Via == backfill.Listed {
		return [][]backfill.Event{log}
	}
	return slices.Collect(slices.Chunk(log, 1))
}

func TestJudgeEndsEventsOnlyOnEvidence(t *testing.T) {
	at := func(s time.Duration) time.Time { return epoch.Add(s * time.Second) }
	idle := func(asked time.Duration) backfill.Status {
		return backfill.Status{News: epoch, Asked: at(asked), Idle: true}
	}
	const turn = "running@1 idle@2 "
	for name, tc := range map[string]struct {
		log   string
		state backfill.State
		over  bool
	}{
		"an idle that the stream carried":      {turn, backfill.State{Live: true}, true},
		"with more on its way":                 {turn, backfill.State{Behind: true, Status: idle(0)}, false},
		"an idle that only the list has":       {turn, backfill.State{Status: backfill.Status{News: epoch}}, false},
		"once the API agrees":                  {turn, backfill.State{Status: idle(0)}, true},
		"but not if it has disagreed":          {turn, backfill.State{Status: backfill.Status{News: epoch, Busy: at(1), Asked: at(3), Idle: true}}, false},
		"a prompt waits":                       {turn + "prompt", backfill.State{Live: true, Covered: at(49), Status: idle(60)}, false},
		"for a minute":                         {turn + "prompt", backfill.State{Live: true, Covered: at(50), Status: idle(60)}, true},
		"a run is open, for however long":      {"running@1 created1@2 idle@3", backfill.State{Live: true, Covered: at(999), Status: idle(999)}, false},
		"a session at work that is said to be": {"running@1", backfill.State{Live: true, Covered: at(999), Status: idle(999)}, false},
	} {
		r := newReader(Position{})
		r.Begin(epoch)
		r.Step(logOf(tc.log), tc.state, epoch, func(*backfill.Event) bool { return true })
		if verdict := r.Judge(tc.state, at(999), nothingSent); verdict.Over != tc.over || verdict.Err != nil {
			t.Errorf("%s: got %+v", name, verdict)
		}
	}
}

// TestResumingAnywhereYieldsExactlyTheRest leaves at random, with no goroutine and no clock.
func TestResumingAnywhereYieldsExactlyTheRest(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		names := []string{"old", "idleBefore", "running", "mine"}
		for i := range random.IntN(10) {
			if names = append(names, fmt.Sprint("work", i)); random.IntN(3) == 0 {
				names = append(names, strings.Fields(fmt.Sprintf("created%d ended%dx idle%[1]d ended%[1]d running%[1]d", i, i))...)
			}
		}
		names = append(names, "idleLast", "runningAfter")
		var text strings.Builder
		clock := 0.0
		for _, name := range names {
			clock += []float64{0.001, 1, 40}[random.IntN(map[bool]int{true: 1, false: 3}[name == "mine"])]
			fmt.Fprintf(&text, "*%s@%v ", name, clock)
		}

		var got []string
		var cursor string
		r := newReader(Position{seed: seedOf("s")})
		r.Sent(logOf("mine"), epoch, true)
		for floor := int64(0); ; {
			log := slices.DeleteFunc(logOf(text.String()), func(e backfill.Event) bool { return e.Stamp < floor })
			r.Step(log, backfill.State{Live: true}, epoch, func(e *backfill.Event) bool {
				at := r.Position()
				got, cursor = append(got, e.ID), at.Cursor()
				return random.IntN(3) > 0
			})
			if r.Judge(backfill.State{Live: true}, epoch, nothingSent).Over || len(got) > 2*len(names) {
				break
			}
			from, err := Open(cursor, "s")
			if err != nil {
				t.Fatal(err)
			}
			r = newReader(from)
			floor = r.Begin(epoch).Floor
		}
		if diff := cmp.Diff(slices.Concat([]string{"mine", "running"}, names[4:len(names)-1]), got); diff != "" {
			t.Fatalf("seed %d: %s\n%s", seed, text.String(), diff)
		}
	}
}
