package stream_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// A remoteStore is a memory store that is a millisecond away, and can be down or lose all that it has.
type remoteStore struct {
	inner atomic.Pointer[stream.Store]
	down  atomic.Bool
	calls atomic.Int64
}

func newRemoteStore() *remoteStore {
	s := new(remoteStore)
	s.forget()
	return s
}

func (s *remoteStore) forget() { s.inner.Store(new(stream.NewMemoryStore())) }

func (s *remoteStore) CompareAndSwap(ctx context.Context, key, old, value string, ttl time.Duration) (string, error) {
	if s.calls.Add(1); s.down.Load() {
		return "", errors.New("the store is down")
	}
	select {
	case <-time.After(time.Millisecond):
	case <-ctx.Done():
	}
	return (*s.inner.Load()).CompareAndSwap(ctx, key, old, value, ttl)
}

// A member is a replica whose reads are counted.
type member struct {
	*stream.Client
	reads atomic.Int64
}

func (w *world) member(store stream.Store, organisation string) *member {
	m := new(member)
	m.Client = w.client(func(cfg *stream.Config) {
		cfg.Store = store
		through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			m.reads.Add(1)
			resp, err := next.RoundTrip(r)
			if err == nil {
				resp.Header.Set("Anthropic-Organization-Id", organisation)
			}
			return resp, err
		})(cfg)
	})
	return m
}

// keepReading has a replica make one read after another, each of a new session, with a pause between.
func (w *world) keepReading(m *member, readers int, pause time.Duration) {
	var reading sync.WaitGroup
	w.Cleanup(reading.Wait)
	for range readers {
		reading.Go(func() {
			for w.Context().Err() == nil {
				_, _ = m.Session(w.server.NewSession().ID).Threads(w.Context())
				time.Sleep(pause)
			}
		})
	}
}

// readsIn returns how many reads each replica makes in the next while.
func readsIn(d time.Duration, members ...*member) (reads []int) {
	for _, m := range members {
		m.reads.Store(0)
	}
	time.Sleep(d)
	for _, m := range members {
		reads = append(reads, int(m.reads.Load()))
	}
	return reads
}

func (w *world) wantBetween(what string, least, most int, got ...int) {
	w.Helper()
	if slices.Min(got) < least || slices.Max(got) > most {
		w.Errorf("%s: %v, want from %d to %d", what, got, least, most)
	}
}

func TestBusyReplicasGetEqualPortionsAndKeepThemWithoutTheStore(t *testing.T) {
	for _, skew := range []time.Duration{0, -time.Hour} {
		inWorld(t, streamtest.Options{ReadLimit: 1200, ClockSkew: skew}, func(w *world) {
			store := newRemoteStore()
			var members []*member
			for range 4 {
				members = append(members, w.member(store, "org"))
				w.keepReading(members[len(members)-1], 50, time.Second)
			}
			time.Sleep(3 * time.Minute)
			store.calls.Store(0)
			w.wantBetween("reads in a minute", 210, 300, readsIn(time.Minute, members...)...)
			w.wantBetween("calls of the store in it", 4*60, 4*60*3, int(store.calls.Load()))

			store.down.Store(true)
			time.Sleep(5 * time.Minute)
			w.wantBetween("with the store down", 210, 300, readsIn(time.Minute, members...)...)
			store.forget()
			store.down.Store(false)
			w.wantBetween("as it comes back empty", 210, 300, readsIn(time.Minute, members...)...)
			store.forget()
			w.wantBetween("as it forgets", 210, 300, readsIn(time.Minute, members...)...)
			equal(t, 0, w.server.Stats().Limited)
		})
	}
}

func TestBusyReplicaGetsWhatTheOthersLeave(t *testing.T) {
	inWorld(t, streamtest.Options{ReadLimit: 1200}, func(w *world) {
		store := newRemoteStore()
		busy, calm, other := w.member(store, "org"), w.member(store, "org"), w.member(store, "org")
		w.keepReading(calm, 1, 10*time.Second)
		w.keepReading(other, 1, 10*time.Second)
		time.Sleep(time.Minute)
		w.keepReading(busy, 100, time.Second)
		time.Sleep(2 * time.Minute)
		reads := readsIn(time.Minute, busy, calm)
		w.wantBetween("the busy one's reads", 700, 1100, reads[0])
		equal(t, 6, reads[1])

		w.keepReading(other, 100, time.Second)
		time.Sleep(3 * time.Minute)
		w.wantBetween("once another is busy", 390, 550, readsIn(time.Minute, busy, other)...)
		other.Close()
		time.Sleep(2 * time.Minute)
		w.wantBetween("once that has gone", 700, 1100, readsIn(time.Minute, busy)...)
		equal(t, 0, w.server.Stats().Limited)
	})
}

