package stream

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/scan"
	"github.com/agentstream/agentstream/internal/turn"
	"github.com/agentstream/agentstream/internal/wire"
)

// An Input is one or more events for [Session.Send] or [Session.Turn]. A mistake
// in making one is reported when it is sent. As JSON it is the array of its events,
// so it can wait in a job queue.
type Input struct {
	events []json.RawMessage
	err    error
}

type object = map[string]any

func inputOf(event object) Input {
	raw, err := json.Marshal(event)
	if err != nil {
		return Input{err: fmt.Errorf("stream: %s: %w", event["type"], err)}
	}
	return Input{events: []json.RawMessage{raw}}
}

// Inputs joins inputs, to be sent in order in one request.
func Inputs(inputs ...Input) (all Input) {
	for _, input := range inputs {
		all.events = append(all.events, input.events...)
		all.err = errors.Join(all.err, input.err)
	}
	return all
}

// Message is a user.message: the text, unless it is empty, and then the attachments.
func Message(text string, attachments ...Attachment) Input {
	if text == "" && len(attachments) == 0 {
		return Input{err: errors.New("stream: a message needs text or an attachment")}
	}
	return inputOf(object{"type": "user.message", "content": content(text, attachments)})
}

// Interrupt stops the running turn and cancels the calls that wait for an answer.
func Interrupt() Input { return inputOf(object{"type": "user.interrupt"}) }

// InterruptThread stops one subagent's thread, and cancels its calls.
func InterruptThread(threadID string) Input {
	if threadID = strings.TrimSpace(threadID); threadID == "" {
		return Input{err: errors.New("stream: InterruptThread needs a thread's id")}
	}
	return inputOf(object{"type": "user.interrupt", "session_thread_id": threadID})
}

// Allow confirms a [ToolCall].
func Allow(callID string) Input {
	return inputOf(object{"type": "user.tool_confirmation", "tool_use_id": callID, "result": "allow"})
}

// Deny refuses a [ToolCall]. The reason, which the agent sees, may be empty.
func Deny(callID, reason string) Input {
	event := object{"type": "user.tool_confirmation", "tool_use_id": callID, "result": "deny"}
	if reason != "" {
		event["deny_message"] = reason
	}
	return inputOf(event)
}

// CustomToolResult answers a custom [ToolCall].
func CustomToolResult(callID, text string, attachments ...Attachment) Input {
	return inputOf(object{"type": "user.custom_tool_result", "custom_tool_use_id": callID, "content": content(text, attachments)})
}

// CustomToolError tells the agent that a custom [ToolCall] failed.
func CustomToolError(callID, text string) Input {
	return inputOf(object{"type": "user.custom_tool_result", "custom_tool_use_id": callID, "content": content(text, nil), "is_error": true})
}

// SelfHostedResult answers a self-hosted [ToolCall].
func SelfHostedResult(callID, text string, attachments ...Attachment) Input {
	return inputOf(object{"type": "user.tool_result", "tool_use_id": callID, "content": content(text, attachments)})
}

// SelfHostedError tells the agent that a self-hosted [ToolCall] failed.
func SelfHostedError(callID, text string) Input {
	return inputOf(object{"type": "user.tool_result", "tool_use_id": callID, "content": content(text, nil), "is_error": true})
}

// Outcome has the agent work until its result meets the rubric. A maxIterations
// of 0 leaves the number of revisions to the API.
func Outcome(description, rubric string, maxIterations int) Input {
	event := object{"type": "user.define_outcome", "description": description, "rubric": object{"type": "text", "content": rubric}}
	if maxIterations != 0 {
		event["max_iterations"] = maxIterations
	}
	return inputOf(event)
}

// SystemMessage adds to the system context. The API takes it only as the last of
// [Inputs], straight after a message or a tool result.
func SystemMessage(text string) Input {
	return inputOf(object{"type": "system.message", "content": content(text, nil)})
}

