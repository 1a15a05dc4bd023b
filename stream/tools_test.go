package stream_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentstream/agentstream/internal/pace"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// A toolbox makes tools that take some time and return their own names, and records their runs.
type toolbox struct {
	takes time.Duration

	mu            sync.Mutex
	runs          []string
	running, most int
	cancelled     int
}

func (b *toolbox) tools(names ...string) stream.Option {
	tools := map[string]stream.ToolFunc{}
	for _, name := range names {
		tools[name] = b.run
	}
	return stream.Tools(tools)
}

func (b *toolbox) run(ctx context.Context, call stream.ToolCall) (any, error) {
	b.mu.Lock()
	b.runs, b.running = append(b.runs, call.Name), b.running+1
	b.most = max(b.most, b.running)
	b.mu.Unlock()
	_ = pace.Sleep(ctx, b.takes)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.running--; ctx.Err() != nil {
		b.cancelled++
	}
	return call.Name, ctx.Err()
}

func (b *toolbox) ran() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(slices.Values(b.runs))
}

// calling is an agent that calls custom tools, and says what came of them.
func calling(names ...string) func(*streamtest.Turn) {
	return func(t *streamtest.Turn) {
		var tools []streamtest.Tool
		for _, name := range names {
			tools = append(tools, streamtest.Tool{Name: name, Custom: true, Input: `{"n":2}`})
		}
		t.Say(fmt.Sprint(t.Use(0, tools...)))
	}
}

func oneTool(f stream.ToolFunc) stream.Option {
	return stream.Tools(map[string]stream.ToolFunc{"a": f})
}

// A process is a Client that can die: from then on it reaches neither the API nor the store.
type process struct {
	*stream.Session
	store     stream.Store
	dead      atomic.Bool
	storeDown atomic.Bool
}

var errCutOff = errors.New("cut off")

func (p *process) CompareAndSwap(ctx context.Context, key, old, value string, ttl time.Duration) (string, error) {
	if p.dead.Load() || p.storeDown.Load() {
		return "", errCutOff
	}
	return p.store.CompareAndSwap(ctx, key, old, value, ttl)
}

// process starts one. afterPost, if not nil, is called when a POST has had its reply.
func (w *world) process(store stream.Store, afterPost func(*process)) *process {
	p := &process{store: store}
	p.Session = w.connect(func(cfg *stream.Config) {
		cfg.Store = p
		through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			if p.dead.Load() {
				return nil, errCutOff
			}
			if r.Method == http.MethodPost && afterPost != nil {
				defer afterPost(p)
			}
			return next.RoundTrip(r)
		})(cfg)
	})
	return p
}

func TestWhatAToolReturns(t *testing.T) {
	type args struct{ N int }
	returning := func(value any, err error) stream.ToolFunc {
		return func(context.Context, stream.ToolCall) (any, error) { return value, err }
	}
	for name, tc := range map[string]struct {
		tool stream.ToolFunc
		want string
	}{
		"a string":        {returning("<b>", nil), "true <b>"},
		"nothing":         {returning(nil, nil), "true "},
		"a value":         {returning(map[string]any{"a": "<b>"}, nil), `true {"a":"<b>"}`},
		"raw JSON":        {returning(json.RawMessage("[1,\n2]"), nil), "true [1,2]"},
		"not JSON":        {returning(func() {}, nil), "false The tool ran, but its result cannot be written as JSON"},
		"too large":       {returning(strings.Repeat("a", 33<<20), nil), "false The tool ran, but its result could not be delivered"},
		"an error":        {returning("ignored", errors.New("no such city")), "false no such city}"},
		"a panic":         {func(context.Context, stream.ToolCall) (any, error) { panic("SECRET") }, "false The tool failed unexpectedly.}"},
		"an exit":         {func(context.Context, stream.ToolCall) (any, error) { runtime.Goexit(); return nil, nil }, "false The tool failed unexpectedly.}"},
		"typed":           {stream.Typed(func(_ context.Context, in args) (args, error) { return args{in.N * 2}, nil }), `true {"N":4}`},
		"typed wrongly":   {stream.Typed(func(context.Context, struct{ N string }) (int, error) { panic("not called") }), "false the input does not fit"},
		"past its time":   {(&toolbox{takes: time.Hour}).run, "false The tool timed out after 5m0s."},
		"deaf to its end": {func(context.Context, stream.ToolCall) (any, error) { time.Sleep(6 * time.Minute); return "late", nil }, "false The tool timed out"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, streamtest.Options{Agent: calling("a")}, func(w *world) {
				var log bytes.Buffer
				w.session = w.connect(func(cfg *stream.Config) { cfg.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
				if got := w.ask(stream.Message("hi"), oneTool(tc.tool)).Text; !strings.HasPrefix(got, "[{"+tc.want) {
					t.Errorf("got %.200q, want %q", got, tc.want)
				}
				equal(t, name == "a panic", strings.Contains(log.String(), "SECRET"))
				time.Sleep(time.Minute)
			})
		})
	}
	inWorld(t, streamtest.Options{Agent: calling("a")}, func(w *world) {
		got := w.all(w.session.Turn(w.Context(), stream.Message("hi"), oneTool(returning(stream.ImageURL("https://example.com/a.png"), nil))))
		result := got[slices.Index(types(got), "user.custom_tool_result")]
		equal(t, true, strings.HasPrefix(string(result.Raw), `{"content":[{"source":{"type":"url","url":"https://example.com/a.png"},"type":"image"}]`))
	})
}