func TestReplicasThatGetBusyTogetherKeepToTheLimitInEveryMinute(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		store := newRemoteStore()
		var members []*member
		for range 6 {
			members = append(members, w.member(store, "org"))
			w.keepReading(members[len(members)-1], 1, 10*time.Second)
		}
		time.Sleep(2 * time.Minute)
		for _, m := range members {
			w.keepReading(m, 500, time.Second)
		}
		var totals []int // at each second
		for second := range 180 {
			if totals = append(totals, w.server.Stats().Reads()); totals[second]-totals[max(second-60, 0)] > 1200*7/8+6 {
				t.Fatalf("%d reads in the minute up to second %d", totals[second]-totals[max(second-60, 0)], second)
			}
			if time.Sleep(time.Second); second >= 15 && totals[second] == totals[second-15] {
				t.Fatalf("no read in the 15 s up to second %d", second)
			}
		}
	})
}

func TestRefusalPausesTheReplicasOfItsOrganisation(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		store := newRemoteStore()
		refused, same, rested, foreign := w.member(store, "org"), w.member(store, "org"), w.member(store, "org"), w.member(store, "another")
		read := func(m *member) { _, _ = m.Session(w.fake.ID).Threads(w.Context()) }
		read(rested)
		w.keepReading(same, 1, 997*time.Millisecond)
		w.keepReading(foreign, 1, 997*time.Millisecond)
		time.Sleep(5 * time.Minute)

		w.server.Inject(streamtest.OpList, streamtest.Fault{Status: 429, Header: http.Header{"Retry-After": {"30"}}})
		go read(refused)
		time.Sleep(1100 * time.Millisecond)
		go read(rested)
		equal(t, []int{0, 0, 0, 28}, readsIn(28*time.Second, refused, same, rested, foreign))
		w.wantBetween("reads after the pause", 1, 5, readsIn(5*time.Second, refused, same, rested)...)
	})
}

func TestReplicaAtRestLeavesTheStoreAlone(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		store := newRemoteStore()
		m := w.member(store, "org")
		time.Sleep(time.Minute)
		equal(t, 0, store.calls.Load())
		w.all(m.Session(w.fake.ID).Turn(w.Context(), stream.Message("hi")))
		time.Sleep(62 * time.Second)
		store.calls.Store(0)
		time.Sleep(time.Hour)
		equal(t, 0, store.calls.Load())
	})
}

func TestSilenceChecksOfAFleetTakeAQuarter(t *testing.T) {
	inWorld(t, streamtest.Options{ReadLimit: 1200}, func(w *world) {
		store := newRemoteStore()
		var members []*member
		for range 4 {
			members = append(members, w.member(store, "org"))
		}
		for i := range 600 {
			fake := w.server.NewSession()
			fake.Emit(running)
			go func() { _, _ = collect(t, members[i%4].Session(fake.ID).Events(w.Context(), stream.Follow())) }()
		}
		time.Sleep(8 * time.Minute)
		w.wantBetween("reads in two minutes", 100, 160, readsIn(2*time.Minute, members...)...)
		equal(t, 0, w.server.Stats().Limited)
	})
}

// A fleet is replicas behind a proxy that routes by session, and passes over those that are down.
type fleet struct {
	w        *world
	store    stream.Store
	replicas []atomic.Pointer[stream.Client] // nil while one is down
}

func (f *fleet) start(i int) {
	f.replicas[i].Store(f.w.client(func(cfg *stream.Config) {
		cfg.Share, cfg.Store = true, f.store
		through(delayed(50 * time.Millisecond))(cfg)
	}))
}

func (f *fleet) route(n int, id string) *stream.Session {
	for i := n; ; i += 1 + n/len(f.replicas)%3*2 {
		if client := f.replicas[i%len(f.replicas)].Load(); client != nil {
			return client.Session(id)
		}
	}
}

// A conversation is a session of the fleet, with what its viewers have seen.
type conversation struct {
	fake    *streamtest.Session
	n       int
	asking  atomic.Bool
	mu      sync.Mutex
	seen    [][]string // by viewer
	asked   time.Time  // zero once a viewer has seen that turn start
	prompts int
}

// view follows a conversation as a tab does, through any number of replicas.
func (f *fleet) view(c *conversation, viewer int, started func(time.Duration)) {
	for cursor := stream.Cursor(""); f.w.Context().Err() == nil; {
		for event, err := range f.route(c.n, c.fake.ID).Events(f.w.Context(), stream.After(cursor), stream.Follow()) {
			if err != nil {
				if !errors.Is(err, stream.ErrClosed) && f.w.Context().Err() == nil {
					f.w.Errorf("a viewer: %v", err)
					return
				}
				break
			}
			cursor = event.Cursor()
			c.mu.Lock()
			if c.seen[viewer] = append(c.seen[viewer], event.ID); event.Type == "session.status_running" && !c.asked.IsZero() && event.ProcessedAt.After(c.asked) {
				started(time.Since(c.asked))
				c.asked = time.Time{}
			}
			c.mu.Unlock()
		}
	}
}

// ask sends a message as a handler does, and repeats it if its replica goes.
func (f *fleet) ask(c *conversation, started func(time.Duration)) {
	defer c.asking.Store(false)
	began := time.Now()
	c.mu.Lock()
	c.prompts, c.asked = c.prompts+1, began
	key := fmt.Sprint("message ", c.prompts)
	c.mu.Unlock()
	for err := stream.ErrClosed; errors.Is(err, stream.ErrClosed); {
		var event stream.Event
		for event, err = range f.route(c.n, c.fake.ID).Turn(f.w.Context(), stream.Message(key), stream.Once(key)) {
			if event.StartsTurn() && !began.IsZero() {
				started(time.Since(began))
				began = time.Time{}
			}
		}
		if err != nil && !errors.Is(err, stream.ErrClosed) {
			f.w.Errorf("a turn: %v", err)
		}
	}
}