// RawInput is any event that the API takes, as a JSON object with a "type".
func RawInput(event json.RawMessage) Input {
	raw, err := json.Marshal(event)
	if err != nil {
		return Input{err: fmt.Errorf("stream: raw input: %w", err)}
	}
	if scan.Value(raw).Get("type").String() == "" {
		return Input{err: errors.New(`stream: a raw input must be a JSON object with a "type"`)}
	}
	return Input{events: []json.RawMessage{raw}}
}

// MarshalJSON returns the input's events as an array, or the mistake that was made in it.
func (in Input) MarshalJSON() ([]byte, error) {
	if in.err != nil {
		return nil, in.err
	}
	return json.Marshal(append([]json.RawMessage{}, in.events...))
}

// UnmarshalJSON reads an array of events.
func (in *Input) UnmarshalJSON(text []byte) error {
	var events []json.RawMessage
	if err := json.Unmarshal(text, &events); err != nil {
		return fmt.Errorf("stream: an Input must be an array of events: %w", err)
	}
	*in = Input{}
	for _, event := range events {
		*in = Inputs(*in, RawInput(event))
	}
	return in.err
}

// An Attachment is an image or a document in a message or a tool result. Use
// [RawInput] for sources that have no constructor.
type Attachment struct{ block object }

// Image attaches an image of a media type such as "image/png".
func Image(mediaType string, data []byte) Attachment {
	return attach("image", object{"type": "base64", "media_type": mediaType, "data": data})
}

// ImageURL attaches an image that the API fetches.
func ImageURL(url string) Attachment { return attach("image", object{"type": "url", "url": url}) }

// Document attaches a document of media type "application/pdf" or "text/plain".
func Document(mediaType string, data []byte) Attachment {
	if mediaType == "text/plain" {
		return attach("document", object{"type": "text", "media_type": mediaType, "data": string(data)})
	}
	return attach("document", object{"type": "base64", "media_type": mediaType, "data": data})
}

// DocumentURL attaches a document that the API fetches.
func DocumentURL(url string) Attachment { return attach("document", object{"type": "url", "url": url}) }

// Titled returns a document with a title, such as its file's name. Other attachments have none.
func (a Attachment) Titled(title string) Attachment {
	if a.block["type"] != "document" || title == "" {
		return a
	}
	return Attachment{object{"type": "document", "source": a.block["source"], "title": title}}
}

func attach(typ string, source object) Attachment {
	return Attachment{object{"type": typ, "source": source}}
}

func content(text string, attachments []Attachment) []object {
	blocks := []object{}
	if text != "" {
		blocks = append(blocks, object{"type": "text", "text": text})
	}
	for _, attachment := range attachments {
		blocks = append(blocks, attachment.block)
	}
	return blocks
}

// check returns what keeps the input from being sent, if anything.
func (in Input) check() error {
	if in.err == nil && len(in.events) == 0 {
		return errors.New("stream: nothing to send")
	}
	return in.err
}

func (in Input) size() (n int) {
	for _, event := range in.events {
		n += len(event)
	}
	return n
}

func (in Input) typeOf(i int) string { return scan.Value(in.events[i]).Get("type").String() }

// anchor returns the index and the kind of the event whose turn is followed.
func (in Input) anchor() (int, backfill.Kind) {
	kindOf := func(i int) backfill.Kind { return wire.KindOf(in.typeOf(i)) }
	i := turn.Anchor(len(in.events), kindOf)
	return i, kindOf(i)
}

// repeatable reports whether sending the input twice does no more than sending it once.
func (in Input) repeatable() bool {
	for i := range in.events {
		if in.typeOf(i) != "user.custom_tool_result" {
			return false
		}
	}
	return true
}

// encode returns the body of a request that sends the input.
func (in Input) encode() ([]byte, error) {
	if err := in.check(); err != nil {
		return nil, err
	}
	body := []byte(`{"events":[`)
	for _, event := range in.events {
		body = append(append(body, event...), ',')
	}
	return append(body[:len(body)-1], "]}"...), nil
}
