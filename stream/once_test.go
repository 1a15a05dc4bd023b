package stream_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentstream/agentstream/internal/storetest"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// counting is an agent that numbers its answers.
func counting(t *streamtest.Turn) {
	n := 0
	for _, e := range t.Session.Log() {
		if e.Type == "session.status_running" {
			n++
		}
	}
	t.Wait(time.Second)
	t.Say(fmt.Sprint("answer ", n))
}

var yes = stream.Message("yes")

func TestRepeatSendsNothingAndFollowsTheFirstTurn(t *testing.T) {
	for _, opts := range []streamtest.Options{
		{ListLag: 3 * time.Second},
		{StampAfterTurn: true, InsertionOrder: true, Echo: streamtest.EchoUnstamped, ClockSkew: time.Hour},
	} {
		opts.Agent = counting
		inWorld(t, opts, func(w *world) {
			store := stream.NewMemoryStore()
			w.ask(yes)
			var repeats sync.WaitGroup
			for range 10 {
				p := w.process(store, nil)
				repeats.Go(func() {
					got, err := collect(t, p.Turn(w.Context(), yes, stream.Once("job")))
					equal(t, []any{[]string{"yes", "answer 2"}, error(nil)}, []any{texts(got), err})
				})
			}
			repeats.Wait()
			w.session = w.process(store, nil).Session
			equal(t, "answer 3", w.ask(yes, stream.Once("another job")).Text)
			time.Sleep(24 * time.Hour)
			w.fake.Archive()
			equal(t, "answer 2", w.ask(yes, stream.Once("job")).Text)

			_, err := w.session.Ask(w.Context(), stream.Message("no"), stream.Once("job"))
			wantError(t, err, stream.ErrNotSent, stream.ErrKeyReused)
			equal(t, 3, w.server.Stats().Sends)
		})
	}
}

func TestRepeatFindsItsTurnBehindMoreThanItCanHold(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: counting}, func(w *world) {
		w.ask(yes, stream.Once("job"))
		for range 3000 {
			time.Sleep(time.Second)
			w.emit(running, message(strings.Repeat("a", 4000)), idle("end_turn"))
		}
		equal(t, "answer 1", w.ask(yes, stream.Once("job")).Text)
	})
}

// dieAtPost has a process ask, and die once its POST has met a fault.
func (w *world) dieAtPost(store stream.Store, fault streamtest.Fault, opts ...stream.Option) {
	ctx, cancel := context.WithTimeout(w.Context(), time.Second)
	defer cancel()
	w.server.Inject(streamtest.OpSend, fault)
	p := w.process(store, func(p *process) { p.dead.Store(true) })
	_, _ = p.Ask(ctx, yes, opts...)
}

func TestRepeatAfterTheSenderDiedAroundItsPost(t *testing.T) {
	for name, fault := range map[string]streamtest.Fault{
		"it landed": {}, "its reply was lost": {Reset: true, Landed: true}, "it did not land": {Reset: true},
	} {
		for _, lag := range []time.Duration{0, 9 * time.Second, 2 * time.Minute} {
			for _, wait := range []time.Duration{0, 24 * time.Hour} {
				t.Run(fmt.Sprint(name, ", lag ", lag, ", after ", wait), func(t *testing.T) {
					inWorld(t, streamtest.Options{Agent: counting, ListLag: lag, ClockSkew: -time.Hour, FilterHidesQueue: true}, func(w *world) {
						store := stream.NewMemoryStore()
						w.session = w.process(store, nil).Session
						w.ask(yes, stream.Once("an earlier job"))
						w.dieAtPost(store, fault, stream.Once("job"))
						time.Sleep(wait)
						equal(t, "answer 2", w.ask(yes, stream.Once("job")).Text)
						equal(t, "answer 2", w.ask(yes, stream.Once("job")).Text)
						equal(t, 2, w.count("user.message"))
						if lag < time.Minute {
							w.wantWithin(wait + 110*time.Second)
						}
					})
				})
			}
		}
	}
}

func TestOthersMessagesAreNotTakenForOneThatDidNotLand(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: counting}, func(w *world) {
		store := stream.NewMemoryStore()
		w.ask(yes) // just before, with no key
		w.dieAtPost(store, streamtest.Fault{Reset: true}, stream.Once("job"))
		w.session = w.process(store, nil).Session
		w.ask(yes, stream.Once("another job")) // just after, with one
		time.Sleep(time.Hour)
		w.ask(yes) // long after, with none
		equal(t, "answer 4", w.ask(yes, stream.Once("job")).Text)
	})
}

func TestOnceGetsPastUnclearFailuresByItself(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: counting}, func(w *world) {
		w.server.Inject(streamtest.OpSend, streamtest.Fault{Status: 503}, streamtest.Fault{Status: 429}, streamtest.Fault{Hang: true, Landed: true})
		equal(t, "answer 1", w.ask(yes, stream.Once("job")).Text)
		equal(t, 1, w.count("user.message"))

		w.server.Inject(streamtest.OpSend, streamtest.Fault{Status: 503})
		_, err := w.session.Ask(w.Context(), yes, stream.Once("second"), stream.TimeLimit(time.Minute))
		wantError(t, err, stream.ErrUnknownOutcome, stream.ErrTimeLimit)
	})
}

