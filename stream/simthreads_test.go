package stream_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// TestSimulationOfThreads has subagents work side by side under the simulation's faults. A loop over the session
// answers their calls and starts readers on each thread as it appears. All of them leave and resume now and then.
func TestSimulationOfThreads(t *testing.T) {
	simulate(t, *simRuns/10, func(t *testing.T, seed uint64) { (&threadSim{sim: newSim(t, seed)}).run() })
}

type threadSim struct{ *sim }

func (s *threadSim) run() {
	d := s.dice
	s.broken.Store(true) // TestSimulation checks the notices
	s.opts.ReadLimit, s.opts.TokenLife = 0, oneOf(d, 0, 0, 20*time.Second)
	s.opts.Agent, s.opts.Misstamp = s.delegate, s.early(newDice(s.seed, 4))
	s.server = streamtest.NewMemoryServer(&s.opts)
	defer s.server.Close()
	s.session = s.server.NewSession()
	if s.Share {
		s.shared = s.client()
	}
	for len(s.session.Log()) == 0 {
		s.send(stream.Message("main"))
		time.Sleep(s.opts.InputDelay + time.Millisecond)
	}

	var reading sync.WaitGroup
	var readers uint64
	start := func(log *streamtest.Session, follow bool, each func(stream.Event)) {
		readers++
		r := &threadReader{threadSim: s, log: log, follow: follow, dice: newDice(s.seed, 10+readers)}
		reading.Go(func() { r.read(each) })
	}
	opened := map[string]bool{}
	start(s.session, true, func(e stream.Event) {
		if call, ok := e.ToolCall(); ok {
			(&reader{sim: s.sim, answers: true}).answer(s.client().Session(s.session.ID), call)
		}
		if status, _ := e.ThreadStatus(); status.Status == "created" && !opened[status.ThreadID] {
			opened[status.ThreadID] = true
			threads := s.session.Threads()
			thread := threads[slices.IndexFunc(threads, func(t *streamtest.Session) bool { return t.ID == status.ThreadID })]
			for range 1 + d.n(2) {
				start(thread, d.percent(50), func(stream.Event) {})
			}
		}
	})
	s.finish()
	reading.Wait()
	time.Sleep(16 * time.Second) // a shared stream's linger
	if open := s.server.Stats().OpenStreams; open != 0 {
		s.fail("leak", fmt.Sprint(open, " streams are still open"))
	}
}

// finish waits for the turn's end, and archives the session. Some threads are archived first; the others are not told.
func (s *threadSim) finish() {
	ended := func(e streamtest.Event) bool { return e.Type == "session.usage" }
	for began := time.Now(); !slices.ContainsFunc(s.session.Log(), ended); time.Sleep(time.Second) {
		if time.Since(began) > 3*time.Hour {
			s.fail("session", "the turn never ended")
			break
		}
	}
	d := newDice(s.seed, 3)
	for _, thread := range s.session.Threads() {
		if d.percent(50) {
			thread.Archive()
		}
	}
	time.Sleep(s.opts.ListLag + s.opts.StatusLag)
	s.session.Archive()
}

// early stamps any event early, other than statuses and inputs.
func (s *threadSim) early(d *dice) func(streamtest.Event) time.Duration {
	return func(e streamtest.Event) time.Duration {
		if isInput(e.Type) || strings.HasPrefix(e.Type, "session.") || !d.percent(s.Misstamps) {
			return 0
		}
		return -oneOf(d, 74*time.Millisecond, d.upTo(15*time.Second))
	}
}

func (s *threadSim) delegate(t *streamtest.Turn) {
	if len(t.Session.Threads()) > 0 { // the message landed twice
		return
	}
	d := newDice(s.seed, 1)
	var agents []*streamtest.Subagent
	for i := range 1 + d.n(3) {
		agents = append(agents, t.Delegate(fmt.Sprint("agent ", i), "task", s.work(newDice(s.seed, uint64(100+i)))))
		t.Wait(oneOf(d, 0, d.upTo(10*time.Second)))
		s.drop(d)
	}
	if t.Join(agents...); d.percent(50) {
		t.Wait(oneOf(d, 0, d.upTo(5*time.Second), d.upTo(5*time.Minute)))
		t.FollowUp(agents[0], "more", s.work(d))
	}
}

func (s *threadSim) work(d *dice) func(*streamtest.Turn) {
	return func(t *streamtest.Turn) {
		for range d.n(12) {
			if d.percent(s.Drops) {
				t.Session.Drop(streamtest.Drop(d.n(4)))
			}
			t.Wait(oneOf(d, 0, 0, d.upTo(50*time.Millisecond), d.upTo(3*time.Second), d.upTo(40*time.Second)))
			switch choice := d.n(40); {
			case choice < 10:
				t.SaySlowly(spoken, oneOf(d, 0, d.upTo(time.Second)))
			case choice < 20:
				t.Use(d.upTo(time.Second), streamtest.Tool{Name: "a", Server: "mcp"}, streamtest.Tool{Name: "b"})
			case choice < 25:
				t.Use(0, streamtest.Tool{Name: "c", Custom: true}, streamtest.Tool{Name: "d", Ask: d.percent(50)})
			case choice == 25:
				t.Fail(oneOf(d, "retrying", "exhausted"), "overloaded")
			default:
				t.Think()
			}
		}
	}
}

