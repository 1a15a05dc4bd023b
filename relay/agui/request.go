package agui

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"slices"
	"strings"

	"github.com/agentstream/agentstream/internal/exchange"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/relay/internal/chat"
)

const (
	// loggedPrefix begins the id of a user's message in a snapshot, so that it is not taken for a new one.
	loggedPrefix = "log-"
	// resultSuffix ends the id of a result that is ours, rather than a front-end tool's.
	resultSuffix = "-result"
	// maxOwn bounds the bytes of the client's own messages that a snapshot gives back.
	maxOwn = 4 << 20
	// maxOpen bounds the calls of a request that are looked at.
	maxOpen = 256
)

type input struct {
	ThreadID string `json:"threadId"`
	RunID    string `json:"runId"`
	Resume   []struct {
		InterruptID string         `json:"interruptId"`
		Status      string         `json:"status"`
		Payload     jsontext.Value `json:"payload"`
	} `json:"resume"`
}

type message struct {
	ID         string         `json:"id"`
	Role       string         `json:"role"`
	Content    jsontext.Value `json:"content"`
	Error      string         `json:"error"`
	ToolCallID string         `json:"toolCallId"`
	ToolCalls  []struct {
		ID       string        `json:"id"`
		Metadata chat.Metadata `json:"metadata"`
	} `json:"toolCalls"`
	Metadata struct {
		TanStack struct {
			Calls map[string]chat.Metadata `json:"toolCallMetadata"`
		} `json:"tanstack"`
	} `json:"metadata"`
}

// A thread is what matters of a client's messages, as far as they have been read.
type thread struct {
	prompt  *message    // a user's, with nothing of the agent's after it
	open    []chat.Call // with no result
	settled []string    // the ids of the last calls that have one of ours
	// The outputs of front-end tools in the last reply. Each follows its call, so any may be new.
	outputs  []exchange.Answer
	fresh    bool   // one has nothing of the agent's after it
	bookmark string // of the last thing of the agent's

	// What the log does not have, and a snapshot would delete.
	instructions [][]byte
	results      map[string][]byte // by call
	ownSize      int
}

func (t *thread) Message(text []byte) error {
	var m message
	if err := chat.Decode(text, &m, "a message"); err != nil {
		return err
	}
	switch m.Role {
	case "user":
		if t.prompt = &m; strings.HasPrefix(m.ID, loggedPrefix) {
			t.prompt, t.bookmark = nil, ""
		}
		if t.bookmark == "" { // the reply before it did not end at a call
			t.open, t.outputs, t.fresh = nil, nil, false
		}
	case "assistant":
		t.assistant(&m)
	case "tool":
		t.tool(&m, text)
	case "system", "developer":
		if t.fits(text) {
			t.instructions = append(t.instructions, bytes.Clone(text))
		}
	}
	return nil
}

func (t *thread) fits(own []byte) bool {
	t.ownSize += len(own)
	return t.ownSize <= maxOwn
}

func (t *thread) assistant(m *message) {
	if empty := len(m.Content) <= len(`""`) || m.Content.Kind() == 'n'; empty && len(m.ToolCalls) == 0 {
		return // a client's placeholder for the answer to come
	}
	t.prompt, t.fresh, t.bookmark = nil, false, ""
	for _, c := range m.ToolCalls {
		mark := cmp.Or(c.Metadata.Mark, m.Metadata.TanStack.Calls[c.ID].Mark)
		call := chat.Call{ID: c.ID, Thread: mark.Thread}
		if t.bookmark = mark.Bookmark; mark.Approval {
			call.Waits = chat.Approval
		} else if mark.Bookmark != "" {
			call.Waits = chat.Output
		}
		t.open = append(newest(t.open), call)
	}
}

func newest[E any](s []E) []E { return s[max(len(s)-maxOpen+1, 0):] }

func (t *thread) tool(m *message, text []byte) {
	switch {
	case strings.HasSuffix(m.ID, resultSuffix):
		t.open = slices.DeleteFunc(t.open, func(c chat.Call) bool { return c.ID == m.ToolCallID })
		t.settled = append(newest(t.settled), m.ToolCallID)
	case slices.ContainsFunc(t.open, func(c chat.Call) bool { return c.ID == m.ToolCallID && c.Waits == chat.Approval }):
		// This is TanStack AI's own note of an approval, which is also in "resume".
	default:
		output := exchange.Answer{CallID: m.ToolCallID, Result: true, OK: m.Error == "", Text: cmp.Or(m.Error, chat.TextOf(m.Content))}
		if t.outputs, t.fresh = append(newest(t.outputs), output), true; t.results == nil {
			t.results = map[string][]byte{}
		}
		if t.fits(text) {
			t.results[m.ToolCallID] = bytes.Clone(text)
		}
	}
}

func (d *dialect) Request(text []byte) (req chat.Request, err error) {
	var in input
	err = chat.Decode(text, &in, "the body")
	req, d.runID = chat.Request{Chat: in.ThreadID, Open: d.open, Bookmark: d.bookmark}, in.RunID
	if err != nil {
		return req, err
	}
	for _, entry := range in.Resume {
		var payload struct {
			Approved *bool  `json:"approved"`
			Reason   string `json:"reason"`
		}
		_ = chat.Decode(entry.Payload, &payload, "") // the check below words it better
		if entry.Status == "cancelled" {
			payload.Approved = new(false)
		}
		if payload.Approved == nil {
			return req, exchange.BadRequest(`Each entry of "resume" needs the status "cancelled", or a payload whose "approved" is true or false.`)
		}
		if !slices.Contains(d.settled, entry.InterruptID) {
			req.Answers = append(req.Answers, exchange.Answer{CallID: entry.InterruptID, OK: *payload.Approved, Text: payload.Reason})
		}
	}
	req.Belated = len(req.Answers) == 0 && !d.fresh
	if req.Answers = append(req.Answers, d.outputs...); d.prompt != nil {
		req.Prompt, err = promptOf(d.prompt)
	}
	return req, err
}

type contentPart struct {
	Type   string `json:"type"`
	Text   string `json:"text"`
	Source struct {
		Type     string `json:"type"`
		Value    string `json:"value"`
		MimeType string `json:"mimeType"`
	} `json:"source"`
	Metadata jsontext.Value `json:"metadata"`
}

func promptOf(m *message) (*chat.Prompt, error) {
	prompt := &chat.Prompt{ID: m.ID}
	if m.Content.Kind() == '"' {
		prompt.Texts = []string{chat.TextOf(m.Content)}
		return prompt, nil
	}
	var parts []contentPart
	if err := chat.Decode(m.Content, &parts, "the newest message's content"); err != nil {
		return nil, err
	}
	for _, p := range parts {
		var file struct {
			Name string `json:"filename"`
		}
		_ = chat.Decode(p.Metadata, &file, "") // it is the app's, and may be anything
		switch {
		case p.Type == "text":
			prompt.Texts = append(prompt.Texts, p.Text)
		case p.Source.Type == "data":
			prompt.Attachments = append(prompt.Attachments, relay.Attachment{Name: file.Name, MediaType: p.Source.MimeType, Data: p.Source.Value})
		default:
			if err := prompt.AttachURL(cmp.Or(file.Name, p.Type), p.Source.MimeType, p.Source.Value); err != nil {
				return nil, err
			}
		}
	}
	return prompt, nil
}
