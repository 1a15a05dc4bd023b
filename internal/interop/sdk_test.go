package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/google/go-cmp/cmp"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

func withFake(t *testing.T, opts streamtest.Options, test func(*testing.T, *streamtest.Server)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		server := streamtest.NewMemoryServer(&opts)
		defer server.Close()
		test(t, server)
	})
}

func sdkFor(server *streamtest.Server) *anthropic.BetaSessionService {
	cfg := server.Config()
	return new(anthropic.NewClient(option.WithBaseURL(cfg.BaseURL), option.WithAPIKey(cfg.APIKey), option.WithHTTPClient(cfg.HTTPClient)).Beta.Sessions)
}

func sdkSend(ctx context.Context, sdk *anthropic.BetaSessionService, id, text string) error {
	block := anthropic.BetaManagedAgentsTextBlockParam{Type: "text", Text: text}
	_, err := sdk.Events.Send(ctx, id, anthropic.BetaSessionEventSendParams{Events: []anthropic.BetaManagedAgentsEventParamsUnion{{
		OfUserMessage: &anthropic.BetaManagedAgentsUserMessageEventParams{
			Type: "user.message", Content: []anthropic.BetaManagedAgentsUserMessageEventParamsContentUnion{{OfText: &block}},
		},
	}}})
	return err
}

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func logIDs(session *streamtest.Session) (ids []string) {
	for _, e := range session.Log() {
		ids = append(ids, e.ID)
	}
	return ids
}

func TestSDKIsAClientOfTheFake(t *testing.T) {
	for _, named := range []bool{false, true} {
		withFake(t, streamtest.Options{NamedFrames: named}, func(t *testing.T, server *streamtest.Server) {
			ctx, sdk := t.Context(), sdkFor(server)
			session := must(sdk.New(ctx, anthropic.BetaSessionNewParams{Agent: anthropic.BetaSessionNewParamsAgentUnion{OfString: anthropic.String("a")}, EnvironmentID: "e"}))
			events := sdk.Events.StreamEvents(ctx, session.ID, anthropic.BetaSessionEventStreamParams{})
			defer events.Close()
			must(0, sdkSend(ctx, sdk, session.ID, "hi"))
			var streamed, listed []string
			for events.Next() {
				if streamed = append(streamed, events.Current().ID); events.Current().Type == "session.status_idle" {
					break
				}
			}
			pager := sdk.Events.ListAutoPaging(ctx, session.ID, anthropic.BetaSessionEventListParams{Limit: anthropic.Int(4)})
			for pager.Next() {
				listed = append(listed, pager.Current().ID)
			}
			want := logIDs(server.Session(session.ID))
			equal(t, []any{want, want, 3, nil, nil}, []any{streamed, listed, server.Stats().Lists, events.Err(), pager.Err()})
		})
	}
}