func TestToolsRunInParallelWithinTheirBound(t *testing.T) {
	for limit, most := range map[int]int{0: 8, 3: 3} {
		inWorld(t, streamtest.Options{Agent: calling(slices.Repeat([]string{"a"}, 24)...)}, func(w *world) {
			box := toolbox{takes: time.Minute}
			w.ask(stream.Message("hi"), box.tools("a"), stream.ToolLimits(limit, 2*time.Minute))
			equal(t, []int{24, most, 0}, []int{len(box.ran()), box.most, box.cancelled})
			w.wantWithin(time.Duration(24/most)*time.Minute + time.Second)
		})
	}
}

func TestTurnWithToolsCostsOneRead(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: calling("a")}, func(w *world) {
		for n := range 3 {
			equal(t, "[{true a}]", w.ask(stream.Message("hi"), new(toolbox).tools("a")).Text)
			equal(t, n+1, w.server.Stats().Reads())
		}
	})
}

func TestToolIsCancelledWhenItsCallIsOver(t *testing.T) {
	for name, end := range map[string]func(id string) stream.Input{
		"an interrupt":     func(string) stream.Input { return stream.Interrupt() },
		"another's result": func(id string) stream.Input { return stream.CustomToolResult(id, "theirs") },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, streamtest.Options{Agent: calling("a")}, func(w *world) {
				box := toolbox{takes: time.Hour}
				w.after(time.Second, func() { _, _ = w.connect(nil).Send(w.Context(), end(w.fake.Log()[3].ID)) })
				w.after(2*time.Second, w.fake.Archive)
				w.send(stream.Message("hi"))
				for e, err := range w.session.Events(w.Context(), box.tools("a"), stream.Follow()) {
					equal(t, nil, err)
					if e.Type == "session.status_terminated" {
						box.mu.Lock()
						equal(t, 1, box.cancelled)
						box.mu.Unlock()
					}
				}
				equal(t, 2, w.server.Stats().Sends)
			})
		})
	}
}

func TestToolsWaitForAConfirmationAndLeaveOtherNamesAlone(t *testing.T) {
	inWorld(t, streamtest.Options{ListLag: 4 * time.Second, Agent: func(t *streamtest.Turn) {
		t.Say(fmt.Sprint(t.Use(0, streamtest.Tool{Name: "a", Custom: true}, streamtest.Tool{Name: "b", Custom: true, Ask: true}, streamtest.Tool{Name: "theirs", Custom: true})))
	}}, func(w *world) {
		box := toolbox{takes: 3 * time.Minute}
		tools := box.tools("a", "b")
		result := w.ask(stream.Message("hi"), tools)
		equal(t, []any{[]string{"a"}, []string{"confirm b", "run theirs"}, "requires_action"}, []any{box.ran(), wants(result.Pending), result.StopReason})

		time.Sleep(5 * time.Hour)
		w.session = w.connect(nil)
		result = w.ask(stream.Allow(result.Pending[0].ID), tools)
		equal(t, []any{[]string{"a", "b"}, []string{"run theirs"}}, []any{box.ran(), wants(result.Pending)})

		w.session = w.connect(nil)
		equal(t, "[{true a} {true b} {true 42}]", w.ask(stream.CustomToolResult(result.Pending[0].ID, "42"), tools).Text)
		equal(t, []string{"a", "b"}, box.ran())
	})
}

