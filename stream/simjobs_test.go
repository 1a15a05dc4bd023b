package stream_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentstream/agentstream/internal/pace"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// TestSimulationOfJobs checks promise 4. Workers on several Clients ask with Once and Tools,
// under the simulation's faults and with a store that fails. They die, and start again.
func TestSimulationOfJobs(t *testing.T) {
	simulate(t, *simRuns/4, func(t *testing.T, seed uint64) {
		j := &jobs{sim: newSim(t, seed), store: stream.NewMemoryStore(), runs: map[string]int{}}
		j.run()
	})
}

type jobs struct {
	*sim
	store       stream.Store
	deaths      int // in percent of workers
	storeFaults int // of its calls

	mu    sync.Mutex
	runs  map[string]int // by call id
	trace []string
}

func (j *jobs) note(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.trace = append(j.trace, time.Now().UTC().Format("04:05.000 ")+fmt.Sprintf(format, args...))
}

func (j *jobs) fail(format string, args ...any) {
	var log []string
	for _, e := range j.session.Log() {
		log = append(log, fmt.Sprintf("%s %.200s", e.ProcessedAt.Add(-j.opts.ClockSkew).Format("04:05.000"), e.Raw))
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.sim.fail("jobs", fmt.Sprintf("%s\nweather: %+v\noptions: %+v\nworkers:\n  %s\nlog:\n  %s",
		fmt.Sprintf(format, args...), j.weather, j.opts, strings.Join(j.trace, "\n  "), strings.Join(log, "\n  ")))
}

// exact reports whether none of the known gaps can give a job another's turn, or cost a tool its result.
func (j *jobs) exact() bool {
	return j.Misstamps == 0 && j.opts.ListLag <= 10*time.Second && j.opts.Echo != streamtest.EchoUnstamped
}

func (j *jobs) run() {
	d := j.dice
	j.deaths, j.storeFaults = oneOf(d, 0, 30, 70), oneOf(d, 0, 0, 10)
	var turns atomic.Int32
	agent := newDice(j.seed, 5)
	j.opts.ReadLimit, j.opts.AsyncTools = 0, d.percent(30)
	j.opts.Agent = func(t *streamtest.Turn) {
		n := turns.Add(1)
		j.play(t, agent)
		t.Say(fmt.Sprint("answer ", n))
	}
	j.server = streamtest.NewMemoryServer(&j.opts)
	defer j.server.Close()
	j.session = j.server.NewSession()

	ctx, stop := context.WithCancel(j.t.Context())
	var followers sync.WaitGroup
	for n := range oneOf(d, 0, 0, 2) {
		followers.Go(func() { j.follow(ctx, newDice(j.seed, uint64(20+n))) })
	}
	count, alike := 1+d.n(3), d.percent(50)
	for job := 1; job <= count && !j.t.Failed(); job++ {
		input := stream.Message(fmt.Sprint("job ", map[bool]int{false: job}[alike]))
		var workers sync.WaitGroup
		for n := range 1 + d.n(3) {
			workers.Go(func() { j.work(job, input, newDice(j.seed, uint64(100*job+n))) })
		}
		workers.Wait()
		if !j.exact() {
			j.drain()
		}
		if sent := j.count("user.message"); sent != job {
			j.fail("%d jobs made %d messages", job, sent)
		}
		time.Sleep(oneOf(d, 0, d.upTo(time.Minute)))
	}
	stop()
	followers.Wait()
	synctest.Wait()
}

func (j *jobs) count(typ string) (n int) {
	for _, e := range j.session.Log() {
		if e.Type == typ {
			n++
		}
	}
	return n
}

// play makes random calls. A call's input says whether it may be run.
func (j *jobs) play(t *streamtest.Turn, d *dice) {
	for range d.n(4) {
		j.drop(d)
		t.Wait(oneOf(d, 0, d.upTo(3*time.Second), d.upTo(40*time.Second)))
		var batch []streamtest.Tool
		for range 1 + d.n(3) {
			batch = append(batch, oneOf(d,
				streamtest.Tool{Name: "allowed", Custom: true}, streamtest.Tool{Name: "allowed", Custom: true, NoPermission: true},
				streamtest.Tool{Name: "asks", Custom: true, Ask: true}, streamtest.Tool{Name: "unwanted", Custom: true, Ask: true},
				streamtest.Tool{Name: "denied", Custom: true, Denied: true, NoPermission: d.percent(50)},
				streamtest.Tool{Name: "bash", Ask: d.percent(50)}))
		}
		wait := t.Start(batch...)
		if j.drop(d); j.opts.AsyncTools {
			t.Wait(d.upTo(20 * time.Second))
		}
		for i, answer := range wait() {
			calm := j.deaths == 0 && j.storeFaults == 0 && j.exact()
			if name := batch[i].Name; calm && (name == "allowed" || name == "asks") && answer.Text != "done" && !t.Stopped() {
				j.fail("with nothing to stop it, a tool gave %q", answer.Text)
			}
		}
	}
}

// tools returns tools that check that they may run. They take their time from d.
func (j *jobs) tools(d *dice) stream.Option {
	run := func(ctx context.Context, call stream.ToolCall) (any, error) {
		j.note("runs %s %s", call.Name, call.ID)
		j.mu.Lock()
		j.runs[call.ID]++
		runs := j.runs[call.ID]
		j.mu.Unlock()
		allowed := call.Name == "allowed"
		for _, e := range j.session.Log() {
			confirmation, _ := stream.Event{Type: e.Type, Raw: e.Raw}.Confirmation()
			allowed = allowed || confirmation == stream.Confirmation{CallID: call.ID, Allowed: true}
		}
		if runs > 1 || !allowed {
			j.fail("%s %s ran: %d times, allowed %v", call.Name, call.ID, runs, allowed)
		}
		if pace.Sleep(ctx, oneOf(d, 0, d.upTo(time.Second), d.upTo(time.Minute))) != nil {
			j.note("%s is cancelled: %v", call.ID, context.Cause(ctx))
		}
		return "done", ctx.Err()
	}
	return stream.Tools(map[string]stream.ToolFunc{"allowed": run, "asks": run, "unwanted": run, "denied": run})
}

// A life is one run of a worker's process, up to its death.
type life struct {
	*jobs
	dice *dice
	dead atomic.Bool
	kill func()
	left atomic.Int32 // how many POSTs and swaps it has until it dies, if that is positive
}

// step counts a moment at which the process may die, and reports whether it is alive.
func (l *life) step() bool {
	if l.left.Add(-1) == 0 {
		l.kill()
	}
	return !l.dead.Load()
}

func (l *life) CompareAndSwap(ctx context.Context, key, old, value string, ttl time.Duration) (string, error) {
	fails := l.dice.percent(l.storeFaults)
	if !l.step() || fails && l.dice.percent(50) {
		return "", errCutOff
	}
	found, err := l.store.CompareAndSwap(ctx, key, old, value, ttl)
	if !l.step() || fails {
		return "", errCutOff
	}
	return found, err
}

// live runs body in a new process.
func (j *jobs) live(ctx context.Context, d *dice, body func(context.Context, *stream.Session)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l := &life{jobs: j, dice: d}
	l.kill = func() {
		l.dead.Store(true)
		cancel()
	}
	if d.percent(j.deaths) && d.percent(70) {
		l.left.Store(int32(1 + d.n(25)))
	} else if d.percent(j.deaths) {
		defer time.AfterFunc(d.upTo(2*time.Minute), l.kill).Stop()
	}
	cfg := j.server.Config()
	through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if l.dead.Load() || r.Method == http.MethodPost && !l.step() {
			return nil, errCutOff
		}
		return j.network(r, next)
	})(&cfg)
	cfg.Share, cfg.Store = j.Share, l
	client := newClient(j.t, cfg)
	defer client.Close()
	body(ctx, client.Session(j.session.ID))
}

