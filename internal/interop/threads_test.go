package interop

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// delegator makes each kind of event that the fake has for subagents, outcomes and runs.
func delegator(turn *streamtest.Turn) {
	work := func(sub *streamtest.Turn) {
		sub.Wait(time.Second)
		sub.Use(time.Second, streamtest.Tool{Name: "count", Custom: true}, streamtest.Tool{Name: "search"})
		sub.SaySlowly("one two", time.Second)
	}
	helper := turn.Delegate("helper", "task", work)
	turn.FollowUp(helper, "more", work)
	turn.Join(helper)
	turn.Workflow("audit", streamtest.Phase{Name: "Scan", Play: func(run *streamtest.Turn) { run.Delegate("scanner", "scan", work) }})
	turn.Grade("satisfied", "It is short.")
}

// playDelegator runs a turn of delegator. It calls created with the id of each thread, as that appears.
func playDelegator(t *testing.T, session *stream.Session, created func(string)) {
	for event, err := range session.Turn(t.Context(), stream.Outcome("a report", "it is short", 1)) {
		if call, _ := must(event, err).ToolCall(); call.Custom {
			must(session.Send(t.Context(), stream.CustomToolResult(call.ID, "42")))
		}
		if status, _ := event.ThreadStatus(); status.Status == "created" {
			created(status.ThreadID)
		}
	}
}

func TestSDKReadsTheFakesThreads(t *testing.T) {
	withFake(t, streamtest.Options{Agent: delegator, PageLimit: 2}, func(t *testing.T, server *streamtest.Server) {
		ctx, sdk, fake := t.Context(), sdkFor(server).Threads, server.NewSession()
		session, streamed := must(stream.NewClient(server.Config())).Session(fake.ID), make(chan []string, 2)
		playDelegator(t, session, func(id string) {
			events := sdk.Events.StreamEvents(ctx, id, anthropic.BetaSessionThreadEventStreamParams{SessionID: fake.ID})
			go func() {
				defer events.Close()
				var ids []string
				for events.Next() && events.Current().Type != "session.thread_status_terminated" {
					ids = append(ids, events.Current().ID)
				}
				streamed <- ids
			}()
		})
		archived := must(sdk.Archive(ctx, fake.Threads()[0].ID, anthropic.BetaSessionThreadArchiveParams{SessionID: fake.ID}))
		equal(t, "terminated", string(archived.Status))

		var theirs []stream.ThreadInfo
		pager := sdk.ListAutoPaging(ctx, fake.ID, anthropic.BetaSessionThreadListParams{})
		for pager.Next() {
			thread := pager.Current()
			equal(t, thread.RawJSON(), must(sdk.Get(ctx, thread.ID, anthropic.BetaSessionThreadGetParams{SessionID: fake.ID})).RawJSON())
			theirs = append(theirs, stream.ThreadInfo{
				ID: thread.ID, ParentID: thread.ParentThreadID, RunID: thread.WorkflowRunID, AgentName: thread.Agent.Name, Status: string(thread.Status),
				CreatedAt: thread.CreatedAt, ArchivedAt: thread.ArchivedAt, Usage: stream.Usage{OutputTokens: thread.Usage.OutputTokens},
			})
		}
		ours := must(session.Threads(ctx))
		for i := range ours {
			ours[i].Usage = stream.Usage{OutputTokens: ours[i].Usage.OutputTokens}
		}
		equal(t, []any{3, theirs, nil}, []any{len(ours), ours, pager.Err()})

		scanner := <-streamed // which ended first
		for i, live := range [][]string{<-streamed, scanner} {
			log := fake.Threads()[i]
			var listed []string
			pager := sdk.Events.ListAutoPaging(ctx, log.ID, anthropic.BetaSessionThreadEventListParams{SessionID: fake.ID})
			for pager.Next() {
				listed = append(listed, pager.Current().ID)
			}
			want := logIDs(log) // a stream replays nothing, so it lacks the thread's start and its task
			equal(t, []any{want, want[2 : len(want)-1], nil}, []any{listed, live, pager.Err()})
		}
	})
}

func TestThreadsMeetTheSpec(t *testing.T) {
	spec := loadSpec()
	withFake(t, streamtest.Options{Agent: delegator, PageLimit: 2}, func(t *testing.T, server *streamtest.Server) {
		ctx, cfg, fake := t.Context(), server.Config(), server.NewSession()
		cfg.HTTPClient = checked(t, cfg.HTTPClient)
		session := must(stream.NewClient(cfg)).Session(fake.ID)
		valid := func(schema string, text []byte) {
			if err := spec.validate(schema, text); err != nil {
				t.Errorf("%s: %v", text, err)
			}
		}
		get := func(path string) []byte {
			req := must(http.NewRequestWithContext(ctx, http.MethodGet, cfg.BaseURL+"/v1/sessions/"+fake.ID+path, nil))
			req.Header = http.Header{"X-Api-Key": {cfg.APIKey}, "Anthropic-Version": {"2023-06-01"}, "Anthropic-Beta": {"managed-agents-2026-04-01"}}
			resp := must(cfg.HTTPClient.Do(req))
			defer resp.Body.Close()
			return must(io.ReadAll(resp.Body))
		}
		playDelegator(t, session, func(id string) { valid("SessionThread", get("/threads/"+id)) })
		valid("ListSessionThreads", get("/threads"))
		seen := map[string]bool{}
		for _, info := range must(session.Threads(ctx)) {
			valid("SessionThread", get("/threads/"+info.ID))
			valid("ListSessionThreadEvents", get("/threads/"+info.ID+"/events"))
			for event, err := range session.Thread(info.ID).Events(ctx, stream.Previews()) {
				valid("StreamSessionThreadEvents", must(event.Raw, err))
				seen[event.Type] = true
			}
		}
		equal(t, 24, len(seen))
	})
}
