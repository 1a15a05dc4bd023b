package stream_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentstream/agentstream/internal/scan"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// newThread makes a thread that is at work, and whose log the test writes.
func (w *world) newThread(id string) *streamtest.Session {
	w.emit(fmt.Sprintf(`{"type":"session.thread_created","session_thread_id":%q,"agent_name":"helper"}`, id))
	threads := w.fake.Threads()
	thread := threads[len(threads)-1]
	thread.Emit(threadStatus(id, "running"))
	return thread
}

func threadStatus(id, status string) string {
	return fmt.Sprintf(`{"type":"session.thread_status_%s","session_thread_id":%q,"stop_reason":{"type":"end_turn"}}`, status, id)
}

func logIDs(log *streamtest.Session) (out []string) {
	for _, e := range log.Log() {
		out = append(out, e.ID)
	}
	return out
}

func TestThreadEndsAtRestAndFollowSeesItWake(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		a := t.Delegate("helper", "task", func(t *streamtest.Turn) {
			t.Wait(time.Second)
			t.SaySlowly("first report", time.Second)
		})
		t.Wait(10 * time.Minute)
		t.FollowUp(a, "more", func(t *streamtest.Turn) { t.Session.Drop(streamtest.DropReset); t.Say("second") })
		t.Join(a)
		a.Thread.Archive()
	}
	inWorld(t, streamtest.Options{Agent: agent}, func(w *world) {
		w.send(stream.Message("hi"))
		synctest.Wait()
		log := w.fake.Threads()[0]
		thread := w.session.Thread(log.ID + "\n")
		first := w.all(thread.Events(w.Context(), stream.Previews()))
		equal(t, []string{"task", "first ", "report", "first report", "first report"}, texts(first))
		w.wantWithin(4 * time.Second)

		rest := w.all(thread.Events(w.Context(), stream.After(last(first).Cursor()), stream.Follow()))
		equal(t, logIDs(log), ids(append(first, rest...)))
		for _, e := range append(first, rest...) {
			equal(t, []any{thread.ID(), false}, []any{e.ThreadID, e.CrossPosted()})
		}
		equal(t, "session.thread_status_terminated", last(rest).Type)
		equal(t, logIDs(log), ids(w.all(thread.Events(w.Context()))))
	})
}

func TestFollowOfAThreadEndsWithItsSession(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.newThread("sthr_a").Emit(threadStatus("sthr_a", "idle"))
		w.after(time.Minute, w.fake.Archive)
		status, _ := last(w.all(w.session.Thread("sthr_a").Events(w.Context(), stream.Follow()))).ThreadStatus()
		equal(t, stream.ThreadStatus{ThreadID: "sthr_a", Status: "terminated"}, status)
		w.wantWithin(3 * time.Minute)
	})
}

func TestArchivedThreadWaitsForAListThatLags(t *testing.T) {
	inWorld(t, streamtest.Options{ListLag: time.Minute}, func(w *world) {
		log := w.newThread("sthr_a")
		log.Emit(message("report"))
		log.Emit(threadStatus("sthr_a", "idle"))
		log.Archive()
		equal(t, logIDs(log), ids(w.all(w.session.Thread("sthr_a").Events(w.Context()))))
	})
}

func TestPrimaryThreadIsTheSessionsLog(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Join(t.Delegate("helper", "task", func(t *streamtest.Turn) { t.Say("report") }))
		t.Say("done")
	}
	inWorld(t, streamtest.Options{Agent: agent, PageLimit: 1}, func(w *world) {
		w.all(w.session.Turn(w.Context(), stream.Message("hi")))
		threads, err := w.session.Threads(w.Context())
		if err != nil || len(threads) != 2 {
			t.Fatal(threads, err)
		}
		own, child := threads[0], threads[1]
		equal(t, []any{"", own.ID, "helper", "idle", true}, []any{own.ParentID, child.ParentID, child.AgentName, child.Status, child.Usage.OutputTokens > 0})
		equal(t, []bool{false, true}, []bool{child.CreatedAt.IsZero(), child.ArchivedAt.IsZero()})
		w.wantLog(w.all(w.session.Thread(own.ID).Events(w.Context())))
	})
}