func TestRequestsAndTheFakesEventsMeetTheSpec(t *testing.T) {
	spec := loadSpec()
	if spec.validate("StreamSessionEvents", []byte(`{"type":"agent.message","id":"x"}`)) == nil {
		t.Fatal("the validator accepts an event with no content")
	}
	agent := func(turn *streamtest.Turn) {
		turn.Think()
		turn.SaySlowly("one two", time.Second)
		turn.Session.Drop(streamtest.DropEOF)
		turn.Fail("retrying", "overloaded")
		turn.Use(time.Second, streamtest.Tool{Name: "a", Ask: true}, streamtest.Tool{Name: "b", Server: "s", Ask: true},
			streamtest.Tool{Name: "c", Custom: true}, streamtest.Tool{Name: "d", Custom: true})
		turn.Use(0, streamtest.Tool{Name: "e", SelfHosted: true}, streamtest.Tool{Name: "f", SelfHosted: true}, streamtest.Tool{Name: "g", Custom: true, Denied: true})
		turn.Wait(45 * time.Second) // between two silence checks, so that the stream brings the archive
		turn.Session.Archive()
	}
	withFake(t, streamtest.Options{Agent: agent, Echo: streamtest.EchoTwice, PageLimit: 3, InputDelay: time.Second}, func(t *testing.T, server *streamtest.Server) {
		ctx, cfg := t.Context(), server.Config()
		cfg.HTTPClient = checked(t, cfg.HTTPClient)
		session := must(must(stream.NewClient(cfg)).CreateSession(ctx, stream.SessionParams{
			Agent: "a", AgentVersion: 2, EnvironmentID: "e", Title: "t", Metadata: map[string]string{"k": "v"}, VaultIDs: []string{"v"},
			Input: stream.Outcome("a report", "it is short", 2),
		}))
		must(session.Send(ctx, stream.Interrupt()))
		input := stream.Inputs(stream.Message("hi", stream.Image("image/png", []byte{1}), stream.ImageURL("https://example.com/a.png"),
			stream.Document("application/pdf", []byte{1}), stream.Document("text/plain", []byte("a")), stream.DocumentURL("https://example.com/a.pdf")),
			stream.SystemMessage("be brief"))
		seen := map[string]bool{}
		for event, err := range session.Turn(ctx, input, stream.Previews()) {
			if err := spec.validate("StreamSessionEvents", must(event.Raw, err)); err != nil {
				t.Errorf("%s: %v", event.Raw, err)
			}
			seen[event.Type] = true
			if call, _ := event.ToolCall(); call.Name == "d" {
				calls := must(session.Pending(ctx, event.Cursor()))
				must(session.Send(ctx, stream.Allow(calls[0].ID), stream.Deny(calls[1].ID, "no"),
					stream.CustomToolResult(calls[2].ID, "42"), stream.CustomToolError(calls[3].ID, "broke")))
			} else if call.Name == "g" {
				time.Sleep(time.Second) // for the idle
				calls := must(session.Pending(ctx, event.Cursor()))
				must(session.Send(ctx, stream.InterruptThread("sthr_other"), stream.SelfHostedResult(calls[0].ID, "42"), stream.SelfHostedError(calls[1].ID, "broke")))
			}
		}
		equal(t, 23, len(seen))
	})
}

func TestEveryEventTypeComesWholeAndAgreesWithTheSDK(t *testing.T) {
	spec := loadSpec()
	for _, variant := range spec.resolve(schemaPrefix + "StreamSessionEvents")["oneOf"].([]any) {
		for n := range 6 {
			fields := spec.sample(variant.(object), n).(object)
			t.Run(fmt.Sprint(fields["type"], " ", n), func(t *testing.T) {
				withFake(t, streamtest.Options{}, func(t *testing.T, server *streamtest.Server) {
					raw := must(json.Marshal(fields))
					event := passThrough(t, server, fields, raw)
					equal(t, string(raw), string(event.Raw))
					agreesWithSDK(t, event)
				})
			})
		}
	}
}

// passThrough streams one event to a loop, and returns what that yields for it.
func passThrough(t *testing.T, server *streamtest.Server, fields object, raw []byte) stream.Event {
	fake := server.NewSession()
	// The frame is never listed, so another event has to prove the stream.
	time.AfterFunc(time.Second, func() { fake.Emit(`{"type":"proof"}`) })
	time.AfterFunc(time.Minute, func() {
		if fields["type"] == "event_delta" {
			fake.Frame("data: " + string(must(json.Marshal(object{"type": "event_start", "event": object{"id": fields["event_id"]}}))) + "\n\n")
		}
		fake.Frame("data: " + string(raw) + "\n\n")
	})
	for event, err := range must(stream.NewClient(server.Config())).Session(fake.ID).Events(t.Context(), stream.Follow(), stream.Previews(), stream.TimeLimit(time.Hour)) {
		if must(event, err).Type == fields["type"] {
			return event
		}
	}
	panic("the event was not yielded")
}

