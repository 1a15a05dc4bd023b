package stream

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/go-faster/jx"

	"github.com/agentstream/agentstream/internal/scan"
)

// Text joins the text blocks of a message or a tool result, or returns the text of an event_delta.
// The texts of search results are among them, each on a line of its own. It is empty for other events.
func (e Event) Text() string {
	if e.Type == "event_delta" {
		preview, _ := e.Preview()
		return preview.Text
	}
	// One pass, because text can be long. A loop has validated Raw.
	var text []byte
	d := jx.DecodeBytes(e.Raw)
	_ = d.ObjBytes(func(d *jx.Decoder, name []byte) error {
		if string(name) != "content" || d.Next() != jx.Array {
			return d.Skip()
		}
		text = make([]byte, 0, len(e.Raw))
		var err error
		text, err = appendBlocks(text, d, false)
		return err
	})
	return string(text)
}

// appendBlocks appends the texts of the next array of content blocks. apart puts a line break between them all.
func appendBlocks(text []byte, d *jx.Decoder, apart bool) ([]byte, error) {
	first, afterResult := len(text), false
	err := d.Arr(func(d *jx.Decoder) (err error) {
		start, typ := len(text), ""
		if text, typ, err = appendBlock(text, d); typ != "text" && typ != "search_result" {
			text = text[:start]
		}
		if len(text) > start {
			if start > first && (apart || afterResult || typ != "text") {
				text = slices.Insert(text, start, '\n')
			}
			afterResult = typ != "text"
		}
		return err
	})
	return text, err
}

// appendBlock appends the text that the next content block has, and returns the block's type if that is one with text.
func appendBlock(text []byte, d *jx.Decoder) (_ []byte, typ string, err error) {
	if d.Next() != jx.Object {
		return text, "", d.Skip()
	}
	err = d.ObjBytes(func(d *jx.Decoder, name []byte) (err error) {
		switch next := d.Next(); {
		case string(name) == "text" && next == jx.String:
			text, err = d.StrAppend(text)
		case string(name) == "content" && next == jx.Array:
			text, err = appendBlocks(text, d, true)
		case string(name) == "type":
			var value jx.Raw
			value, err = d.Raw()
			for _, known := range [...]string{"text", "search_result"} {
				if string(scan.Value(value).Bytes()) == known {
					typ = known
				}
			}
		default:
			err = d.Skip()
		}
		return err
	})
	return text, typ, err
}

// A ToolResult is the outcome of a [ToolCall]. [Event.Text] has its text.
type ToolResult struct {
	CallID  string
	IsError bool
}

// ToolResult decodes an agent.tool_result, agent.mcp_tool_result,
// user.tool_result or user.custom_tool_result.
func (e Event) ToolResult() (result ToolResult, ok bool) {
	switch e.Type {
	case "agent.tool_result", "agent.mcp_tool_result", "user.tool_result", "user.custom_tool_result":
	default:
		return result, false
	}
	for name, value := range scan.Value(e.Raw).Members() {
		switch string(name) {
		case "tool_use_id", "mcp_tool_use_id", "custom_tool_use_id":
			result.CallID = value.String()
		case "is_error":
			result.IsError = value.True()
		}
	}
	return result, true
}

// A Confirmation is a user's decision on a [ToolCall].
type Confirmation struct {
	CallID  string
	Allowed bool
}

// Confirmation decodes a user.tool_confirmation.
func (e Event) Confirmation() (Confirmation, bool) {
	if e.Type != "user.tool_confirmation" {
		return Confirmation{}, false
	}
	raw := scan.Value(e.Raw)
	return Confirmation{raw.Get("tool_use_id").String(), raw.Get("result").String() == "allow"}, true
}

// A StopReason says why a session went idle.
type StopReason struct {
	// Type is "end_turn", "requires_action", "retries_exhausted",
	// "budget_reached", "refusal", or one added since.
	Type string
	// CallIDs are the calls that a "requires_action" waits on.
	CallIDs []string
	Details StopDetails
}

// StopDetails say more of a stop, where the API does: so far, of a refusal.
type StopDetails struct {
	Category    string // of the policy, if it has one
	Explanation string // for people; its wording can change
}

// StopReason decodes a session.status_idle. For a thread's
// session.thread_status_idle, see [Event.ThreadStatus].
func (e Event) StopReason() (reason StopReason, ok bool) {
	if e.Type != "session.status_idle" {
		return reason, false
	}
	return stopReasonOf(scan.Value(e.Raw)), true
}