func TestThreadsCallIsAnsweredFromTheSessionAlone(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Delegate("helper", "task", func(t *streamtest.Turn) { t.Use(0, streamtest.Tool{Name: "bash", Ask: true}) })
	}
	inWorld(t, streamtest.Options{Agent: agent}, func(w *world) {
		result, err := w.session.Ask(w.Context(), stream.Message("hi"))
		if err != nil || len(result.Pending) != 1 {
			t.Fatal(result, err)
		}
		waiting := result.Pending[0]
		w.after(time.Hour, func() { w.send(stream.Allow(waiting.ID)) })
		var calls []stream.ToolCall
		for _, e := range w.all(w.session.Thread(waiting.ThreadID).Events(w.Context(), stream.TimeLimit(0))) {
			if call, ok := e.ToolCall(); ok {
				calls = append(calls, call)
			}
		}
		equal(t, true, waiting.NeedsConfirmation)
		waiting.NeedsConfirmation = false
		equal(t, []stream.ToolCall{waiting}, calls)
	})
}

func TestThreadRefusesWhatIsNotItsOwn(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.newThread("sthr_a")
		w.newThread("sthr_b")
		failure := func(id string, opts ...stream.Option) error {
			_, err := collect(t, w.session.Thread(id).Events(w.Context(), opts...))
			return err
		}
		ofThread, ofSession := w.first(1, w.session.Thread("sthr_a").Events(w.Context()))[0], w.first(1, w.session.Events(w.Context()))[0]
		_, err := collect(t, w.session.Events(w.Context(), stream.After(ofThread.Cursor())))
		for _, err := range []error{err, failure("sthr_b", stream.After(ofThread.Cursor())), failure("sthr_a", stream.After(ofSession.Cursor()))} {
			equal(t, true, errors.Is(err, stream.ErrCursor))
		}
		equal(t, true, strings.Contains(failure("sthr_a", stream.UntilAction()).Error(), "not a thread's"))

		w.session = w.connect(through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			if rest, ok := strings.CutPrefix(r.URL.Path, "/v1/sessions/"+w.fake.ID+"/threads/"); !ok || strings.Count(rest, "/") > 1 {
				t.Errorf("asked for %s", r.URL)
			}
			return next.RoundTrip(r)
		}))
		for _, id := range []string{"", " ", "..", "../../other", `a\b`, "sthr_a?x=", "sthr_a#", "%2e%2e", "unknown"} {
			equal(t, true, errors.Is(failure(id), stream.ErrDeleted))
		}
	})
}

// TestDropOnALongThreadListsTwoPages has a thread grow by 50 pages while its stream does the work.
func TestDropOnALongThreadListsTwoPages(t *testing.T) {
	for _, tokenLife := range []time.Duration{0, time.Minute} {
		inWorld(t, streamtest.Options{PageLimit: 100, TokenLife: tokenLife}, func(w *world) {
			log := w.newThread("sthr_a")
			write := func(n int, pause time.Duration) {
				for range n {
					log.Emit(thought)
					time.Sleep(pause)
				}
			}
			write(500, time.Second)
			var mu sync.Mutex
			next, pages, most := "", 0, 0 // the last page's token; the pages of the last list, and of the longest
			w.session = w.connect(through(func(r *http.Request, server http.RoundTripper) (*http.Response, error) {
				resp, err := server.RoundTrip(r)
				if err != nil || !strings.HasSuffix(r.URL.Path, "/events") {
					return resp, err
				}
				defer resp.Body.Close()
				body, err := io.ReadAll(resp.Body)
				mu.Lock()
				defer mu.Unlock()
				if pages++; next == "" {
					pages = 1
				}
				next, most = scan.Value(body).Get("next_page").String(), max(most, pages)
				return canned(resp.StatusCode, "application/json", string(body)), err
			}))
			longest := func() (n int) {
				synctest.Wait()
				mu.Lock()
				defer mu.Unlock()
				n, most = most, 0
				return n
			}
			var reading sync.WaitGroup
			var got []stream.Event
			reading.Go(func() { got = w.all(w.session.Thread("sthr_a").Events(w.Context(), stream.TimeLimit(0))) })
			for _, n := range []int{40, 70, 140, 1000, 3333} {
				write(n, time.Second)
				longest()
				w.server.Inject(streamtest.OpStream, streamtest.Fault{Delay: time.Millisecond})
				log.Drop(streamtest.DropReset)
				write(1, 10*time.Millisecond)
				if pages := longest(); pages < 1 || pages > 2 && tokenLife == 0 {
					t.Errorf("a drop after %d more events led to a list of %d pages", n, pages)
				}
			}
			log.Emit(threadStatus("sthr_a", "idle"))
			reading.Wait()
			equal(t, logIDs(log), ids(got))
		})
	}
}