type samples struct {
	mu    sync.Mutex
	times []time.Duration
}

func (s *samples) add(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.times = append(s.times, d)
}

func (s *samples) percentile(p int) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	slices.Sort(s.times)
	return s.times[(len(s.times)-1)*p/100]
}

// TestFleetThroughAMassDropAndARollingDeploy has a new turn every second on average, at random, from a minute
// before every stream is reset until the last replica has been replaced and its viewers have caught up.
func TestFleetThroughAMassDropAndARollingDeploy(t *testing.T) {
	const replicas, sessions, viewersEach = 8, 2000, 5
	inWorld(t, streamtest.Options{ReadLimit: 1200, ListLag: 500 * time.Millisecond, Agent: func(turn *streamtest.Turn) {
		turn.Use(5*time.Second, streamtest.Tool{Name: "search"})
		turn.Say("Done.")
	}}, func(w *world) {
		f := &fleet{w: w, store: newRemoteStore(), replicas: make([]atomic.Pointer[stream.Client], replicas)}
		for i := range replicas {
			f.start(i)
		}
		var forSenders, forViewers samples
		var viewing, asking sync.WaitGroup
		w.Cleanup(viewing.Wait)
		conversations := make([]*conversation, sessions)
		for n := range conversations {
			c := &conversation{fake: w.server.NewSession(), n: n, seen: make([][]string, viewersEach)}
			c.fake.Emit(running)
			c.fake.Emit(idle("end_turn"))
			conversations[n] = c
			time.Sleep(600 * time.Millisecond)
			for viewer := range viewersEach {
				viewing.Go(func() { f.view(c, viewer, forViewers.add) })
			}
		}
		behind := func() (viewers int) {
			for _, c := range conversations {
				c.mu.Lock()
				for _, seen := range c.seen {
					if len(seen) < len(c.fake.Log()) {
						viewers++
					}
				}
				c.mu.Unlock()
			}
			return viewers
		}
		catchUp := func() time.Duration {
			began := time.Now()
			for time.Sleep(5 * time.Second); behind() > 10*viewersEach && time.Since(began) < time.Hour; { // a few are in mid-turn
				time.Sleep(5 * time.Second)
			}
			return time.Since(began)
		}
		news := func() {
			for _, c := range conversations {
				c.fake.Emit(`{"type":"session.updated"}`)
			}
		}

		var calm atomic.Bool
		asking.Go(func() {
			for dice := rand.New(rand.NewPCG(1, 2)); !calm.Load(); time.Sleep(time.Duration(dice.ExpFloat64() * float64(time.Second))) {
				if c := conversations[dice.IntN(sessions)]; !c.asking.Swap(true) {
					asking.Go(func() { f.ask(c, forSenders.add) })
				}
			}
		})
		time.Sleep(time.Minute)
		for _, c := range conversations {
			c.fake.Drop(streamtest.DropReset)
		}
		news()
		afterDrop := catchUp()
		for i := range replicas {
			f.replicas[i].Swap(nil).Close()
			time.Sleep(5 * time.Second)
			f.start(i)
			time.Sleep(25 * time.Second)
		}
		news()
		afterDeploy := catchUp()
		calm.Store(true)
		asking.Wait()
		time.Sleep(time.Minute)

		for _, c := range conversations {
			var want []string
			prompts := 0
			for _, e := range c.fake.Log() {
				if want = append(want, e.ID); strings.HasPrefix(e.Type, "user.") {
					prompts++
				}
			}
			c.mu.Lock()
			if prompts != c.prompts || slices.ContainsFunc(c.seen, func(seen []string) bool { return !slices.Equal(seen, want) }) {
				t.Errorf("session %d has %d of %d messages, and the log %q. Its viewers saw %q", c.n, prompts, c.prompts, want, c.seen)
			}
			c.mu.Unlock()
		}
		stats := w.server.Stats()
		t.Logf("| Reads refused | %d of %d |", stats.Limited, stats.Reads())
		t.Logf("| A new turn starts for its sender | median %.2f s, p99 %.2f s, of %d turns |", forSenders.percentile(50).Seconds(), forSenders.percentile(99).Seconds(), len(forSenders.times))
		t.Logf("| And for a viewer | median %.2f s, p99 %.2f s |", forViewers.percentile(50).Seconds(), forViewers.percentile(99).Seconds())
		t.Logf("| Viewers have caught up | %.0f s after the drop, and %.0f s after the deploy |", afterDrop.Seconds(), afterDeploy.Seconds())
		if 100*stats.Limited >= stats.Reads() || max(forSenders.percentile(99), forViewers.percentile(99)) > 2*time.Second {
			t.Error("too many reads were refused, or turns were slow to start")
		}
	})
}
