package stream_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

var (
	simRuns = flag.Int("sim.runs", 1000, "how many fault schedules TestSimulation runs")
	simSeed = flag.Int("sim.seed", 1, "the seed of the first of them")
)

// TestSimulation runs random sessions under random faults, in virtual time, and
// checks what each reader got against the fake's own log.
func TestSimulation(t *testing.T) {
	const shards = 4
	for shard := range shards {
		t.Run(fmt.Sprint("shard", shard), func(t *testing.T) {
			t.Parallel()
			failures := 0
			for seed := *simSeed + shard; seed < *simSeed+*simRuns && failures < 5; seed += shards {
				if !t.Run(fmt.Sprint(seed), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) { newSim(t, uint64(seed)).run() })
				}) {
					failures++
				}
			}
		})
	}
}

const spoken = "a few words of text"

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

type sim struct {
	t       *testing.T
	seed    uint64
	dice    *dice
	opts    streamtest.Options
	share   bool
	server  *streamtest.Server
	session *streamtest.Session
	shared  *stream.Client
}

func newSim(t *testing.T, seed uint64) *sim {
	d := newDice(seed, 0)
	s := &sim{t: t, seed: seed, dice: d, share: d.percent(35)}
	s.opts = streamtest.Options{
		Agent:               s.agent(newDice(seed, 1)),
		Fault:               faults(newDice(seed, 2), oneOf(d, 0, 5, 25)),
		ListLag:             oneOf(d, 0, d.upTo(300*time.Millisecond), d.upTo(10*time.Second), 10*time.Second),
		StatusLag:           oneOf(d, 0, d.upTo(3*time.Second)),
		InputDelay:          oneOf(d, 0, d.upTo(2*time.Second)),
		ClockSkew:           oneOf(d, 0, -time.Hour, time.Hour),
		PageLimit:           oneOf(d, 0, 0, 3, 10),
		EmptyPages:          d.percent(15),
		IgnoreTimeFilter:    d.percent(15),
		FilterHidesQueue:    d.percent(40),
		InsertionOrder:      d.percent(10),
		KeepFlushed:         d.percent(50),
		Echo:                oneOf(d, streamtest.EchoStamped, streamtest.EchoStamped, streamtest.EchoTwice, streamtest.EchoUnstamped),
		Terminated:          streamtest.Terminated(d.n(5)),
		Ping:                oneOf(d, 0, 7*time.Second),
		NamedFrames:         d.percent(30),
		AnonymousInterrupts: d.percent(50),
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

// agent plays a random turn. Only the message "main" leads to calls that need an answer.
func (s *sim) agent(d *dice) func(*streamtest.Turn) {
	dropRate := oneOf(d, 0, 15, 40)
	return func(t *streamtest.Turn) {
		for step := d.n(14); step >= 0; step-- {
			if d.percent(dropRate) {
				t.Session.Drop(streamtest.Drop(d.n(4)))
			}
			t.Wait(oneOf(d, 0, 0, d.upTo(50*time.Millisecond), d.upTo(3*time.Second), d.upTo(40*time.Second)))
			if t.Stopped() {
				return
			}
			switch d.n(12) {
			case 0, 1:
				t.SaySlowly(spoken, oneOf(d, 0, d.upTo(time.Second)))
			case 2, 3:
				t.Use(d.upTo(time.Second), streamtest.Tool{Name: "a", Server: "mcp"}, streamtest.Tool{Name: "b"})
			case 4:
				if t.Message == "main" {
					t.Use(0, streamtest.Tool{Name: "c", Custom: true}, streamtest.Tool{Name: "d", Ask: d.percent(50)})
				}
			case 5, 6:
				t.Session.EmitLate(oneOf(d, 74*time.Millisecond, d.upTo(15*time.Second)), `{"type":"agent.thinking"}`)
			case 7:
				t.Session.Emit(oneOf(d, `{"type":"future.thing","nested":{"id":"x","type":"session.status_idle"}}`, `{"type":"agent.thinking","id":""}`))
			case 8:
				t.Fail("retrying", "overloaded")
			case 9:
				t.Session.Frame(oneOf(d, "data: {}\n\n", ": comment\n\n", "data: {\"broken\n\n"))
			case 10:
				switch d.n(25) {
				case 0:
					t.Fail("terminal", "gone")
				case 1:
					t.Session.Archive()
				case 2, 3:
					t.Fail("exhausted", "gave up")
				case 4:
					t.Stop(oneOf(d, "refusal", "budget_reached", "a_new_reason"))
				}
			default:
				t.Think()
			}
		}
		if d.percent(dropRate) {
			t.Session.Drop(streamtest.Drop(d.n(4)))
		}
	}
}

func (s *sim) client() *stream.Client {
	if s.shared != nil {
		return s.shared
	}
	cfg := s.server.Config()
	cfg.Share = s.share
	client, err := stream.NewClient(cfg)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(client.Close)
	return client
}

func (s *sim) run() {
	s.server = streamtest.NewMemoryServer(&s.opts)
	defer s.server.Close()
	s.session = s.server.NewSession()
	d := s.dice
	for i := range d.n(3) {
		_, _ = s.client().Session(s.session.ID).Send(s.t.Context(), stream.Message(fmt.Sprint("earlier ", i)))
		time.Sleep(oneOf(d, d.upTo(5*time.Second), d.upTo(time.Minute), 10*time.Minute))
	}
	first := s.client()
	if s.share && d.percent(70) {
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
	mode := oneOf(d, "turn", "turn", "events", "follow")
	if mode != "turn" {
		_, _ = first.Session(s.session.ID).Send(s.t.Context(), stream.Message("main"))
	}
	start(mode, oneOf(d, 0, d.upTo(20*time.Second)))
	for range oneOf(d, 0, 3) {
		if s.shared != nil {
			start("follow", d.upTo(time.Minute))
		}
	}
	reading.Go(func() { s.meddle(mode, readers) })
	reading.Wait()

	for _, r := range readers {
		r.check()
	}
	time.Sleep(16 * time.Second) // a shared stream's linger
	synctest.Wait()
	if open := s.server.Stats().OpenStreams; open != 0 {
		s.t.Errorf("seed %d: %d streams are still open", s.seed, open)
	}
}

// meddle is another process using the session. It ends the session for readers that follow it.
func (s *sim) meddle(mode string, readers []*reader) {
	d := newDice(s.seed, 3)
	cfg := s.server.Config()
	other, _ := stream.NewClient(cfg)
	time.Sleep(d.upTo(time.Minute))
	if d.percent(20) {
		_, _ = other.Session(s.session.ID).Send(s.t.Context(), stream.Interrupt())
	}
	if mode == "follow" && d.percent(50) {
		_, _ = other.Session(s.session.ID).Send(s.t.Context(), stream.Message("later"))
	}
	if mode == "follow" || len(readers) > 1 {
		time.Sleep(oneOf(d, d.upTo(time.Minute), 5*time.Minute))
		s.session.Archive()
	}
}

// A reader is a user of the library who now and then leaves and resumes from the cursor.
type reader struct {
	*sim
	mode    string
	client  *stream.Client
	dice    *dice
	answers bool

	got     []stream.Event
	resumes int
	err     error
	atEnd   []streamtest.Event // the log when the reader finished
	atStart int
	trace   []string
}

func (r *reader) note(format string, args ...any) {
	r.trace = append(r.trace, time.Now().UTC().Format("04:05.000 ")+fmt.Sprintf(format, args...))
}

func (r *reader) read() {
	opts := []stream.Option{stream.TimeLimit(3 * time.Hour)}
	if r.mode == "follow" {
		opts = append(opts, stream.Follow())
	}
	if r.dice.percent(50) {
		opts = append(opts, stream.Previews())
	}
	leaveRate, slowRate := oneOf(r.dice, 0, 0, 5, 30), oneOf(r.dice, 0, 0, 10)
	r.atStart = len(r.session.Log())
	var cursor stream.Cursor
	for again := true; again; {
		again, r.err = false, nil
		session := r.client.Session(r.session.ID)
		events := session.Events(r.t.Context(), append(opts, stream.After(cursor))...)
		if r.mode == "turn" && cursor == "" {
			events = session.Turn(r.t.Context(), stream.Message("main"), opts...)
		}
		for e, err := range events {
			if r.err = err; err != nil {
				r.note("error: %v", err)
				again = errors.Is(err, stream.ErrUnreachable)
				break
			}
			r.note("%s %s %s", e.Type, e.ID, e.ProcessedAt.Format("04:05.000000"))
			r.got, cursor = append(r.got, e), e.Cursor()
			if again = r.dice.percent(leaveRate) && r.resumes < 40 && (r.mode != "turn" || cursor.StopReason() == ""); again {
				break
			}
			if call, ok := e.ToolCall(); ok {
				r.answer(session, call)
			}
			if r.dice.percent(slowRate) {
				time.Sleep(r.dice.upTo(45 * time.Second))
			}
		}
		if again && cursor != "" {
			r.resume(cursor)
		}
	}
	r.note("end")
	r.atEnd = r.session.Log()
}

func (r *reader) resume(cursor stream.Cursor) {
	r.resumes++
	time.Sleep(oneOf(r.dice, 0, r.dice.upTo(time.Second), r.dice.upTo(2*time.Minute)))
	if r.mode != "events" { // only the Client that sent a message knows that it is on its way
		r.client = r.sim.client()
	}
	r.note("resume")
	session := r.client.Session(r.session.ID)
	for r.answers {
		calls, err := session.Pending(r.t.Context(), cursor)
		for _, call := range calls {
			r.answer(session, call)
		}
		if err == nil {
			return
		}
	}
}

// answer answers a call, and looks at the fake's log to learn whether that landed.
func (r *reader) answer(session *stream.Session, call stream.ToolCall) {
	if !r.answers || !call.Custom && !call.NeedsConfirmation {
		return
	}
	input := stream.Allow(call.ID)
	if call.Custom {
		input = stream.CustomToolResult(call.ID, "42")
	}
	for {
		for _, e := range r.session.Log() {
			if strings.HasPrefix(e.Type, "user.") && strings.Contains(string(e.Raw), call.ID) {
				return
			}
		}
		if _, err := session.Send(context.Background(), input); !errors.Is(err, stream.ErrUnknownOutcome) && statusOf(err) != 429 {
			return
		}
	}
}

func statusOf(err error) int {
	if api, ok := errors.AsType[*stream.APIError](err); ok {
		return api.Status
	}
	return 0
}