func TestQuietThreadListsItsOldEventsTwice(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		log, size := w.newThread("sthr_a"), 0
		for range 900 {
			size += len(log.Emit(thought).Raw)
			time.Sleep(time.Second)
		}
		_, err := collect(t, w.session.Thread("sthr_a").Events(w.Context(), stream.TimeLimit(time.Minute)))
		stats := w.server.Stats()
		equal(t, []bool{true, true, true}, []bool{errors.Is(err, stream.ErrTimeLimit), stats.Lists > 6, stats.ListBytes < 3*size})
	})
}

func TestFreshTokenThatIsRefusedIsFinal(t *testing.T) {
	inWorld(t, streamtest.Options{PageLimit: 1}, func(w *world) {
		w.newThread("sthr_a").Emit(thought)
		w.server.Inject(streamtest.OpList, streamtest.Fault{}, streamtest.Fault{Status: http.StatusBadRequest})
		_, err := collect(t, w.session.Thread("sthr_a").Events(w.Context()))
		equal(t, []int{400, 2}, []int{statusOf(err), w.server.Stats().Lists})
	})
}

func TestViewersOfAThreadShareOneStream(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		logs, session := []*streamtest.Session{w.newThread("sthr_a"), w.newThread("sthr_b")}, w.connect(share)
		var reading sync.WaitGroup
		for i := range 10 {
			log := logs[i%2]
			reading.Go(func() { equal(t, 3, len(w.all(session.Thread(log.ID).Events(w.Context())))) })
		}
		time.Sleep(time.Second)
		for _, log := range logs {
			log.Emit(thought)
			log.Emit(threadStatus(log.ID, "idle"))
		}
		reading.Wait()
		equal(t, 2, w.server.Stats().Streams)
	})
}

func TestAskReportsAnOutcomeThatWasNotMet(t *testing.T) {
	for _, verdict := range []string{"satisfied", "max_iterations_reached", "failed"} {
		agent := func(t *streamtest.Turn) {
			t.Say("draft")
			t.Grade("needs_revision", "too short")
			t.Say("final")
			t.Grade(verdict, "because")
		}
		inWorld(t, streamtest.Options{Agent: agent}, func(w *world) {
			result, err := w.session.Ask(w.Context(), stream.Outcome("write it", "long enough", 2))
			want := []any{false, "final", ""}
			if verdict != "satisfied" {
				want = []any{true, "", "final"}
			}
			equal(t, want, []any{errors.Is(err, stream.ErrStopped), result.Text, result.Partial})
			equal(t, stream.Evaluation{OutcomeID: result.Verdict.OutcomeID, Iteration: 1, Result: verdict, Explanation: "because"}, result.Verdict)
		})
	}
}

// approve is the guide's loop, with a new process for each answer that is not given at once.
func (w *world) approve(input stream.Input, pause time.Duration) (stream.Result, error) {
	result, err := w.session.Ask(w.Context(), input)
	for err == nil && len(result.Pending) > 0 {
		if time.Sleep(pause); pause > 0 {
			w.session = w.connect(nil)
		}
		result, err = w.session.Ask(w.Context(), stream.Allow(result.Pending[0].ID))
	}
	return result, err
}

var asks = streamtest.Tool{Name: "bash", Ask: true}

func TestAnswersTurnOutlastsTheJobsFromBeforeIt(t *testing.T) {
	run := func(typ string) string { return `{"type":"workflow_run.` + typ + `","workflow_run_id":"run"}` }
	for name, job := range map[string][]string{
		"a run":      {run("created"), run("status_ended")},
		"a subagent": {`{"type":"session.thread_created","session_thread_id":"sub"}`, threadStatus("sub", "running"), threadStatus("sub", "idle")},
	} {
		agent := func(t *streamtest.Turn) {
			for _, event := range job[:len(job)-1] {
				t.Session.Emit(event)
			}
			t.Use(0, asks)
			t.Say("not yet")
			t.Session.Emit(idle("end_turn"))
			t.Wait(time.Minute)
			t.Session.Emit(job[len(job)-1])
			t.Session.Emit(running)
			t.Say("final")
		}
		for _, pause := range []time.Duration{0, time.Hour} {
			inWorld(t, streamtest.Options{Agent: agent, ListLag: 2 * time.Second}, func(w *world) {
				result, err := w.approve(stream.Message("go"), pause)
				equal(t, []any{name, "final", nil}, []any{name, result.Text, err})
			})
		}
	}
}