func stopReasonOf(idle scan.Value) (reason StopReason) {
	raw, details := idle.Get("stop_reason"), idle.Get("stop_details")
	reason.Type = raw.Get("type").String()
	reason.Details = StopDetails{details.Get("category").String(), details.Get("explanation").String()}
	for id := range raw.Get("event_ids").Elements() {
		reason.CallIDs = append(reason.CallIDs, id.String())
	}
	return reason
}

// A SessionError is trouble inside a session. It does not end a loop.
type SessionError struct {
	Type, Message string
	// RetryStatus is "retrying", "exhausted" (an idle follows) or "terminal".
	RetryStatus string
}

// Error names the type and the message.
func (e SessionError) Error() string { return fmt.Sprintf("session error %q: %q", e.Type, e.Message) }

// SessionError decodes a session.error.
func (e Event) SessionError() (SessionError, bool) {
	if e.Type != "session.error" {
		return SessionError{}, false
	}
	raw := scan.Value(e.Raw).Get("error")
	return SessionError{raw.Get("type").String(), raw.Get("message").String(), raw.Get("retry_status").Get("type").String()}, true
}

// Usage counts tokens, money and time.
type Usage struct {
	InputTokens, OutputTokens, CacheReadTokens, CacheCreationTokens int64
	// Cost is at list prices, in the minor unit of Currency: cents, for "USD". Currency is
	// empty where the cost is not known, as for one request.
	Cost     int64
	Currency string
	// ActiveTime is for how long a thread was running. One request has none.
	ActiveTime time.Duration
	// Cumulative is true for the session's running total.
	Cumulative bool
}

// Usage decodes a session.usage, span.model_request_end or span.outcome_evaluation_end.
func (e Event) Usage() (usage Usage, ok bool) {
	field := "usage"
	switch e.Type {
	case "span.model_request_end":
		field = "model_usage"
	case "session.usage", "span.outcome_evaluation_end":
	default:
		return usage, false
	}
	return usageOf(scan.Value(e.Raw).Get(field), e.Type == "session.usage"), true
}

func usageOf(raw scan.Value, cumulative bool) Usage {
	usage := Usage{Cumulative: cumulative}
	for name, value := range raw.Members() {
		switch string(name) {
		case "input_tokens":
			usage.InputTokens = value.Int()
		case "output_tokens":
			usage.OutputTokens = value.Int()
		case "cache_read_input_tokens":
			usage.CacheReadTokens = value.Int()
		case "cache_creation_input_tokens":
			usage.CacheCreationTokens = value.Int()
		case "list_cost":
			if cost, err := strconv.ParseInt(value.Get("amount").String(), 10, 64); err == nil {
				usage.Cost, usage.Currency = cost, value.Get("currency").String()
			}
		case "active_seconds":
			seconds, _ := strconv.ParseFloat(string(value), 64)
			usage.ActiveTime = time.Duration(seconds * float64(time.Second)).Round(time.Microsecond)
		case "cache_creation":
			usage.CacheCreationTokens = value.Get("ephemeral_5m_input_tokens").Int() + value.Get("ephemeral_1h_input_tokens").Int()
		}
	}
	return usage
}

// A Preview announces an event that is still being written, or carries a piece
// of it. It can stop anywhere; the final event, if it comes, has the whole text.
type Preview struct {
	EventID string // the id that the final event will have
	Type    string // event_start: the final event's type
	Index   int    // event_delta: which content block Text extends
	Text    string // event_delta
}

// Preview decodes an event_start or event_delta.
func (e Event) Preview() (preview Preview, ok bool) {
	if e.Type != "event_start" && e.Type != "event_delta" {
		return preview, false
	}
	for name, value := range scan.Value(e.Raw).Members() {
		switch string(name) {
		case "event":
			preview.EventID, preview.Type = value.Get("id").String(), value.Get("type").String()
		case "event_id":
			preview.EventID = value.String()
		case "delta":
			for name, value := range value.Members() {
				switch string(name) {
				case "index":
					preview.Index = int(value.Int())
				case "content":
					preview.Text = value.Get("text").String()
				}
			}
		}
	}
	return preview, true
}

// field decodes a top-level string.
func (e Event) field(name string) string { return scan.Value(e.Raw).Get(name).String() }
