package stream_test

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// tick emits an event a second, and then ends the turn.
func (w *world) tick(session *streamtest.Session, seconds int) {
	w.after(0, func() {
		for range seconds {
			time.Sleep(time.Second)
			session.Emit(thought)
		}
		session.Emit(idle("end_turn"))
	})
}

// inSegments reads to the end in loops that each last a while.
func (w *world) inSegments(session *stream.Session, segment time.Duration, cursor stream.Cursor) (all []stream.Event) {
	for {
		got, err := collect(w.T, session.Events(w.Context(), stream.After(cursor), stream.TimeLimit(segment)))
		if all = append(all, got...); !errors.Is(err, stream.ErrTimeLimit) {
			equal(w.T, true, err == nil)
			return all
		}
		if len(got) > 0 {
			cursor = last(got).Cursor()
		}
	}
}

func TestViewersInSegmentsShareOneStream(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running)
		w.tick(w.fake, 100)
		session := w.connect(share)
		var viewers sync.WaitGroup
		for i := range 200 {
			viewers.Go(func() {
				time.Sleep(time.Duration(i) * 100 * time.Millisecond)
				w.wantLog(w.inSegments(session, 7*time.Second, ""))
			})
		}
		viewers.Wait()
		w.wantLog(w.all(session.Events(w.Context()))) // a reload within the linger
		stats := w.server.Stats()
		equal(t, []any{1, 1, true}, []any{stats.Streams, stats.OpenStreams, stats.Reads() <= 8})

		time.Sleep(16 * time.Second)
		synctest.Wait()
		equal(t, 0, w.server.Stats().OpenStreams)
	})
}

func TestSharedTurnResumesFromMemory(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: func(t *streamtest.Turn) {
		for range 50 {
			t.Think()
			t.Wait(time.Second)
		}
	}}, func(w *world) {
		w.emit(running, idle("end_turn"))
		session := w.connect(share)
		head := w.first(1, session.Turn(w.Context(), stream.Message("hi")))
		time.Sleep(time.Second)
		rest := w.inSegments(session, 7*time.Second, head[0].Cursor())
		equal(t, []int{len(w.fake.Log()) - 2, 1}, []int{1 + len(rest), w.server.Stats().Reads()})
	})
}

func TestSlowViewerHoldsNobodyBack(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running)
		w.after(15*time.Second, func() {
			w.emit(slices.Repeat([]string{message(strings.Repeat("a", 256<<10))}, 60)...)
			w.emit(idle("end_turn"))
		})
		session := w.connect(share)
		var viewers sync.WaitGroup
		viewers.Go(func() {
			w.wantLog(w.all(session.Events(w.Context())))
			w.wantWithin(15 * time.Second)
		})
		var got []stream.Event
		for e, err := range session.Events(w.Context()) {
			if got = append(got, e); err != nil {
				t.Fatal(err)
			}
			time.Sleep(2 * time.Second)
		}
		viewers.Wait()
		w.wantLog(got)
	})
}

func TestHistoryLargerThanTheBufferIsPacedByItsViewer(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(slices.Repeat([]string{message(strings.Repeat("a", 256<<10))}, 60)...)
		w.emit(idle("end_turn"))
		w.wantLog(w.all(w.connect(share).Events(w.Context())))
		equal(t, 1, w.server.Stats().Lists)
	})
}

func TestForgedCursorHidesNothingFromOtherViewers(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running)
		w.tick(w.fake, 30)
		w.after(15*time.Second, func() { w.fake.Drop(streamtest.DropSilence) })
		session := w.connect(share)
		forged := forge(w.fake.ID, mark{Floor: time.Now().Add(time.Hour).UnixMicro()})
		_, _ = collect(t, session.Events(w.Context(), stream.After(forged), stream.TimeLimit(time.Second)))
		w.wantLog(w.all(session.Events(w.Context())))
	})
}

func TestCloseEndsSharedStreams(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running)
		client := w.client(share)
		w.first(1, client.Session(w.fake.ID).Events(w.Context()))
		w.first(1, client.Session(w.fake.ID).Events(w.Context(), stream.Previews()))
		equal(t, 2, w.server.Stats().OpenStreams)
		client.Close()
		synctest.Wait()
		_, err := collect(t, client.Session(w.fake.ID).Events(w.Context()))
		equal(t, []any{0, true}, []any{w.server.Stats().OpenStreams, errors.Is(err, stream.ErrClosed)})
	})
}

func TestOne429PausesTheWholeClient(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.server.Inject(streamtest.OpStream, streamtest.Fault{Status: 429, Header: http.Header{"Retry-After": {"30"}}})
		client := w.client(nil)
		var loops sync.WaitGroup
		for range 5 {
			loops.Go(func() { w.all(client.Session(w.server.NewSession().ID).Events(w.Context())) })
			time.Sleep(5 * time.Second)
		}
		equal(t, 1, w.server.Stats().Reads())
		loops.Wait()
	})
}