func TestToolsAnswerTheCallThatTheirOwnPromptIsQueuedBehind(t *testing.T) {
	inWorld(t, streamtest.Options{AsyncTools: true, Agent: func(t *streamtest.Turn) {
		if t.Message == "first" {
			wait := t.Start(streamtest.Tool{Name: "a", Custom: true})
			t.Wait(time.Hour / 6)
			t.Say(fmt.Sprint(wait()))
		}
	}}, func(w *world) {
		w.send(stream.Message("first"))
		time.Sleep(time.Minute)
		equal(t, "[{true a}]", w.ask(stream.Message("second"), new(toolbox).tools("a")).Text)
	})
}

func TestLoopsThatShareAStoreRunACallOnce(t *testing.T) {
	for _, shared := range []string{"a Client", "a Store"} {
		inWorld(t, streamtest.Options{Agent: calling("a", "b"), ListLag: 5 * time.Second}, func(w *world) {
			store, box := stream.NewMemoryStore(), toolbox{takes: 2 * time.Minute}
			cursor := w.send(stream.Message("hi"))[0].Cursor()
			var loops sync.WaitGroup
			for n := range 6 {
				session := w.session
				if shared == "a Store" {
					session = w.process(store, nil).Session
				}
				loops.Go(func() {
					time.Sleep(time.Duration(n) * 25 * time.Second) // the last sees the calls, and not yet their results
					result, err := session.Ask(w.Context(), stream.Input{}, stream.After(cursor), box.tools("a", "b"))
					equal(t, []any{"[{true a} {true b}]", error(nil)}, []any{result.Text, err})
				})
			}
			loops.Wait()
			equal(t, []any{[]string{"a", "b"}, 3}, []any{box.ran(), w.server.Stats().Sends})
		})
	}
}

func TestCallWhoseHolderDiesIsNotRunAgain(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: calling("a")}, func(w *world) {
		store, box := stream.NewMemoryStore(), toolbox{takes: time.Hour}
		first := w.process(store, nil)
		ctx, cancel := context.WithCancel(w.Context())
		w.after(time.Minute, func() { first.dead.Store(true); cancel() })
		result, _ := first.Ask(ctx, stream.Message("hi"), box.tools("a"))
		w.session = w.process(store, nil).Session
		if got := w.ask(stream.Input{}, stream.After(result.Cursor), box.tools("a")).Text; !strings.Contains(got, "false") || !strings.Contains(got, "outcome is unknown") {
			t.Errorf("got %q", got)
		}
		equal(t, []string{"a"}, box.ran())
		w.wantWithin(80 * time.Second)
	})
}

func TestLeavingALoopEndsItsToolsAndTellsTheAgent(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: calling("a")}, func(w *world) {
		box := toolbox{takes: time.Hour}
		_, err := w.session.Ask(w.Context(), stream.Message("hi"), box.tools("a"), stream.TimeLimit(time.Minute))
		wantError(t, err, stream.ErrTimeLimit)
		equal(t, []int{0, 1, 1}, []int{box.running, box.cancelled, w.count("user.custom_tool_result")})
	})
}

func TestResultIsRetriedUntilItLands(t *testing.T) {
	for _, outage := range []time.Duration{10 * time.Minute, 30 * time.Minute} { // within the loop's time limit, and past it
		var until atomic.Int64
		inWorld(t, streamtest.Options{Agent: calling("a"), Fault: func(op streamtest.Op) (fault streamtest.Fault) {
			if op == streamtest.OpSend && time.Now().UnixNano() < until.Load() {
				fault.Status = 503
			}
			return fault
		}}, func(w *world) {
			box := toolbox{takes: 2 * time.Second}
			w.after(time.Second, func() { until.Store(time.Now().Add(outage).UnixNano()) })
			result, err := w.session.Ask(w.Context(), stream.Message("hi"), box.tools("a"))
			if outage > 20*time.Minute {
				wantError(t, err, stream.ErrTimeLimit)
				result = w.ask(stream.Input{}, stream.After(result.Cursor), box.tools("a"))
			}
			equal(t, []any{"[{true a}]", []string{"a"}}, []any{result.Text, box.ran()})
		})
	}
}