// work sees a job through, from its start after each death or error.
func (j *jobs) work(job int, input stream.Input, d *dice) {
	time.Sleep(oneOf(d, 0, 0, d.upTo(time.Minute)))
	for lives, done := 0, false; !done; lives++ {
		if lives == 200 {
			j.fail("job %d is not done after %d lives", job, lives)
			return
		}
		j.live(j.t.Context(), d, func(ctx context.Context, session *stream.Session) {
			result, err := session.Ask(ctx, input, stream.Once(fmt.Sprint("job ", job)), j.tools(d), stream.TimeLimit(time.Hour))
			for ; err == nil && len(result.Pending) > 0; result, err = session.Ask(ctx, decide(result.Pending[0]), stream.Once(result.Pending[0].ID), j.tools(d)) {
				j.note("job %d: pending %v %s", job, wants(result.Pending), result.Pending[0].ID)
				time.Sleep(oneOf(d, 0, d.upTo(time.Minute)))
			}
			j.note("job %d: %q %s %v", job, result.Text, result.StopReason, err)
			switch done = err == nil || !j.exact() && lives > 5 && j.count("user.message") == job; {
			case err == nil && j.exact() && result.Text != fmt.Sprint("answer ", job):
				j.fail("job %d got %q", job, result.Text)
			case err != nil && result.Cursor == "" && errors.Is(err, stream.ErrNotSent) == errors.Is(err, stream.ErrUnknownOutcome):
				j.fail("job %d's error does not say whether it was sent: %v", job, err)
			case err != nil && j.exact() && ctx.Err() == nil && (errors.Is(err, stream.ErrTimeLimit) || errors.Is(err, stream.ErrNotProcessed)):
				j.fail("job %d: %v", job, err)
			}
		})
		time.Sleep(d.upTo(5 * time.Second))
	}
}

func decide(call stream.ToolCall) stream.Input {
	if call.Name == "unwanted" {
		return stream.Deny(call.ID, "")
	}
	return stream.Allow(call.ID)
}

// follow is a process that only answers calls, and resumes from its cursor after each death.
func (j *jobs) follow(ctx context.Context, d *dice) {
	var cursor stream.Cursor
	for ctx.Err() == nil {
		j.live(ctx, d, func(ctx context.Context, session *stream.Session) {
			for e, err := range session.Events(ctx, stream.After(cursor), stream.Follow(), j.tools(d)) {
				if err == nil {
					cursor = e.Cursor()
				}
			}
		})
		time.Sleep(d.upTo(time.Minute))
	}
}

// drain answers whatever is left of a turn that a known gap made a job leave early.
func (j *jobs) drain() {
	for round := 0; ; round++ {
		time.Sleep(j.opts.ListLag + 3*time.Second)
		if log := j.session.Log(); j.count("session.thread_status_running") == j.count("session.usage") && len(log) > 0 {
			return
		}
		if round == 100 {
			j.fail("a turn never ends")
			return
		}
		j.live(j.t.Context(), newDice(j.seed, uint64(1000+round)), func(ctx context.Context, session *stream.Session) {
			result, _ := session.Ask(ctx, stream.Input{}, stream.After(j.sinceStart()), j.tools(j.dice), stream.TimeLimit(5*time.Minute))
			for _, call := range result.Pending {
				_, _ = session.Send(ctx, decide(call))
			}
		})
	}
}

// sinceStart returns a cursor from before the session's first event.
func (j *jobs) sinceStart() stream.Cursor { return forge(j.session.ID, mark{}) }