func TestKeyOfARefusedInputIsFreeAtOnce(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.server.Inject(streamtest.OpSend, streamtest.Fault{Status: 400})
		_, err := w.session.Ask(w.Context(), yes, stream.Once("job"))
		wantError(t, err, stream.ErrNotSent)
		equal(t, "You said: no", w.ask(stream.Message("no"), stream.Once("job")).Text)
		w.wantWithin(time.Second)
	})
}

func TestOnceSendsNothingWhileTheStoreIsDown(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: counting}, func(w *world) {
		p := w.process(stream.NewMemoryStore(), func(p *process) { p.storeDown.Store(true) })
		w.session = p.Session
		equal(t, "answer 1", w.ask(yes, stream.Once("job")).Text) // it went down after the POST
		_, err := p.Ask(w.Context(), yes, stream.Once("another job"))
		wantError(t, err, stream.ErrNotSent, errCutOff)
		p.storeDown.Store(false)
		equal(t, []any{"answer 1", 1}, []any{w.ask(yes, stream.Once("job")).Text, w.server.Stats().Sends})
	})
}

// preset is a store whose every key, until it is written, holds a record.
type preset struct {
	stream.Store
	records map[string]string // by kind of key
}

func (p preset) CompareAndSwap(ctx context.Context, key, old, value string, ttl time.Duration) (string, error) {
	if record := p.records[strings.Split(key, ":")[1]]; record != "" {
		_, _ = p.Store.CompareAndSwap(ctx, key, "", record, time.Hour)
	}
	return p.Store.CompareAndSwap(ctx, key, old, value, ttl)
}

// watched is a store that notes the keys that it is given.
type watched struct {
	stream.Store
	keys *sync.Map
}

func (r watched) CompareAndSwap(ctx context.Context, key, old, value string, ttl time.Duration) (string, error) {
	r.keys.Store(key, true)
	return r.Store.CompareAndSwap(ctx, key, old, value, ttl)
}

// What is in a Store outlives a release, so these keys and records must always be understood.
func TestStoreFormatVersion1(t *testing.T) {
	with := func(w *world, store stream.Store) {
		w.session = w.connect(func(cfg *stream.Config) { cfg.Store = store })
	}
	inWorld(t, streamtest.Options{Agent: calling("a")}, func(w *world) {
		keys := new(sync.Map)
		with(w, watched{stream.NewMemoryStore(), keys})
		w.ask(yes, stream.Once("job"), new(toolbox).tools("a"))
		for _, key := range []string{
			"agentstream:call:iUVGleHmMLNzZRRWlkSbpc0t", "agentstream:call-lease:iUVGleHmMLNzZRRWlkSbpc0t",
			"agentstream:once:sIgBhjQWUsHO1j8zTFESZKPO", "agentstream:once-lease:YqrjeelBUiYbplQ6VNr3nvU3", "agentstream:input:CFSA9WmN1nifGdPimr5NUCbV",
		} {
			if _, ok := keys.Load(key); !ok {
				t.Errorf("no key %s", key)
			}
		}
	})
	for record, want := range map[string]string{
		`{"v":1,"owner":"dead"}`: "outcome is unknown",
		`{"v":1,"owner":"dead","result":[{"type":"user.custom_tool_result","custom_tool_use_id":"a","content":[{"type":"text","text":"kept"}]}]}`: "kept",
		`{"v":1,"answered":true}`: "time limit",
		`{"v":2}`:                 "version 2",
		`not JSON`:                "damaged",
	} {
		inWorld(t, streamtest.Options{}, func(w *world) {
			with(w, preset{stream.NewMemoryStore(), map[string]string{"call": record}})
			w.emit(running, custom("a", "allow"))
			var box toolbox
			got, err := collect(t, w.session.Events(w.Context(), box.tools("a"), stream.TimeLimit(time.Minute)))
			if text := fmt.Sprint(texts(got), err); !strings.Contains(text, want) || len(box.ran()) > 0 {
				t.Errorf("%s: got %s, and ran %v", record, text, box.ran())
			}
		})
	}
	for _, fields := range []string{`"ids":["first"]`, `"skew":-1000,"owner":"dead","twins":[7]`} {
		inWorld(t, streamtest.Options{}, func(w *world) {
			with(w, preset{stream.NewMemoryStore(), map[string]string{"once": `{"v":1,"content":"bceGPOdHTPZ6VqXBkzGMI25t","at":946684800000000,` + fields + `}`}})
			w.emit(running, `{"id":"first","type":"user.message","content":[{"type":"text","text":"yes"}]}`, message("then"), idle("end_turn"))
			equal(t, []any{"then", 0}, []any{w.ask(yes, stream.Once("job")).Text, w.server.Stats().Sends})
		})
	}
}

func TestMemoryStore(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) { storetest.Run(w.T, stream.NewMemoryStore()) })
}

func TestFullMemoryStoreForgetsNothing(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		store, value := stream.NewMemoryStore(), strings.Repeat("a", 1<<20)
		put := func(key int) error {
			_, err := store.CompareAndSwap(w.Context(), fmt.Sprint(key), "", value, time.Hour)
			return err
		}
		n := 0
		for n < 1000 && put(n) == nil {
			n++
		}
		first, err := store.CompareAndSwap(w.Context(), "0", "", "", 0)
		equal(t, []any{255, len(value), error(nil)}, []any{n, len(first), err})
		time.Sleep(time.Hour)
		equal(t, nil, put(n))
	})
}
