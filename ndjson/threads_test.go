package ndjson_test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// details gives all that lines say of subagents, outcomes and runs, but for their ids.
func details(lines []ndjson.Line) (out []string) {
	for _, l := range lines {
		text := fmt.Sprint(l.Kind, " ", l.Text, l.Name, " ", l.Phase, " ", l.Result)
		if l.Thread != "" {
			text += " thread"
		}
		if l.Run != "" {
			text += " run"
		}
		if l.Attempt+len(l.Phases) > 0 {
			text += fmt.Sprint(" ", l.Attempt, l.Phases)
		}
		out = append(out, strings.Join(strings.Fields(l.Type+" "+text), " "))
	}
	return out
}

func TestProgressIsTheSameFromAnyCursor(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		work := func(t *streamtest.Turn) { t.Wait(time.Minute); t.Say("SECRET") }
		a := t.Delegate("writer", "SECRET", work)
		t.Join(a)
		t.Grade("needs_revision", "SECRET")
		t.FollowUp(a, "SECRET", work)
		t.Join(a)
		t.Workflow("audit", streamtest.Phase{Name: "Scan", Play: func(t *streamtest.Turn) { t.Delegate("scanner", "SECRET", work) }})
	}
	inWorld(t, agent, func(w *world) {
		s := w.serve(w.handler(ndjson.HandlerOptions{}))
		if _, err := w.session(false).Send(w.Context(), stream.Outcome("a poem", "SECRET", 0)); err != nil {
			t.Fatal(err)
		}
		lines := s.get("").rest()
		want := []string{
			"user outcome a poem",
			"status subagent_start writer thread", "status subagent_task writer thread", "status subagent_end writer end_turn thread",
			"status evaluating 1 []", "status verdict needs_revision 1 []",
			"status subagent_task writer thread", "status subagent_end writer end_turn thread",
			"status run_start audit run 0 [{phase_1 Scan}]", "status phase_start phase_1 run",
			"status subagent_start scanner thread run", "status subagent_end scanner end_turn thread",
			"status phase_end phase_1 run", "status thread_terminated scanner thread", "status run_end completed run", "done",
		}
		equal(t, want, details(lines))
		for i, line := range lines[:len(lines)-1] {
			equal(t, want[i+1:], details(s.get(line.Cursor).rest()))
		}
		body, _ := io.ReadAll(s.get("").Body)
		equal(t, false, strings.Contains(string(body), "SECRET"))
	})
}

func TestInterruptOfOneThreadLeavesTheOthersAction(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		for _, name := range []string{"a", "b"} {
			t.Delegate(name, "task", func(t *streamtest.Turn) { t.Use(0, streamtest.Tool{Name: name, Ask: true}) })
			t.Wait(time.Second)
		}
	}
	inWorld(t, agent, func(w *world) {
		s := w.serve(w.handler(ndjson.HandlerOptions{}))
		reply := s.post(hi)
		last := func(lines []ndjson.Line) ndjson.Line { return lines[len(lines)-1] }
		a, b := last(reply.until(ndjson.TypeAction)), last(reply.until(ndjson.TypeAction))
		if _, err := w.session(false).Send(w.Context(), stream.InterruptThread(a.Thread)); err != nil {
			t.Fatal(err)
		}
		stopped := last(reply.until(ndjson.TypeStatus))
		equal(t, []string{"thread_interrupted", a.Thread}, []string{stopped.Kind, stopped.Thread})
		equal(t, http.StatusNoContent, s.post(`{"confirm":{"id":"`+b.ID+`","allow":true}}`).StatusCode)
		equal(t, "end_turn", last(reply.rest()).StopReason)
	})
}

func TestClientReadsOnlyItsOwnThreadsAndOnlyIfAllowed(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Delegate("helper", "task", func(t *streamtest.Turn) {
			t.Use(time.Minute, streamtest.Tool{Name: "search", Input: `{"q":"SECRET"}`, Result: "SECRET"})
			t.Session.Drop(streamtest.DropReset)
			t.Say("found")
		})
	}
	inWorld(t, agent, func(w *world) {
		closed, open := w.serve(w.handler(ndjson.HandlerOptions{})), w.serve(w.handler(ndjson.HandlerOptions{Threads: true}))
		started := open.post(hi).until(ndjson.TypeStatus)
		query := "?session_thread=" + started[len(started)-1].Thread
		lines := open.do(http.MethodGet, query, "").rest()
		want := []string{"user task", "status tool_use", "status tool_result", "text found", "text reportfound", "done end_turn"}
		equal(t, []any{want, false}, []any{brief(lines), len(lines[1].Input) > 0})
		equal(t, want[2:], brief(open.do(http.MethodGet, query+"&cursor="+string(lines[1].Cursor), "").rest()))

		refusal := func(s site, query string) string { return brief(s.do(http.MethodGet, query, "").rest())[0] }
		equal(t, http.StatusForbidden, closed.do(http.MethodGet, query, "").StatusCode)
		equal(t, "error bad_cursor", refusal(open, "?cursor="+string(lines[1].Cursor)))
		other := w.api.NewSession()
		other.Emit(`{"type":"session.thread_created","session_thread_id":"theirs"}`)
		for _, id := range []string{"theirs", "..", "../../" + other.ID + "/threads/theirs", "..%2F..%2F" + other.ID + "%2Fthreads%2Ftheirs"} {
			equal(t, "error no_thread", refusal(open, "?session_thread="+url.QueryEscape(id)))
		}
	})
}
