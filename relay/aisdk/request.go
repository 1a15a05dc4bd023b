package aisdk

import (
	"encoding/json/jsontext"
	"strings"

	"github.com/agentstream/agentstream/internal/exchange"
	"github.com/agentstream/agentstream/relay/internal/chat"
)

type body struct {
	ID        string    `json:"id"`
	Trigger   string    `json:"trigger"`
	MessageID string    `json:"messageId"`
	Messages  []message `json:"messages"`
}

type message struct {
	ID    string `json:"id"`
	Role  string `json:"role"`
	Parts []part `json:"parts"`
}

type part struct {
	Type string `json:"type"`
	Text string `json:"text"`

	MediaType string `json:"mediaType"`
	Filename  string `json:"filename"`
	URL       string `json:"url"`

	ToolCallID       string         `json:"toolCallId"`
	State            string         `json:"state"`
	ProviderExecuted bool           `json:"providerExecuted"`
	Metadata         chat.Metadata  `json:"callProviderMetadata"`
	Output           jsontext.Value `json:"output"`
	ErrorText        string         `json:"errorText"`
	Approval         approval       `json:"approval"`
}

type approval struct {
	Approved *bool  `json:"approved"`
	Reason   string `json:"reason"`
}

var errRegenerate = exchange.BadRequest("An answer cannot be regenerated, since a session cannot rewind. Send a new message.")

// Message passes over the history, which the session has.
func (*dialect) Message([]byte) error { return nil }

func (d *dialect) Request(text []byte) (req chat.Request, err error) {
	var b body
	err = chat.Decode(text, &b, "the body and its newest message")
	again := strings.HasPrefix(b.Trigger, "regenerate")
	switch req.Chat = b.ID; {
	case err != nil:
		return req, err
	case len(b.Messages) == 0:
		return req, exchange.BadRequest(`The body has no "messages".`)
	}
	switch newest := &b.Messages[0]; {
	case again && (b.MessageID != "" || newest.Role != "user" || newest.ID == ""):
		err = errRegenerate
	case newest.Role == "user" && b.MessageID != "" && b.MessageID == newest.ID:
		err = exchange.BadRequest("A message cannot be edited, since a session cannot rewind. Send a new message.")
	case newest.Role == "user":
		if req.Prompt, err = promptOf(newest); again && err == nil {
			req.Prompt.IfSent = errRegenerate // it is also how a client retries a POST that failed
		}
	case newest.Role == "assistant":
		err = readReply(&req, newest.Parts)
	default:
		err = exchange.BadRequest(`The newest message's "role" must be "user" or "assistant".`)
	}
	return req, err
}

func promptOf(m *message) (*chat.Prompt, error) {
	prompt := &chat.Prompt{ID: m.ID}
	for _, p := range m.Parts {
		switch p.Type {
		case "text":
			prompt.Texts = append(prompt.Texts, p.Text)
		case "file":
			if err := prompt.AttachURL(p.Filename, p.MediaType, p.URL); err != nil {
				return nil, err
			}
		}
	}
	return prompt, nil
}

// readReply finds the calls that are open in a reply, and the answers to them. An output from before
// the last step has been sent, since no step begins while a call waits.
func readReply(req *chat.Request, parts []part) error {
	lastStep := 0
	for i := range parts {
		if parts[i].Type == "step-start" {
			lastStep = i
		}
	}
	for i := range parts {
		p := &parts[i]
		if p.Type == "text" || p.ToolCallID != "" {
			req.Bookmark = p.Metadata.Mark.Bookmark
		}
		answered := strings.HasPrefix(p.State, "output-")
		if p.ToolCallID == "" || answered && (p.ProviderExecuted || i < lastStep) {
			continue
		}
		req.Open = append(req.Open, chat.Call{ID: p.ToolCallID, Thread: p.Metadata.Mark.Thread, Waits: p.waits()})
		if answered || p.State == "approval-responded" {
			answer, err := p.answer()
			if err != nil {
				return err
			}
			req.Answers = append(req.Answers, answer)
		}
	}
	if len(req.Answers) == 0 {
		return exchange.BadRequest("The newest message is the assistant's, and has no answer to a tool call.")
	}
	return nil
}

func (p *part) waits() chat.Wait {
	switch {
	case p.Metadata.Mark.Approval, strings.HasPrefix(p.State, "approval-"):
		return chat.Approval
	case p.ProviderExecuted:
		return chat.Nothing
	}
	return chat.Output
}

func (p *part) answer() (exchange.Answer, error) {
	a, failed := exchange.Answer{CallID: p.ToolCallID}, p.State == "output-error"
	switch {
	case failed:
		a.Result, a.Text = p.waits() == chat.Output, p.ErrorText
	case p.waits() == chat.Output:
		a.Result, a.OK, a.Text = true, true, chat.TextOf(p.Output)
	default:
		if p.State == "output-available" { // from version 5
			_ = chat.Decode(p.Output, &p.Approval, "") // the check below words it better
		}
		if p.Approval.Approved == nil {
			return a, exchange.BadRequest(`The answer to an approval needs "approved", which is true or false.`)
		}
		a.OK, a.Text = *p.Approval.Approved, p.Approval.Reason
	}
	return a, nil
}
