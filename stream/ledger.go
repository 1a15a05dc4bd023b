package stream

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/calls"
	"github.com/agentstream/agentstream/internal/turn"
)

const (
	// ledgerTTL is how long a Client remembers what it sent.
	ledgerTTL = defaultTimeLimit
	// maxSent is how many inputs it remembers for one session.
	maxSent = 1024
	// maxSessions is how many sessions it remembers a total or a stamp of.
	maxSessions = 10_000
)

// A ledger remembers a Client's recent inputs, which the list may not show yet.
type ledger struct {
	mu     sync.Mutex
	inputs map[string][]sentInput // by session id, oldest first
	totals map[string]snapshot    // by session id
	swept  time.Time

	courses stamps // of a job's event or a verdict
	idles   stamps
}

type sentInput struct {
	turn.Sent
	answer *backfill.Event // nil unless it is for a tool call
}

func sentInputOf(e *backfill.Event) sentInput {
	in := sentInput{Key: e.Identity(), Kind: e.Kind}
	if e.Answers != 0 {
		if in.answer = new(*e); e.Type != "user.tool_confirmation" {
			in.answer.Raw = nil // a result can be large
		}
	}
	return in
}

// tell tells a table of this Client's answers to the calls that it shows waiting, and reports whether there were any.
func (g *ledger) tell(session string, table *calls.Table) (told bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, in := range g.inputs[session] {
		if in.answer != nil && table.State(in.answer.Answers).Waits() {
			told = true
			table.Sent(in.answer)
		}
	}
	return told
}

// swapTotal records the newest session.usage that a turn has had, and returns the one before.
func (g *ledger) swapTotal(session string, total snapshot) snapshot {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.totals == nil || len(g.totals) >= maxSessions {
		g.totals = map[string]snapshot{}
	}
	before := g.totals[session]
	g.totals[session] = total
	return before
}

// stamps has, by the name of each log, the newest stamp of some kind of event that a loop has yielded.
type stamps struct {
	mu     sync.Mutex
	newest map[string]int64
}

func (s *stamps) raise(log string, stamp int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stamp > s.newest[log] {
		if s.newest == nil || len(s.newest) >= maxSessions {
			s.newest = map[string]int64{}
		}
		s.newest[log] = stamp
	}
}

// get returns 0 if there has been none.
func (s *stamps) get(log string) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newest[log]
}

func (g *ledger) record(session string, in sentInput) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if in.At = time.Now(); in.At.Sub(g.swept) > time.Minute {
		g.swept = in.At
		maps.DeleteFunc(g.inputs, func(_ string, inputs []sentInput) bool { return in.At.Sub(inputs[len(inputs)-1].At) > ledgerTTL })
	}
	if g.inputs == nil {
		g.inputs = map[string][]sentInput{}
	}
	inputs := g.inputs[session]
	g.inputs[session] = append(inputs[max(0, len(inputs)-maxSent):], in)
}

// settle records that an input has been taken up. A new session's input has no known id.
func (g *ledger) settle(session string, key backfill.Key, kind backfill.Kind, stamp int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for i := range g.inputs[session] {
		in := &g.inputs[session][i]
		if in.Stamp == 0 && !in.Unsure && (in.Key == key || in.Key == 0 && in.Kind == kind) {
			in.Stamp = stamp
		}
	}
}

func (g *ledger) all(session string) []sentInput {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.inputs[session])
}

// has reports whether this Client has had an input accepted.
func (g *ledger) has(session string, key backfill.Key) bool {
	return key != 0 && slices.ContainsFunc(g.all(session), func(in sentInput) bool { return in.Key == key })
}

// since returns the inputs sent to a session from a time on.
func (g *ledger) since(session string, from time.Time) (inputs []turn.Sent) {
	for _, in := range g.all(session) {
		if !in.At.Before(from) {
			inputs = append(inputs, in.Sent)
		}
	}
	return inputs
}