func TestAnswersTurnDoesNotWaitForARunWhoseEndWasNotYetListed(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Session.Emit(`{"type":"workflow_run.created","workflow_run_id":"run"}`)
		time.AfterFunc(time.Minute, func() { t.Session.Emit(`{"type":"workflow_run.status_ended","workflow_run_id":"run"}`) })
		t.Use(0, asks)
		t.Say("final")
	}
	inWorld(t, streamtest.Options{Agent: agent, ListLag: 5 * time.Second}, func(w *world) {
		result, err := w.approve(stream.Message("go"), 61*time.Second)
		equal(t, []any{"final", nil}, []any{result.Text, err})
		w.wantWithin(3 * time.Minute)
	})
}

func TestVerdictAndItsMessageOutlastAnApproval(t *testing.T) {
	for verdict, agent := range map[string]func(*streamtest.Turn){
		"failed": func(t *streamtest.Turn) { t.Grade("failed", ""); t.Use(0, asks); t.Say("text") },
		"satisfied": func(t *streamtest.Turn) {
			t.Say("text")
			t.Grade("needs_revision", "")
			t.Use(0, asks)
			t.Grade("satisfied", "")
		},
	} {
		inWorld(t, streamtest.Options{Agent: agent}, func(w *world) {
			waiting, _ := w.session.Ask(w.Context(), stream.Outcome("write", "well", 2))
			time.Sleep(time.Hour)
			answered, err := w.session.Ask(w.Context(), stream.Allow(waiting.Pending[0].ID))
			waited, waitErr := w.session.Wait(w.Context(), waiting.Cursor)
			want := []any{verdict, "text", verdict == "failed"}
			equal(t, want, []any{answered.Verdict.Result, answered.Text + answered.Partial, errors.Is(err, stream.ErrStopped)})
			equal(t, want, []any{waited.Verdict.Result, waited.Text + waited.Partial, errors.Is(waitErr, stream.ErrStopped)})
		})
	}
}

func TestSubagentsCallIsFoundBehindTheSessionsIdle(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running)
		w.newThread("sub")
		w.emit(threadStatus("sub", "running"), `{"type":"agent.custom_tool_use","name":"old","evaluated_permission":"allow","session_thread_id":"sub"}`)
		w.emit(slices.Repeat([]string{thought}, 300)...)
		w.emit(idle("end_turn"))
		calls, err := w.session.Pending(w.Context(), "")
		equal(t, []any{1, nil}, []any{len(calls), err})
	})
}

func TestIdleSessionWaitsForASubagentThatTheAPICallsRunning(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		a := t.Delegate("slow", "task", func(t *streamtest.Turn) { t.Wait(10 * time.Minute) })
		t.Session.Emit(idle("end_turn"))
		t.Join(a)
		t.Session.Emit(running)
		t.Say("final")
	}
	inWorld(t, streamtest.Options{Agent: agent}, func(w *world) {
		result, err := w.session.Ask(w.Context(), stream.Message("go"))
		equal(t, []any{"final", nil}, []any{result.Text, err})
	})
}

func TestThreadWithNoStatusesEndsOnceTheAPICallsItIdle(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(`{"type":"session.thread_created","session_thread_id":"grader"}`)
		w.fake.Threads()[0].Emit(message("graded"))
		equal(t, []string{"graded"}, texts(w.all(w.session.Thread("grader").Events(w.Context()))))
		w.wantWithin(15 * time.Second)
	})
}

func TestFollowUpThatTheListLacksIsWaitedFor(t *testing.T) {
	inWorld(t, streamtest.Options{ListLag: 5 * time.Second}, func(w *world) {
		log := w.newThread("sub")
		log.Emit(threadStatus("sub", "idle"))
		time.Sleep(time.Minute)
		for _, event := range []string{threadStatus("sub", "running"), thought, threadStatus("sub", "idle")} {
			log.Emit(event)
		}
		equal(t, logIDs(log), ids(w.all(w.session.Thread("sub").Events(w.Context()))))
	})
}

func TestTerminatedThreadIsReadThoughItsStreamIsNotFound(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		log := w.newThread("sub")
		log.Archive()
		w.server.Inject(streamtest.OpStream, streamtest.Fault{Status: http.StatusNotFound})
		equal(t, logIDs(log), ids(w.all(w.session.Thread("sub").Events(w.Context()))))
	})
}