// A threadReader reads one log, the session's or a thread's, and checks what it gets.
type threadReader struct {
	*threadSim
	log    *streamtest.Session
	follow bool
	dice   *dice

	cursor stream.Cursor
	got    []stream.Event // without previews, and what a cursor that could not be matched has repeated
	trace  []string

	terminated bool
}

func (r *threadReader) read(each func(stream.Event)) {
	problem := r.readToEnd(each)
	if !r.follow && problem == "" { // it has ended at a rest, and follows what comes after that
		problem, r.follow = r.checkRest(), true
		problem = cmp.Or(problem, r.readToEnd(each))
	}
	if problem = cmp.Or(problem, r.checkAll()); problem != "" {
		var log []string
		for _, e := range r.log.Log() {
			log = append(log, fmt.Sprint(e.ProcessedAt.Format("04:05.000000 "), e.Type, " ", e.ID))
		}
		r.fail(r.log.ID, fmt.Sprintf("%s\nfollow: %v\nweather: %+v\noptions: %+v\nreader:\n  %s\nlog:\n  %s",
			problem, r.follow, r.weather, r.opts, strings.Join(r.trace, "\n  "), strings.Join(log, "\n  ")))
	}
}

func (r *threadReader) readToEnd(each func(stream.Event)) (problem string) {
	opts := []stream.Option{stream.TimeLimit(4 * time.Hour)}
	if r.follow {
		opts = append(opts, stream.Follow())
	}
	if r.dice.percent(50) {
		opts = append(opts, stream.Previews())
	}
	leaveRate := oneOf(r.dice, 0, 0, 5, 30)
	for again := true; again; time.Sleep(oneOf(r.dice, 0, r.dice.upTo(time.Second), r.dice.upTo(time.Minute))) {
		again, r.trace = false, append(r.trace, time.Now().UTC().Format("04:05.000 loop"))
		session := r.client().Session(r.session.ID)
		events := session.Events
		if r.log != r.session {
			events = session.Thread(r.log.ID).Events
		}
		inLoop := map[string]bool{}
		for e, err := range events(r.t.Context(), append(opts, stream.After(r.cursor))...) {
			if again = errors.Is(err, stream.ErrUnreachable); again {
				break
			} else if err != nil {
				return "unexpected error: " + err.Error()
			}
			r.trace = append(r.trace, fmt.Sprint(time.Now().UTC().Format("04:05.000 "), e.Type, " ", e.ID))
			each(e)
			r.terminated = r.terminated || e.Type == "session.thread_status_terminated"
			if _, preview := e.Preview(); preview || e.ID == "" {
				continue
			}
			had := slices.ContainsFunc(r.got, func(old stream.Event) bool { return old.ID == e.ID })
			switch {
			case inLoop[e.ID], had && r.exact():
				return "yielded twice: " + string(e.Raw)
			case r.log != r.session && e.ThreadID != r.log.ID:
				return "not marked as the thread's: " + string(e.Raw)
			case !had:
				r.got = append(r.got, e)
			}
			inLoop[e.ID], r.cursor = true, e.Cursor()
			if again = !had && r.dice.percent(leaveRate); again {
				break
			}
		}
	}
	return ""
}

// exact reports whether none of the known gaps can repeat an event, or move it.
func (s *threadSim) exact() bool {
	return s.Misstamps == 0 && s.opts.ListLag <= 10*time.Second && s.opts.Echo == streamtest.EchoStamped && !s.opts.InsertionOrder
}

// mayMissFollowUp is the known gap of absence: a thread has been archived, and a list that lags by over 10 s shows it at rest.
func (r *threadReader) mayMissFollowUp() bool {
	idles := slices.DeleteFunc(slices.Clone(r.got), func(e stream.Event) bool {
		status, _ := e.ThreadStatus()
		return status.StopReason.Type == "" || status.StopReason.Type == "requires_action"
	})
	return r.opts.ListLag > 10*time.Second && r.log != r.session && r.terminated && len(idles) > 0
}

// checkRest makes sure that the loop has not ended while its thread worked, or waited for an answer.
func (r *threadReader) checkRest() string {
	if r.mayMissFollowUp() {
		return ""
	}
	for _, e := range slices.Backward(r.got) {
		if status, ok := e.ThreadStatus(); ok {
			if status.Status == "terminated" || status.Status == "idle" && status.StopReason.Type != "requires_action" {
				return ""
			}
			break
		}
	}
	return "ended early: the thread did not rest"
}

func (r *threadReader) checkAll() string {
	var want []string
	for _, e := range r.log.Log() {
		want = append(want, e.ID)
	}
	if r.mayMissFollowUp() {
		return ""
	}
	got := ids(r.got)
	for _, id := range want {
		if !slices.Contains(got, id) {
			return "lost: " + id
		}
	}
	if r.log == r.session { // TestSimulation checks its order
		return ""
	}
	if len(got) != len(want) {
		return "yielded an event that is not in the log"
	}
	if r.exact() && !slices.Equal(got, want) {
		return "out of order"
	}
	return ""
}
