package stream_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

var (
	simRuns     = flag.Int("sim.runs", 1000, "how many fault schedules TestSimulation runs")
	simSeed     = flag.Int("sim.seed", 1, "the seed of the first of them")
	simFailures = flag.Int("sim.failures", 5, "how many may fail in each of its four shards before it stops")
)

// TestSimulation runs random sessions under random faults, in virtual time, and
// checks what each reader got against the fake's own log. The server's side is in
// simserver_test.go, the readers in simreader_test.go, and the checks in simcheck_test.go.
func TestSimulation(t *testing.T) {
	simulate(t, *simRuns, func(t *testing.T, seed uint64) { newSim(t, seed).run() })
}

func simulate(t *testing.T, runs int, run func(t *testing.T, seed uint64)) {
	const shards = 4
	for shard := range shards {
		t.Run(fmt.Sprint("shard", shard), func(t *testing.T) {
			t.Parallel()
			failures := 0
			for seed := *simSeed + shard; seed < *simSeed+max(runs, 1) && failures < *simFailures; seed += shards {
				if !t.Run(fmt.Sprint(seed), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) { run(t, uint64(seed)) })
				}) {
					failures++
				}
			}
		})
	}
}

// dice is a seeded source of chance that goroutines can share.
type dice struct {
	mu sync.Mutex
	r  *rand.Rand
}

func newDice(seed, purpose uint64) *dice { return &dice{r: rand.New(rand.NewPCG(seed, purpose))} }

func (d *dice) n(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.r.IntN(n)
}

func (d *dice) percent(p int) bool                    { return d.n(100) < p }
func (d *dice) upTo(most time.Duration) time.Duration { return time.Duration(d.n(int(most) + 1)) }
func oneOf[T any](d *dice, choices ...T) T            { return choices[d.n(len(choices))] }

// weather is what a schedule has in store, besides the fake's options.
type weather struct {
	Share     bool
	Faults    int // in percent of requests
	Drops     int // of an agent's steps
	Misstamps int // of events
	RoundTrip time.Duration
	Proxy     string // "buffers", "cuts" or none
}

type sim struct {
	t    *testing.T
	seed uint64
	dice *dice
	opts streamtest.Options
	weather

	server  *streamtest.Server
	session *streamtest.Session
	shared  *stream.Client
	truth   truth

	broken, silenced atomic.Bool  // a stream has been given cause to end; or to go dead
	newestPages      atomic.Int32 // lists from the newest event, as for a turn's floor or for Pending
}

func newSim(t *testing.T, seed uint64) *sim {
	d := newDice(seed, 0)
	s := &sim{t: t, seed: seed, dice: d, truth: truth{paused: map[string]int{}}}
	s.weather = weather{
		Share: d.percent(35), Faults: oneOf(d, 0, 0, 5, 25), Drops: oneOf(d, 0, 15, 40), Misstamps: oneOf(d, 0, 3, 15),
		RoundTrip: oneOf(d, 0, 50*time.Millisecond, d.upTo(400*time.Millisecond)),
		Proxy:     oneOf(d, "", "", "", "", "", "", "", "", "buffers", "cuts"),
	}
	s.opts = streamtest.Options{
		Agent:               s.agent(newDice(seed, 1)),
		Fault:               faults(newDice(seed, 2), s.Faults),
		Misstamp:            s.misstamps(newDice(seed, 4)),
		ReadLimit:           oneOf(d, 0, 0, 0, 0, 0, 0, 0, 30),
		ListLag:             oneOf(d, 0, d.upTo(300*time.Millisecond), d.upTo(10*time.Second), 10*time.Second, d.upTo(120*time.Second)),
		VaryLag:             d.percent(30),
		StatusLag:           oneOf(d, 0, d.upTo(3*time.Second)),
		InputDelay:          oneOf(d, 0, d.upTo(2*time.Second)),
		ClockSkew:           oneOf(d, 0, -time.Hour, time.Hour),
		PageLimit:           oneOf(d, 0, 0, 3, 10),
		EmptyPages:          d.percent(15),
		IgnoreTimeFilter:    d.percent(15),
		FilterHidesQueue:    d.percent(40),
		InsertionOrder:      d.percent(10),
		ShuffleTies:         true,
		KeepFlushed:         d.percent(50),
		Echo:                oneOf(d, streamtest.EchoStamped, streamtest.EchoStamped, streamtest.EchoTwice, streamtest.EchoUnstamped),
		Terminated:          streamtest.Terminated(d.n(5)),
		Ping:                oneOf(d, 0, 7*time.Second),
		NamedFrames:         d.percent(30),
		AnonymousInterrupts: d.percent(50),
		QuietDelete:         d.percent(50),
	}
	if d.percent(15) {
		s.opts.StampAfterTurn, s.opts.InsertionOrder, s.opts.Echo = true, true, streamtest.EchoUnstamped
	}
	if s.opts.FlushQueue = d.percent(30); s.opts.StampAfterTurn {
		s.opts.KeepFlushed = false // a known gap
	}
	if s.opts.ReadLimit > 0 {
		s.opts.PageLimit, s.opts.EmptyPages = 0, false // or one pass would take minutes
	}
	return s
}