func TestResultThatIsRefusedForGoodEndsTheLoop(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: calling("a")}, func(w *world) {
		w.server.Inject(streamtest.OpSend, streamtest.Fault{}, streamtest.Fault{Status: 403})
		_, err := w.session.Ask(w.Context(), stream.Message("hi"), new(toolbox).tools("a"))
		equal(t, []any{403, false}, []any{statusOf(err), errors.Is(err, stream.ErrNotSent)})
	})
}

func TestNothingRunsWhileTheStoreIsDownAndReadingGoesOn(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: calling("a")}, func(w *world) {
		p, box := w.process(stream.NewMemoryStore(), nil), new(toolbox)
		p.storeDown.Store(true)
		w.after(time.Minute, func() { w.emit(updated) })
		var got []stream.Event
		for e, err := range p.Turn(w.Context(), stream.Message("hi"), box.tools("a")) {
			equal(t, nil, err)
			if got = append(got, e); e.Type == "session.updated" {
				equal(t, 0, len(box.ran()))
				p.storeDown.Store(false)
			}
		}
		equal(t, []string{"hi", "a", "[{true a}]"}, texts(got))
	})
}

func TestSlowLoopDoesNotStartACallThatIsAlreadyOver(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		var box toolbox
		w.emit(running)
		for i, event := range []string{thought, custom("a", "allow"), interrupt, idle("end_turn")} {
			w.after(time.Duration(i+1)*time.Second, func() { w.emit(event) })
		}
		for e, err := range w.session.Events(w.Context(), box.tools("a")) {
			equal(t, nil, err)
			if e.Type == "agent.thinking" {
				time.Sleep(time.Minute)
			}
		}
		equal(t, 0, len(box.ran()))
	})
}

func TestCallOfAnArchivedSessionIsNotRun(t *testing.T) {
	for how := range streamtest.TerminatedConflict + 1 {
		inWorld(t, streamtest.Options{Terminated: how}, func(w *world) {
			var box toolbox
			w.emit(running, custom("a", "allow"), blocked("a"))
			w.fake.Archive()
			equal(t, "session.status_terminated", last(w.all(w.session.Events(w.Context(), box.tools("a")))).Type)
			equal(t, 0, len(box.ran()))
		})
	}
}

func TestToolThatWasHeldUpStartsOnlyIfItsCallStillWaits(t *testing.T) {
	var readsDown atomic.Bool
	opts := streamtest.Options{Agent: calling("a", "a", "a"), Fault: func(op streamtest.Op) (fault streamtest.Fault) {
		if op != streamtest.OpSend && readsDown.Load() {
			fault.Status = 503
		}
		return fault
	}}
	t.Run("by the others, in a slow loop", func(t *testing.T) {
		inWorld(t, opts, func(w *world) {
			box := toolbox{takes: 10 * time.Second}
			w.after(5*time.Second, func() { w.send(stream.Interrupt()) })
			for e, err := range w.session.Turn(w.Context(), stream.Message("hi"), box.tools("a"), stream.ToolLimits(1, 0)) {
				if equal(t, nil, err); e.Type == "session.status_idle" {
					time.Sleep(time.Minute)
				}
			}
			equal(t, []string{"a"}, box.ran())
		})
	})
	t.Run("by the store, in a gap", func(t *testing.T) {
		inWorld(t, opts, func(w *world) {
			p, box := w.process(stream.NewMemoryStore(), nil), new(toolbox)
			p.storeDown.Store(true)
			w.after(time.Second, func() { readsDown.Store(true); w.fake.Drop(streamtest.DropEOF) })
			w.after(20*time.Second, func() { w.send(stream.Interrupt()); p.storeDown.Store(false) })
			w.after(2*time.Minute, func() { readsDown.Store(false) })
			result, err := p.Ask(w.Context(), stream.Message("hi"), box.tools("a"))
			equal(t, []any{true, 0, error(nil)}, []any{result.Interrupted, len(box.ran()), err})
		})
	})
}