func agreesWithSDK(t *testing.T, event stream.Event) {
	var sdk anthropic.BetaManagedAgentsStreamSessionEventsUnion
	must(0, json.Unmarshal(event.Raw, &sdk))
	equal(t, []any{sdk.ID, sdk.Type, sdk.ProcessedAt}, []any{event.ID, event.Type, event.ProcessedAt})
	agree := func(types string, want, got any, ok bool) {
		t.Helper()
		if equal(t, slices.Contains(strings.Fields(types), sdk.Type), ok); ok {
			equal(t, want, got)
		}
	}

	// Any content decodes as a tool result's, whose blocks are the widest kind.
	text := sdk.Delta.Content.Text
	for _, block := range sdk.AsAgentToolResult().Content {
		if block.Type == "text" {
			text += block.Text
		}
		for _, passage := range block.AsSearchResult().Content {
			text += "\x00" + passage.Text + "\x00"
		}
	}
	equal(t, strings.NewReplacer("\x00\x00", "\n", "\x00", "\n").Replace(strings.Trim(text, "\x00")), event.Text())

	call, ok := event.ToolCall()
	agree("agent.tool_use agent.mcp_tool_use agent.custom_tool_use", stream.ToolCall{
		ID: sdk.ID, Name: sdk.Name, Server: sdk.MCPServerName, Input: must(json.Marshal(sdk.Input)),
		ThreadID: sdk.SessionThreadID, Custom: sdk.Type == "agent.custom_tool_use" && sdk.EvaluatedPermission == "allow", NeedsConfirmation: sdk.EvaluatedPermission == "ask",
	}, call, ok)
	result, ok := event.ToolResult()
	agree("agent.tool_result agent.mcp_tool_result user.tool_result user.custom_tool_result",
		stream.ToolResult{CallID: sdk.ToolUseID + sdk.MCPToolUseID + sdk.CustomToolUseID, IsError: sdk.IsError}, result, ok)
	confirmation, ok := event.Confirmation()
	agree("user.tool_confirmation", stream.Confirmation{CallID: sdk.ToolUseID, Allowed: sdk.AsUserToolConfirmation().Result == "allow"}, confirmation, ok)
	reason, ok := event.StopReason()
	agree("session.status_idle", stream.StopReason{Type: sdk.StopReason.Type, CallIDs: sdk.StopReason.EventIDs,
		Details: stream.StopDetails{Category: string(sdk.StopDetails.Category), Explanation: sdk.StopDetails.Explanation}}, reason, ok)
	failure, ok := event.SessionError()
	theirs := sdk.AsSessionError().Error
	agree("session.error", stream.SessionError{Type: theirs.Type, Message: theirs.Message, RetryStatus: theirs.RetryStatus.Type}, failure, ok)
	preview, ok := event.Preview()
	agree("event_start event_delta", stream.Preview{EventID: sdk.EventID + sdk.Event.ID, Type: sdk.Event.Type, Index: int(sdk.Delta.Index), Text: sdk.Delta.Content.Text}, preview, ok)

	status, ok := event.ThreadStatus()
	agree("session.thread_created session.thread_status_running session.thread_status_idle session.thread_status_rescheduled session.thread_status_terminated",
		[]string{sdk.SessionThreadID, sdk.AgentName, sdk.WorkflowRunID, sdk.StopReason.Type}, []string{status.ThreadID, status.AgentName, status.RunID, status.StopReason.Type}, ok)
	grade, ok := event.Evaluation()
	agree("span.outcome_evaluation_start span.outcome_evaluation_ongoing span.outcome_evaluation_end",
		stream.Evaluation{OutcomeID: sdk.OutcomeID, Iteration: int(sdk.Iteration), Result: sdk.AsSpanOutcomeEvaluationEnd().Result, Explanation: sdk.Explanation}, grade, ok)
	run, ok := event.RunProgress()
	if equal(t, strings.HasPrefix(sdk.Type, "workflow_run."), ok); ok {
		ended := sdk.AsWorkflowRunStatusEnded().Result
		want := stream.RunProgress{
			RunID: sdk.WorkflowRunID, Step: run.Step, Name: sdk.Name, Description: sdk.Description, PhaseID: sdk.WorkflowRunPhaseID,
			Result: ended.Type, ErrorType: theirs.Type + ended.Error.Type, ErrorMessage: theirs.Message + ended.Error.Message,
		}
		for _, phase := range sdk.Phases {
			want.Phases = append(want.Phases, stream.Phase{ID: phase.ID, Name: phase.Name})
		}
		equal(t, want, run)
	}

	usage, ok := event.Usage()
	total, request := sdk.Usage, sdk.ModelUsage
	agree("session.usage span.model_request_end span.outcome_evaluation_end", stream.Usage{
		InputTokens: total.InputTokens + request.InputTokens, OutputTokens: total.OutputTokens + request.OutputTokens,
		CacheReadTokens: total.CacheReadInputTokens + request.CacheReadInputTokens,
		CacheCreationTokens: total.CacheCreationInputTokens + request.CacheCreationInputTokens +
			total.CacheCreation.Ephemeral1hInputTokens + total.CacheCreation.Ephemeral5mInputTokens,
		ActiveTime: time.Duration(total.ActiveSeconds * float64(time.Second)), Cumulative: sdk.Type == "session.usage",
	}, usage, ok)
}
