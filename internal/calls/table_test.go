package calls

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/wire"
)

// The state that each kind of log leaves is in stream's TestCallStates, through the public API.

type script []backfill.Event

func (s *script) add(format string, args ...any) {
	var e backfill.Event
	text := fmt.Sprintf(`{"processed_at":"2000-01-01T00:00:00.%06dZ","id":"e%d",%s}`, len(*s), len(*s), fmt.Sprintf(format, args...))
	if err := new(wire.Parser).Event([]byte(text), &e); err != nil {
		panic(err)
	}
	*s = append(*s, e)
}

// randomLog returns what a session can emit: an idle lists all that waits, or else ends it.
func randomLog(r *rand.Rand) (log script) {
	var table Table
	for range r.IntN(60) {
		waiting := table.Waiting()
		var ids []string
		for _, c := range waiting {
			ids = append(ids, `"`+c.ID+`"`)
		}
		switch choice := r.IntN(10); {
		case choice < 3:
			log.add(`"type":%q,"evaluated_permission":%q`, []string{CustomType, builtInType, mcpType}[r.IntN(3)], []string{"allow", "ask", "ask", "deny"}[r.IntN(4)])
		case choice < 6 && len(waiting) > 0:
			if c := waiting[r.IntN(len(waiting))]; c.State == Unconfirmed {
				log.add(`"type":"user.tool_confirmation","tool_use_id":%q,"result":%q`, c.ID, []string{"allow", "deny"}[r.IntN(2)])
			} else {
				log.add(`"type":"user.custom_tool_result","custom_tool_use_id":%q`, c.ID)
			}
		case choice < 8:
			log.add(`"type":"session.status_idle","stop_reason":{"type":"requires_action","event_ids":[%s]}`, strings.Join(ids, ","))
		default:
			log.add([]string{
				`"type":"user.interrupt"`, `"type":"session.status_running"`,
				`"type":"session.status_idle","stop_reason":{"type":"end_turn"}`, `"type":"session.status_idle","stop_reason":{"type":"retries_exhausted"}`,
			}[r.IntN(4)]+"%s", "")
		}
		table.See(&log[len(log)-1])
	}
	return log
}

func search(log script, pageSize int) *Table {
	s := new(Search)
	for end := len(log); end > 0 && !s.Done(); end -= pageSize {
		s.Add(log[max(0, end-pageSize):end])
	}
	return &s.Table
}

func states(t *Table) (out []string) {
	for _, c := range t.Waiting() {
		out = append(out, fmt.Sprint(c.ID, " ", c.State))
	}
	return out
}

func TestSearchAndAnyPartOfALogAgreeWithTheWhole(t *testing.T) {
	some := 0
	for seed := range uint64(3000) {
		r := rand.New(rand.NewPCG(seed, 0))
		log := randomLog(r)
		from := r.IntN(len(log) + 1)
		var whole, part Table
		for i := range log {
			if whole.See(&log[i]); i >= from {
				part.See(&log[i])
			}
		}
		// The first search reads a list that lags, and the second one that has reached the part.
		part.Adopt(search(log[:r.IntN(from+1)], 1+r.IntN(5)))
		part.Adopt(search(log[:from+r.IntN(len(log)-from+1)], 1+r.IntN(5)))
		want := states(&whole)
		if diff := cmp.Diff([][]string{want, want}, [][]string{states(search(log, 1+r.IntN(5))), states(&part)}); diff != "" {
			t.Fatalf("seed %d: %s", seed, diff)
		}
		some += len(want)
	}
	if some < 1000 {
		t.Errorf("only %d calls waited", some)
	}
}

func TestEachCallIsReleasedOnceHoweverFarASearchIsAhead(t *testing.T) {
	for seed := range uint64(3000) {
		r := rand.New(rand.NewPCG(seed, 1))
		log := randomLog(r)
		at := r.IntN(len(log) + 1)
		released := func(searches bool) (ids []string) {
			var table Table
			for i := range log {
				if i == at && searches {
					table.Adopt(search(log[:at+r.IntN(len(log)-at+1)], 100))
				}
				table.See(&log[i])
				for _, c := range table.Released(&log[i], never) {
					ids = append(ids, c.ID+" by "+log[i].ID)
				}
			}
			return ids
		}
		if diff := cmp.Diff(released(false), released(true)); diff != "" {
			t.Fatalf("seed %d: %s", seed, diff)
		}
	}
}

func TestTableDoesNotGrowWithItsLog(t *testing.T) {
	var table Table
	var log script
	for n := range 10_000 {
		log.add(`"type":"session.thread_created","session_thread_id":"t%d"`, n)
		log.add(`"type":%q,"evaluated_permission":"ask","session_thread_id":"t%d"`, CustomType, n) // it lapses
		log.add(`"type":"session.thread_status_terminated","session_thread_id":"t%d"`, n)
		log.add(`"type":%q,"evaluated_permission":"allow"`, CustomType)
		log.add(`"type":"user.custom_tool_result","custom_tool_use_id":"e%d"`, len(log)-1)
		log.add(`"type":"agent.tool_result","tool_use_id":"unknown%d"`, n)
		log.add(`"type":"session.status_idle","stop_reason":{"type":"requires_action","event_ids":["never%d"]}`, n)
	}
	for range 10_000 { // with async tools, no idle need ever come
		log.add(`"type":%q,"evaluated_permission":"deny"`, CustomType)
	}
	for i := range log {
		table.See(&log[i])
	}
	if len(table.records) > 1100 || len(table.stops.threads) > maxThreads || len(table.Waiting()) > 0 {
		t.Errorf("it has %d records, %d threads and %d calls that wait", len(table.records), len(table.stops.threads), len(table.Waiting()))
	}
}