func TestMessageGetsPastCallsThatItsToolsCanAnswer(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: func(t *streamtest.Turn) {
		if t.Message == "first" {
			calling("a", "b")(t)
		}
		t.Say("re: " + t.Message)
	}}, func(w *world) {
		var box toolbox
		w.ask(stream.Message("first"))
		_, err := w.session.Ask(w.Context(), stream.Message("second"), box.tools("a"))
		wantError(t, err, stream.ErrNotSent)
		equal(t, "re: second", w.ask(stream.Message("second"), box.tools("a", "b"), stream.Once("job")).Text)
		equal(t, []any{[]string{"a", "b"}, 2}, []any{box.ran(), w.count("user.message")})
	})
}

func TestResultForASessionThatWasArchivedUnseenIsSentOnce(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: calling("a")}, func(w *world) {
		w.after(time.Second, func() { w.fake.Drop(streamtest.DropSilence); w.fake.Archive() })
		_, err := w.session.Ask(w.Context(), stream.Message("hi"), (&toolbox{takes: 2 * time.Second}).tools("a"))
		wantError(t, err, stream.ErrStopped, stream.ErrTerminated)
		equal(t, 2, w.server.Stats().Sends)
	})
}

func TestCallThatOutlivesATurnInAGapIsAnswered(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: func(t *streamtest.Turn) {
		t.Wait(time.Second)
		t.Session.Drop(streamtest.DropEOF)
		t.Start(streamtest.Tool{Name: "a", Custom: true})
		t.Fail("exhausted", "overloaded")
	}}, func(w *world) {
		w.session = w.connect(through(delayed(50 * time.Millisecond)))
		_, err := w.session.Ask(w.Context(), stream.Message("hi"), new(toolbox).tools("a"))
		wantError(t, err, stream.ErrStopped)
		equal(t, 1, w.count("user.custom_tool_result"))
	})
}

func TestLoopReadsTheListAfterALongToolBeforeItGivesUp(t *testing.T) {
	var listDown atomic.Bool
	inWorld(t, streamtest.Options{
		Agent: func(t *streamtest.Turn) { t.Say(t.Use(0, streamtest.Tool{Name: "a", Custom: true, Ask: true})[0].Text) },
		Fault: func(op streamtest.Op) (fault streamtest.Fault) {
			if op == streamtest.OpList && listDown.Load() {
				fault.Status = 503
			}
			return fault
		},
	}, func(w *world) {
		call := w.ask(stream.Message("hi")).Pending[0]
		w.after(170*time.Second, func() { listDown.Store(true); w.fake.Drop(streamtest.DropSilence) })
		w.after(6*time.Minute, func() { listDown.Store(false) })
		equal(t, "a", w.ask(stream.Allow(call.ID), (&toolbox{takes: 3 * time.Minute}).tools("a")).Text)
	})
}

func TestAskFinishesABlockedTurnThatTheListDoesNotShowYet(t *testing.T) {
	inWorld(t, streamtest.Options{ListLag: 3 * time.Second, Agent: func(turn *streamtest.Turn) {
		if turn.Message == "first" {
			turn.Use(0, streamtest.Tool{Name: "pay", Custom: true})
		}
		turn.Say("done: " + turn.Message)
	}}, func(w *world) {
		w.send(stream.Message("first"))
		time.Sleep(300 * time.Millisecond)
		pay := stream.Tools(map[string]stream.ToolFunc{"pay": func(context.Context, stream.ToolCall) (any, error) { return "paid", nil }})
		result, err := w.connect(nil).Ask(w.Context(), stream.Message("second"), pay)
		equal(t, []any{"done: second", nil}, []any{result.Text, err})
	})
}

func TestTypedFillsAFieldHoweverItsWordsAreJoined(t *testing.T) {
	type input struct {
		OlderThanDays int
		Tagged        string `json:"a_b"`
	}
	echo := stream.Typed(func(_ context.Context, in input) (input, error) { return in, nil })
	got, err := echo(t.Context(), stream.ToolCall{Input: []byte(`{"older_than_days":30,"a_b":"x","other":null}`)})
	equal(t, []any{input{30, "x"}, nil}, []any{got, err})
}
