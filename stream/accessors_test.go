package stream_test

import (
	"encoding/json"
	"testing"

	"github.com/agentstream/agentstream/stream"
)

func TestAccessors(t *testing.T) {
	for raw, want := range map[string][]any{
		`{"type":"agent.message","content":[{"text":"a\n\u00e9","type":"text"},{"type":"redacted"},{"type":"text","text":"\ud83d\ude00"}]}`: {"a\né😀"},
		`{"type":"agent.message","content":null}`: nil,
		`{"id":"c","type":"agent.mcp_tool_use","name":"n","mcp_server_name":"s","input":{"name":"x"},"evaluated_permission":"ask"}`: {
			stream.ToolCall{ID: "c", Name: "n", Server: "s", Input: json.RawMessage(`{"name":"x"}`), NeedsConfirmation: true},
		},
		`{"id":"c","type":"agent.custom_tool_use","name":"n","input":{}}`:                                                {stream.ToolCall{ID: "c", Name: "n", Input: json.RawMessage(`{}`), Custom: true}},
		`{"type":"agent.mcp_tool_result","mcp_tool_use_id":"c","is_error":true,"content":[{"type":"text","text":"no"}]}`: {"no", stream.ToolResult{CallID: "c", IsError: true}},
		`{"type":"agent.tool_result","tool_use_id":"c","is_error":null}`:                                                 {stream.ToolResult{CallID: "c"}},
		`{"type":"user.tool_confirmation","tool_use_id":"c","result":"allow"}`:                                           {stream.Confirmation{CallID: "c", Allowed: true}},
		`{"type":"session.status_idle","stop_reason":{"type":"requires_action","event_ids":[ "a", "b" ]}}`:               {stream.StopReason{Type: "requires_action", CallIDs: []string{"a", "b"}}},
		`{"type":"session.thread_status_idle","session_thread_id":"t","agent_name":"a","stop_reason":{"type":"end_turn"}}`: {
			stream.ThreadStatus{ThreadID: "t", AgentName: "a", Status: "idle", StopReason: stream.StopReason{Type: "end_turn"}},
		},
		`{"type":"session.thread_created","session_thread_id":"t","workflow_run_id":"r","agent_name":null}`: {
			stream.ThreadStatus{ThreadID: "t", Status: "created", RunID: "r", Subagent: true},
		},
		`{"type":"span.outcome_evaluation_ongoing","outcome_id":"o","iteration":2}`: {stream.Evaluation{OutcomeID: "o", Iteration: 2}},
		`{"type":"workflow_run.status_ended","workflow_run_id":"r","result":{"type":"error","error":{"type":"t","message":"m"}}}`: {
			stream.RunProgress{RunID: "r", Step: "ended", Result: "error", ErrorType: "t", ErrorMessage: "m"},
		},
		`{"type":"agent.tool_result","content":[{"text":"a","type":"text"},{"content":[{"type":"text","text":"b"},{"type":"text","text":"c"}],"type":"search_result"},{"type":"document","content":[{"type":"text","text":"no"}]}]}`: {
			"a\nb\nc", stream.ToolResult{},
		},
		`{"type":"session.error","error":{"type":"t","message":"m","retry_status":{"type":"retrying"}}}`: {stream.SessionError{Type: "t", Message: "m", RetryStatus: "retrying"}},
		`{"type":"span.model_request_end","model_usage":{"input_tokens":1,"output_tokens":2,"cache_read_input_tokens":3,"cache_creation_input_tokens":4}}`: {
			stream.Usage{InputTokens: 1, OutputTokens: 2, CacheReadTokens: 3, CacheCreationTokens: 4},
		},
		`{"type":"session.usage","usage":{"input_tokens":null,"cache_creation":{"ephemeral_1h_input_tokens":1,"ephemeral_5m_input_tokens":2}}}`: {
			stream.Usage{CacheCreationTokens: 3, Cumulative: true},
		},
		`{"type":"event_start","event":{"type":"agent.message","id":"m"}}`:                                {stream.Preview{EventID: "m", Type: "agent.message"}},
		`{"type":"event_delta","event_id":"m","delta":{"index":1,"content":{"type":"text","text":"hi"}}}`: {"hi", stream.Preview{EventID: "m", Index: 1, Text: "hi"}},
	} {
		e := stream.Event{Raw: json.RawMessage(raw)}
		if err := json.Unmarshal(e.Raw, &e); err != nil { // fills ID and Type
			t.Fatal(err)
		}
		var got []any
		add := func(value any, ok bool) {
			if ok {
				got = append(got, value)
			}
		}
		add(e.Text(), e.Text() != "")
		add(e.ToolCall())
		add(e.ToolResult())
		add(e.Confirmation())
		add(e.StopReason())
		add(e.SessionError())
		add(e.Usage())
		add(e.Preview())
		add(e.ThreadStatus())
		add(e.Evaluation())
		add(e.RunProgress())
		equal(t, want, got)
	}
}

// FuzzAccessors checks that no event, however odd, makes an accessor panic or invent text.
func FuzzAccessors(f *testing.F) {
	f.Add("agent.message", []byte(`{"content":[{"text":"h\u00e9","type":"text"}]}`))
	f.Add("event_delta", []byte(`{"event_id":"m","delta":{"index":1e0,"content":{"text":"x"}}}`))
	f.Add("session.status_idle", []byte(`{"stop_reason":{"event_ids":["a"],"type":"requires_action"}}`))
	f.Fuzz(func(t *testing.T, typ string, raw []byte) {
		e := stream.Event{Type: typ, Raw: raw}
		e.ToolCall()
		e.ToolResult()
		e.Confirmation()
		e.StopReason()
		_, _ = e.SessionError()
		e.Usage()
		if text := e.Text(); len(text) > 3*len(raw) {
			t.Fatalf("%d bytes of text from %d", len(text), len(raw))
		}
	})
}