func faults(d *dice, percent int) func(streamtest.Op) streamtest.Fault {
	return func(streamtest.Op) streamtest.Fault {
		if !d.percent(percent) {
			return streamtest.Fault{}
		}
		landed := d.percent(50)
		return oneOf(d,
			streamtest.Fault{Status: oneOf(d, 408, 500, 503, 529), Landed: landed},
			streamtest.Fault{Status: 429, Header: http.Header{"Retry-After": {fmt.Sprint(d.n(4))}}},
			streamtest.Fault{Reset: true, Landed: landed},
			streamtest.Fault{Delay: d.upTo(3 * time.Second)},
			streamtest.Fault{Hang: true, Landed: landed})
	}
}

// client returns the Client of a new process, unless the readers share one.
func (s *sim) client() *stream.Client {
	if s.shared != nil {
		return s.shared
	}
	cfg := s.server.Config()
	through(s.network)(&cfg)
	cfg.Share, cfg.OnNotice = s.Share, s.checkNotice
	return newClient(s.t, cfg)
}

// send is another process sending, over a network that loses nothing but what the fake does.
func (s *sim) send(input stream.Input) {
	_, _ = newClient(s.t, s.server.Config()).Session(s.session.ID).Send(s.t.Context(), input)
}

func (s *sim) run() {
	s.server = streamtest.NewMemoryServer(&s.opts)
	defer s.server.Close()
	s.session = s.server.NewSession()
	s.writeHistory()
	d := s.dice
	for i := range d.n(3) {
		s.send(stream.Message(fmt.Sprint("earlier ", i)))
		time.Sleep(oneOf(d, d.upTo(5*time.Second), d.upTo(time.Minute), 10*time.Minute))
	}
	first := s.client()
	if s.Share && d.percent(70) {
		s.shared = first
	}

	var readers []*reader
	var reading sync.WaitGroup
	start := func(mode string, delay time.Duration) {
		r := &reader{sim: s, mode: mode, client: first, dice: newDice(s.seed, uint64(10+len(readers))), answers: len(readers) == 0}
		readers = append(readers, r)
		reading.Go(func() {
			time.Sleep(delay)
			r.read()
		})
	}
	mode := oneOf(d, "turn", "turn", "turn", "turn of several", "turn of an interrupt", "turn of an answer", "events", "events", "follow", "follow")
	if !strings.HasPrefix(mode, "turn") || mode == "turn of an answer" {
		_, _ = first.Session(s.session.ID).Send(s.t.Context(), stream.Message("main"))
	}
	start(mode, oneOf(d, 0, d.upTo(20*time.Second)))
	for range oneOf(d, 0, 3) {
		if s.shared != nil {
			start("follow", d.upTo(time.Minute))
		}
	}
	reading.Go(func() { s.meddle(mode, len(readers) > 1 || mode == "follow") })
	reading.Wait()

	for _, r := range readers {
		r.check()
	}
	s.checkBytesListed(readers)
	time.Sleep(16 * time.Second) // a shared stream's linger
	synctest.Wait()
	if open := s.server.Stats().OpenStreams; open != 0 {
		s.fail("leak", fmt.Sprint(open, " streams are still open"))
	}
}

// meddle is another process using the session. It ends the session for readers that follow it.
func (s *sim) meddle(mode string, followed bool) {
	d := newDice(s.seed, 3)
	time.Sleep(d.upTo(time.Minute))
	if d.percent(20) && mode != "turn of an interrupt" && mode != "turn of several" {
		s.send(stream.Interrupt())
	}
	if d.percent(40) && mode != "turn of an interrupt" && s.truth.mainBegan() {
		s.send(stream.Message("later"))
	}
	if followed {
		time.Sleep(oneOf(d, d.upTo(time.Minute), 5*time.Minute))
		s.archive()
	}
}
