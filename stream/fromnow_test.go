package stream_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

func TestFromNowLeavesOutTheTurnJustBeforeEvenIfItsFirstStreamIsLost(t *testing.T) {
	for _, drop := range []streamtest.Drop{streamtest.DropReset, streamtest.DropSilence} {
		inWorld(t, streamtest.Options{ListLag: time.Second}, func(w *world) {
			time.Sleep(600 * time.Millisecond) // a Date shows none of this
			w.emit(running, message("before"), idle("end_turn"))
			time.Sleep(time.Millisecond)
			got := w.first(3, w.session.Events(w.Context(), stream.FromNow(), stream.OnCaughtUp(func() {
				w.drop(drop)
				w.emit(running, message("after"), idle("end_turn"))
			})))
			equal(t, []string{"after"}, texts(got))
			equal(t, []bool{true, true}, []bool{got[0].StartsTurn(), got[2].EndsTurn()})
		})
	}
}

func TestFromNowGoesFromItsOwnLastTurnWhateverTheServersClock(t *testing.T) {
	for _, skew := range []time.Duration{0, -50 * time.Millisecond, -300 * time.Millisecond, 400 * time.Millisecond, -time.Hour} {
		inWorld(t, streamtest.Options{ClockSkew: skew, ListLag: 100 * time.Millisecond}, func(w *world) {
			for turn := range 10 {
				time.Sleep(70 * time.Millisecond)
				got := w.first(3, w.session.Events(w.Context(), stream.FromNow(), stream.TimeLimit(time.Minute), stream.OnCaughtUp(func() {
					w.drop(streamtest.DropReset)
					w.emit(running, message(fmt.Sprint(turn)), idle("end_turn"))
				})))
				equal(t, []string{fmt.Sprint(turn)}, texts(got))
			}
		})
	}
}

func TestFromNowStartsWhenASlowStreamOpens(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.server.Inject(streamtest.OpStream, streamtest.Fault{Delay: 1500 * time.Millisecond})
		w.after(1400*time.Millisecond, func() { w.emit(running, message("before"), idle("end_turn")) })
		got := w.first(1, w.session.Events(w.Context(), stream.FromNow(), stream.OnCaughtUp(func() {
			w.drop(streamtest.DropReset)
			w.emit(message("after"))
		})))
		equal(t, []string{"after"}, texts(got))
	})
}

func TestFromNowTakesOneRead(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running, message("before"))
		got := w.first(1, w.session.Events(w.Context(), stream.FromNow(), stream.OnCaughtUp(func() {
			w.fake.EmitLate(time.Second, message("after"))
		})))
		equal(t, []string{"after"}, texts(got))
		equal(t, 1, w.server.Stats().Reads())
	})
}

func TestFromNowEndsOnATerminatedSession(t *testing.T) {
	for how := range streamtest.TerminatedConflict + 1 {
		inWorld(t, streamtest.Options{Terminated: how}, func(w *world) {
			w.emit(running, `{"type":"session.status_terminated"}`)
			time.Sleep(time.Hour)
			got, err := collect(t, w.session.Events(w.Context(), stream.FromNow(), stream.TimeLimit(5*time.Minute)))
			if !errors.Is(err, stream.ErrTerminated) {
				equal(t, []any{[]string{"session.status_terminated"}, nil}, []any{types(got), err})
			}
		})
	}
}

func TestFromNowIsRefusedWhereItHasNoMeaning(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		_, forTurn := collect(t, w.session.Turn(w.Context(), stream.Message("hi"), stream.FromNow()))
		_, withTurns := collect(t, w.session.Events(w.Context(), stream.FromNow(), stream.LastTurns(1)))
		_, forWait := w.session.Wait(w.Context(), w.session.FirstTurn(), stream.FromNow())
		for _, err := range []error{forTurn, withTurns, forWait} {
			equal(t, true, strings.Contains(fmt.Sprint(err), "FromNow"))
		}
		equal(t, streamtest.Stats{}, w.server.Stats())
	})
}

// TestSimulationFromNow starts a loop on a session or a thread at a random time, under the simulation's faults but
// with true stamps. It must get all that is committed once it is open, and nothing from over a few seconds before.
func TestSimulationFromNow(t *testing.T) {
	simulate(t, *simRuns/4, func(t *testing.T, seed uint64) {
		s := newSim(t, seed)
		d, thread := s.dice, seed%3 == 0
		s.opts.Misstamp, s.opts.ShuffleTies = nil, false
		s.opts.ClockSkew += oneOf(d, 0, d.upTo(2*time.Second)-time.Second)
		s.server = streamtest.NewMemoryServer(&s.opts)
		defer s.server.Close()
		s.session = s.server.NewSession()
		cfg := s.server.Config()
		through(s.network)(&cfg)
		cfg.Share = s.Share
		session, log := newClient(t, cfg).Session(s.session.ID), s.session
		events := session.Events
		if thread {
			s.session.Emit(`{"type":"session.thread_created","session_thread_id":"sthr_1"}`)
			log, events = s.session.Threads()[0], session.Thread("sthr_1").Events
		}
		if s.Share && d.percent(50) {
			go func() { _, _ = collect(t, events(t.Context(), stream.Follow())) }()
		}

		opened := make(chan int, 1)
		go func() {
			for left := 5 + d.n(20); left > 0 && t.Context().Err() == nil; time.Sleep(oneOf(d, 0, time.Millisecond, d.upTo(time.Second), d.upTo(40*time.Second))) {
				if d.percent(s.Drops) {
					log.Drop(streamtest.Drop(d.n(4)))
				}
				log.Emit(oneOf(d, thought, message("text"), `{"type":"session.updated"}`))
				left -= len(opened)
			}
			time.Sleep(10 * time.Minute)
			s.session.Archive()
		}()
		time.Sleep(d.upTo(2 * time.Minute))
		// A Date is in seconds, and may be slow to come.
		began, from := time.Now().Add(s.opts.ClockSkew-5*time.Second), 0

		var got []string
		var cursor stream.Cursor
		caughtUp := stream.OnCaughtUp(func() {
			if len(opened) == 0 {
				from = len(log.Log())
				opened <- from
			}
		})
		for again := true; again; {
			again = false
			for e, err := range events(t.Context(), stream.FromNow(), stream.After(cursor), caughtUp, stream.TimeLimit(2*time.Hour)) {
				if again = errors.Is(err, stream.ErrUnreachable); err != nil && !again {
					t.Errorf("seed %d: %v", seed, err)
				} else if e.ID != "" && !strings.HasSuffix(e.Type, "terminated") {
					fresh := !slices.Contains(got, e.ID)
					if cursor = e.Cursor(); fresh || s.opts.ListLag <= 10*time.Second {
						got = append(got, e.ID)
					}
					again = fresh && len(opened) > 0 && d.percent(15)
				}
				if again {
					break
				}
			}
		}

		var want []string
		for i, e := range log.Log() {
			if (i >= from || slices.Contains(got, e.ID) && !e.ProcessedAt.Before(began)) && !strings.HasSuffix(e.Type, "terminated") {
				want = append(want, e.ID)
			}
		}
		if s.opts.ListLag > 10*time.Second {
			slices.Sort(want)
			slices.Sort(got)
		}
		if equal(t, want, got); t.Failed() {
			t.Logf("seed %d: thread %v\nweather: %+v\noptions: %+v", seed, thread, s.weather, s.opts)
		}
	})
}