// follow starts a loop on each of n new sessions with a log, and returns the sessions.
func (w *world) follow(loops *sync.WaitGroup, client *stream.Client, n int, log ...string) (sessions []*streamtest.Session) {
	for range n {
		session := w.server.NewSession()
		for _, event := range log {
			session.Emit(event)
		}
		sessions = append(sessions, session)
		loops.Go(func() {
			got, _ := collect(w.T, client.Session(session.ID).Events(w.Context(), stream.Follow()))
			equal(w.T, len(session.Log()), len(got))
		})
	}
	return sessions
}

func TestMassDropReconnectsAreSpreadOut(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		client := w.client(nil)
		var loops sync.WaitGroup
		sessions := w.follow(&loops, client, 300, running)
		time.Sleep(15 * time.Second)
		for _, session := range sessions {
			session.Drop(streamtest.DropReset)
			session.Emit(thought)
		}
		time.Sleep(time.Second)
		if reopened := w.server.Stats().Streams - 300; reopened < 50 || reopened > 110 {
			t.Errorf("%d streams were reopened in the first second", reopened)
		}
		time.Sleep(10 * time.Second)
		client.Close()
		loops.Wait()
	})
}

func TestQuietSessionsCannotStarveAWorkingOne(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		client := w.client(nil)
		var loops sync.WaitGroup
		w.follow(&loops, client, 500, running, idle("end_turn"))
		time.Sleep(time.Minute)
		before := w.server.Stats().Reads()

		w.emit(running)
		w.after(15*time.Second, func() {
			w.emit(thought)
			w.fake.Drop(streamtest.DropSilence)
			w.emit(idle("end_turn"))
		})
		w.wantLog(w.all(client.Session(w.fake.ID).Events(w.Context())))
		w.wantWithin(time.Minute + 40*time.Second)
		if reads := w.server.Stats().Reads() - before; reads > 40*5+20 {
			t.Errorf("silence checks made %d reads in 40 s", reads)
		}
		client.Close()
		loops.Wait()
	})
}

func TestMassDropRecoversWithinTheReadLimit(t *testing.T) {
	const sessions, limit = 2000, 1200
	inWorld(t, streamtest.Options{ReadLimit: limit, ListLag: 100 * time.Millisecond}, func(w *world) {
		client := w.client(nil)
		var loops sync.WaitGroup
		var fakes []*streamtest.Session
		for range sessions {
			time.Sleep(300 * time.Millisecond) // within the limit, so that the drop brings the first 429
			fake := w.server.NewSession()
			fake.Emit(running)
			fakes = append(fakes, fake)
			loops.Go(func() {
				got, err := collect(t, client.Session(fake.ID).Events(w.Context(), stream.TimeLimit(0)))
				equal(t, []any{len(fake.Log()), nil}, []any{len(got), err})
			})
		}
		time.Sleep(time.Minute)
		before, dropped := w.server.Stats(), time.Now()
		for _, fake := range fakes {
			fake.Drop(streamtest.DropReset)
			fake.Emit(message("in the gap"))
			w.tick(fake, 5)
		}
		loops.Wait()
		took, after := time.Since(dropped), w.server.Stats()
		t.Logf("recovered whole in %.0f s, with %.1f reads each and %d refused", took.Seconds(), float64(after.Reads()-before.Reads())/sessions, after.Limited-before.Limited)
		if allowed := 4 * sessions * time.Minute / limit * 6 / 5; took > allowed {
			t.Errorf("that is over %v", allowed)
		}
	})
}

// perMinute is a gateway that allows so many reads in each minute of the clock.
func perMinute(limit int) func(*stream.Config) {
	var mu sync.Mutex
	used := map[time.Time]int{}
	return through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		minute := time.Now().Truncate(time.Minute)
		mu.Lock()
		used[minute]++
		refused := used[minute] > limit && r.Method == http.MethodGet
		mu.Unlock()
		if refused {
			resp := canned(429, "application/json", `{"type":"error","error":{"type":"rate_limit_error"}}`)
			resp.Header.Set("Retry-After", fmt.Sprint(time.Until(minute.Add(time.Minute)).Seconds()))
			return resp, nil
		}
		return delayed(50*time.Millisecond)(r, next)
	})
}

func TestReloadsOfOneSessionDelayNoOtherSessionsTurn(t *testing.T) {
	for name, limit := range map[string]func(*stream.Config){"a window": perMinute(1200), "a bucket": through(delayed(50 * time.Millisecond))} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, streamtest.Options{ReadLimit: 1200, Agent: func(turn *streamtest.Turn) { turn.Wait(time.Second) }}, func(w *world) {
				w.emit(running, idle("end_turn"))
				client := w.client(limit)
				var reloading sync.WaitGroup
				for range 20 {
					reloading.Go(func() {
						for err := error(nil); err == nil; {
							_, err = collect(t, client.Session(w.fake.ID).Events(w.Context()))
						}
					})
				}
				for range 12 {
					time.Sleep(13 * time.Second)
					began := time.Now()
					if w.all(client.Session(w.server.NewSession().ID).Turn(w.Context(), stream.Message("hi"))); time.Since(began) > 3*time.Second {
						t.Errorf("a turn took %v", time.Since(began))
					}
				}
				client.Close()
				reloading.Wait()
			})
		})
	}
}

