package stream

import (
	"bytes"
	"context"
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"fmt"
	"maps"
	"strings"
	"time"
)

// A ToolFunc runs a custom tool. It may be called from several goroutines at once. Its
// context has the values of the loop's, and ends at the tool's timeout, when the call is
// over, or when the loop ends.
//
// A string or a []byte is sent as text, an [Attachment] or a slice of them as it is, nil as no content,
// and any other value as JSON. An error's text goes to the agent as an error result. So
// does the fact of a panic, whose value and stack go only to the log.
type ToolFunc func(context.Context, ToolCall) (any, error)

// Tools has the loop answer the custom calls of these names, once each, including those
// that were waiting before it began. It leaves other names alone. A call that needs
// confirming waits for that, and one that the server has denied is never run.
//
// A call is claimed in [Config.Store] before it runs. If the claim's holder dies, the next
// loop tells the agent that the outcome is unknown, and does not run it again. The same goes
// for a tool that is cut short because its loop ends. A result is retried until it lands.
//
// A loop does not reach its end while one of its tools still has a call to answer. One that
// is left, or fails, cancels its tools, and waits up to 5 seconds for them to return and 5
// more to send their results. While a loop's body runs, the loop learns nothing, so it starts
// and cancels no tool. If the API refuses a message because calls for these tools wait, their
// turn is finished first.
func Tools(tools map[string]ToolFunc) Option {
	return func(o *options) {
		if o.tools == nil {
			o.tools = map[string]ToolFunc{}
		}
		maps.Copy(o.tools, tools)
	}
}

const (
	defaultParallel    = 8
	defaultToolTimeout = 5 * time.Minute
)

// ToolLimits sets how many of a loop's [Tools] run at once, and for how long each may. The
// defaults are 8 and 5 minutes; zero or less keeps one. A tool that has not returned 5
// seconds after its context ended is abandoned.
func ToolLimits(parallel int, timeout time.Duration) Option {
	return func(o *options) {
		if parallel > 0 {
			o.parallel = parallel
		}
		if timeout > 0 {
			o.toolTimeout = timeout
		}
	}
}

// FinishTools lets the [Tools] that are running when their loop ends go on until ctx ends, within
// their timeout. The loop starts no more, and waits for those and sends their results. It is for
// shutting down. [Client.Close] still cancels them.
func FinishTools(ctx context.Context) Option { return func(o *options) { o.finishTools = ctx } }

// Typed makes a ToolFunc that decodes the call's input into an In, as encoding/json does, except that
// "max_age" also fills a field MaxAge. An input that does not fit is an error result, and f is not called.
func Typed[In, Out any](f func(context.Context, In) (Out, error)) ToolFunc {
	return func(ctx context.Context, call ToolCall) (any, error) {
		var in In
		if len(call.Input) > 0 {
			if err := jsonv2.Unmarshal(call.Input, &in, json.DefaultOptionsV1(), json.MatchCaseSensitiveDelimiter(false)); err != nil {
				return nil, fmt.Errorf("the input does not fit the tool: %w", err)
			}
		}
		return f(ctx, in)
	}
}

// resultOf makes the input that tells the agent what a tool returned.
func resultOf(callID string, value any, err error) Input {
	if err != nil {
		return CustomToolError(callID, err.Error())
	}
	switch value := value.(type) {
	case nil:
		return CustomToolResult(callID, "")
	case string:
		return CustomToolResult(callID, value)
	case []byte:
		return CustomToolResult(callID, string(value))
	case Attachment:
		return CustomToolResult(callID, "", value)
	case []Attachment:
		return CustomToolResult(callID, "", value...)
	}
	var text bytes.Buffer
	enc := json.NewEncoder(&text)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(value); err != nil {
		return CustomToolError(callID, "The tool ran, but its result cannot be written as JSON: "+err.Error())
	}
	return CustomToolResult(callID, strings.TrimSuffix(text.String(), "\n"))
}
