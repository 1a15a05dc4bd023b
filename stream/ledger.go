package stream

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/agentstream/agentstream/backfill"
)

// ledgerTTL is how long a Client remembers what it sent.
const ledgerTTL = defaultTimeLimit

// A ledger remembers a Client's recent inputs, which the list may not show yet.
type ledger struct {
	mu    sync.Mutex
	books map[string]*book // by session id
	swept time.Time
}

type book struct {
	inputs  []sentInput
	sending int
	// An echo can beat the reply that names it, so while a send is under way the
	// stamps of processed inputs are kept.
	echoes map[backfill.Key]int64
}

type sentInput struct {
	key     backfill.Key // 0 if the id is not known
	kind    kind
	unsure  bool   // it may not have landed
	answers string // the id of a tool call
	at      time.Time
	stamp   int64 // set once a loop has seen it processed
}

func sentInputOf(e *Event) sentInput {
	return sentInput{key: e.identity(), kind: e.kind, answers: answeredCall(e)}
}

// begin starts a send, which end must finish.
func (g *ledger) begin(session string) *book {
	g.mu.Lock()
	defer g.mu.Unlock()
	if now := time.Now(); now.Sub(g.swept) > time.Minute {
		g.swept = now
		maps.DeleteFunc(g.books, func(_ string, b *book) bool {
			b.inputs = slices.DeleteFunc(b.inputs, func(in sentInput) bool { return now.Sub(in.at) > ledgerTTL })
			return len(b.inputs) == 0 && b.sending == 0
		})
	}
	b := g.books[session]
	if b == nil {
		if g.books == nil {
			g.books = map[string]*book{}
		}
		b = &book{}
		g.books[session] = b
	}
	b.sending++
	return b
}

func (g *ledger) end(b *book, inputs ...sentInput) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, in := range inputs {
		in.at, in.stamp = time.Now(), b.echoes[in.key]
		b.inputs = append(b.inputs, in)
	}
	b.inputs = b.inputs[max(0, len(b.inputs)-maxQueued):]
	if b.sending--; b.sending == 0 {
		b.echoes = nil
	}
}

// record notes an input that did not go through Send.
func (g *ledger) record(session string, in sentInput) { g.end(g.begin(session), in) }

// settle records that an input has been processed.
func (g *ledger) settle(session string, e *Event) {
	key := e.identity()
	g.mu.Lock()
	defer g.mu.Unlock()
	b := g.books[session]
	if b == nil {
		return
	}
	for i := range b.inputs {
		in := &b.inputs[i]
		if in.stamp == 0 && (in.key == key || in.key == 0 && !in.unsure && in.kind == e.kind) {
			in.stamp = e.stamp
		}
	}
	if b.sending > 0 {
		if b.echoes == nil {
			b.echoes = map[backfill.Key]int64{}
		}
		b.echoes[key] = e.stamp
	}
}

// since returns the inputs sent to a session from a time on.
func (g *ledger) since(session string, from time.Time) (inputs []sentInput) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if b := g.books[session]; b != nil {
		for _, in := range b.inputs {
			if !in.at.Before(from) {
				inputs = append(inputs, in)
			}
		}
	}
	return inputs
}