func TestTurnDoesNotWaitForAReplay(t *testing.T) {
	for _, left := range []bool{true, false} {
		inWorld(t, streamtest.Options{PageLimit: 100}, func(w *world) {
			w.emit(slices.Repeat([]string{message(strings.Repeat("a", 4<<10))}, 3000)...)
			w.emit(idle("end_turn"))
			time.Sleep(time.Hour)
			session := w.connect(func(cfg *stream.Config) { share(cfg); through(delayed(50 * time.Millisecond))(cfg) })
			next, stop := iter.Pull2(session.Events(w.Context()))
			defer stop()
			first, _, _ := next()
			if left {
				stop()
			}
			began := time.Now()
			equal(t, plainTurn, types(w.all(session.Turn(w.Context(), stream.Message("hi")))))
			equal(t, 100*time.Millisecond, time.Since(began))

			got := []stream.Event{first}
			for e, _, more := next(); more; e, _, more = next() {
				got = append(got, e)
			}
			if !left {
				w.wantLog(got)
			}
		})
	}
}

func TestLateViewersShareATurnsStream(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: func(turn *streamtest.Turn) { turn.SaySlowly("one two three", 10*time.Second) }}, func(w *world) {
		w.emit(running, message("an old turn"), idle("end_turn"))
		time.Sleep(time.Hour)
		session := w.connect(share)
		var viewers sync.WaitGroup
		for range 50 {
			viewers.Go(func() {
				time.Sleep(5 * time.Second)
				w.wantLog(w.all(session.Events(w.Context())))
			})
		}
		w.all(session.Turn(w.Context(), stream.Message("hi")))
		viewers.Wait()
		equal(t, 1, w.server.Stats().Streams)
	})
}

func TestCursorFromAFasterReplicaResumesExactly(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running)
		slower := w.connect(func(cfg *stream.Config) {
			share(cfg)
			through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
				resp, err := next.RoundTrip(r)
				if err == nil && strings.HasSuffix(r.URL.Path, "/stream") {
					resp.Body = readCloser{lateReader{resp.Body}, resp.Body.Close}
				}
				return resp, err
			})(cfg)
		})
		w.tick(w.fake, 10)
		var viewer sync.WaitGroup
		defer viewer.Wait()
		viewer.Go(func() { w.all(slower.Events(w.Context())) })
		head := w.first(6, w.session.Events(w.Context()))
		w.wantLog(slices.Concat(head, w.all(slower.Events(w.Context(), stream.After(last(head).Cursor())))))
	})
}

// A lateReader hands over what it reads 30 ms later.
type lateReader struct{ io.Reader }

func (r lateReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err == nil {
		time.Sleep(30 * time.Millisecond)
	}
	return n, err
}

func TestViewerWaitsForAHubWhoseStreamWillNotOpen(t *testing.T) {
	inWorld(t, streamtest.Options{PageLimit: 2}, func(w *world) {
		w.emit(running, thought)
		time.Sleep(time.Minute)
		w.emit(thought, thought, thought)
		cursor := last(w.first(5, w.session.Events(w.Context()))).Cursor()
		w.emit(idle("end_turn"))
		unavailable := streamtest.Fault{Status: http.StatusServiceUnavailable}
		w.server.Inject(streamtest.OpStream, slices.Repeat([]streamtest.Fault{unavailable}, 6)...)
		w.server.Inject(streamtest.OpList, streamtest.Fault{}, streamtest.Fault{Delay: 10 * time.Second})

		session := w.connect(share)
		var first sync.WaitGroup
		defer first.Wait()
		first.Go(func() { w.all(session.Events(w.Context(), stream.After(cursor))) })
		time.Sleep(5 * time.Second) // the hub has one page, and no stream
		w.wantLog(w.all(session.Events(w.Context())))
	})
}

func TestOnNoticeMayPanicOrClose(t *testing.T) {
	for _, shared := range []bool{false, true} {
		for _, closes := range []bool{false, true} {
			inWorld(t, streamtest.Options{}, func(w *world) {
				w.emit(running)
				w.after(time.Second, func() {
					w.drop(streamtest.DropEOF)
					w.emit(idle("end_turn"))
				})
				var logged strings.Builder
				var client *stream.Client
				client = w.client(func(cfg *stream.Config) {
					cfg.Share, cfg.Logger = shared, slog.New(slog.NewTextHandler(&logged, nil))
					cfg.OnNotice = func(stream.Notice) {
						if !closes {
							panic("a bug in the app")
						}
						client.Close()
					}
				})
				_, err := collect(t, client.Session(w.fake.ID).Events(w.Context()))
				synctest.Wait()
				equal(t, []bool{!closes, closes, !closes}, []bool{err == nil, errors.Is(err, stream.ErrClosed), strings.Contains(logged.String(), "a bug in the app")})
			})
		}
	}
}
