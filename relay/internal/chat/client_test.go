package chat_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"github.com/agentstream/agentstream/internal/exchange"
	"github.com/agentstream/agentstream/internal/memnet"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/relay/agui"
	"github.com/agentstream/agentstream/relay/aisdk"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

type object = map[string]any

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%.3000s", diff)
	}
}

// A world is a fake API with one session and two replicas of one format, in virtual time. The first shares streams.
type world struct {
	*testing.T
	agui     bool
	api      *streamtest.Server
	fake     *streamtest.Session
	replicas []*http.Client
	requests int
	resolve  func(*http.Request, *stream.Session) (*stream.Session, error) // if set, it has the last word
}

func inWorld(t *testing.T, isAGUI bool, fake streamtest.Options, opts relay.Options, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, agui: isAGUI, api: streamtest.NewMemoryServer(&fake)}
		t.Cleanup(w.api.Close)
		w.fake, opts.Logger = w.api.NewSession(), slog.New(slog.DiscardHandler)
		store, newHandler := stream.NewMemoryStore(), aisdk.NewHandler
		if isAGUI {
			newHandler = agui.NewHandler
		}
		for _, share := range []bool{true, false} {
			cfg := w.api.Config()
			cfg.Share, cfg.Store = share, store
			client, err := stream.NewClient(cfg)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(client.Close)
			site, stop := memnet.Serve(&http.Server{Handler: newHandler(func(r *http.Request) (*stream.Session, error) {
				if w.resolve != nil {
					return w.resolve(r, client.Session(w.fake.ID))
				}
				return client.Session(w.fake.ID), nil
			}, &opts)})
			t.Cleanup(stop)
			w.replicas = append(w.replicas, site)
		}
		test(w)
	})
}

func inBoth(t *testing.T, agent func(*streamtest.Turn), opts relay.Options, test func(*world)) {
	for name, isAGUI := range map[string]bool{"aisdk": false, "agui": true} {
		t.Run(name, func(t *testing.T) { inWorld(t, isAGUI, streamtest.Options{Agent: agent}, opts, test) })
	}
}

// do makes a request of each replica by turns.
func (w *world) do(method, path string, body io.Reader, lastID string) *http.Response {
	req, _ := http.NewRequestWithContext(w.Context(), method, memnet.URL+"/api"+path, body)
	req.Header.Set("Last-Event-ID", lastID)
	w.requests++
	resp, err := w.replicas[(w.requests-1)%len(w.replicas)].Do(req)
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(func() { resp.Body.Close() })
	return resp
}

// text returns a response's status and body.
func (w *world) text(method, path, body string) string {
	resp := w.do(method, path, strings.NewReader(body), "")
	text, _ := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(text))
}

func (w *world) inputs() (types []string) {
	for _, e := range w.fake.Log() {
		if name, ok := strings.CutPrefix(e.Type, "user."); ok {
			types = append(types, name)
		}
	}
	return types
}

// A frame has the fields of both formats.
type frame struct {
	Type, ID, MessageID, ToolCallID, Delta, ToolName, ToolCallName, ErrorText, Message string

	SubagentRunID              string
	Data, Content              json.RawMessage
	ProviderExecuted           bool
	ProviderMetadata, Metadata object
	Messages                   []struct {
		ID, Role, ToolCallID string
		Content              any
		ToolCalls            []struct {
			ID       string
			Function struct{ Name string }
		}
	}
}

// A part is a text or a call that a client holds.
type part struct {
	id, text, tool  string
	open            bool   // it has had a start and no end
	outcome         string // of a call
	stale, activity bool
	mark            object
	answer          *bool // for an approval, or an output
}

func activity(id string, data []byte) *part {
	var p exchange.Progress
	_ = json.Unmarshal(data, &p) // a test would miss its text
	return &part{id: id, activity: true, text: strings.Join(strings.Fields(p.Kind+" "+p.Name+" "+p.Result), " ")}
}

// A client is stricter than the real ones: it fails on any frame that repeats, or that has nothing to belong to.
type client struct {
	*world
	cutAfter  func() int // how many frames to take of a response; nil for all
	parts     []*part
	prompts   int
	failure   string
	ids       map[string]bool
	earlier   map[string]bool // the activities of earlier runs. One that comes again replaces itself
	subagents map[string]bool // of this run: whether each is at work
}

func (c *client) part(id string) *part {
	i := slices.IndexFunc(c.parts, func(p *part) bool { return p.id == id })
	if i < 0 {
		c.Fatalf("there is no part %q in %q", id, c.brief())
	}
	return c.parts[i]
}

func (c *client) add(p *part) {
	if slices.ContainsFunc(c.parts, func(old *part) bool { return old.id == p.id }) {
		c.Fatalf("%q begins twice in %q", p.id, c.brief())
	}
	c.parts = append(c.parts, p)
}

func (c *client) opened(id string) *part {
	if !c.part(id).open {
		c.Fatalf("%q is not open", id)
	}
	return c.part(id)
}

func (c *client) settle(id string, ok bool) {
	if p := c.part(id); p.outcome != "" {
		c.Fatalf("%q has two results", id)
	}
	c.part(id).outcome = map[bool]string{true: "ok", false: "failed"}[ok]
}

func (c *client) apply(f *frame) {
	switch id := f.ID + f.MessageID; f.Type {
	case "text-start", "TEXT_MESSAGE_START":
		c.add(&part{id: id, open: true})
	case "text-delta", "TEXT_MESSAGE_CONTENT":
		c.opened(id).text += f.Delta
	case "text-end", "TEXT_MESSAGE_END":
		p := c.opened(id)
		p.open, p.stale = false, f.ProviderMetadata != nil
	case "tool-input-available":
		c.add(&part{id: f.ToolCallID, tool: f.ToolName, mark: f.ProviderMetadata})
	case "TOOL_CALL_START":
		c.add(&part{id: f.ToolCallID, tool: f.ToolCallName, mark: f.Metadata, open: true})
	case "TOOL_CALL_ARGS", "TOOL_CALL_END":
		c.opened(f.ToolCallID).open = f.Type == "TOOL_CALL_ARGS"
	case "tool-output-available", "tool-output-error", "tool-output-denied", "TOOL_CALL_RESULT":
		c.settle(f.ToolCallID, f.Type == "tool-output-available" || len(f.Content) > 0 && !strings.Contains(string(f.Content), "false"))
	case "data-progress", "ACTIVITY_SNAPSHOT":
		if p := activity(id, append(f.Data, f.Content...)); !c.earlier[id] {
			c.add(p)
		}
	case "SUBAGENT_STARTED":
		if _, had := c.subagents[f.SubagentRunID]; had {
			c.Fatalf("%q starts twice in a run", f.SubagentRunID)
		}
		c.subagents[f.SubagentRunID] = true
	case "SUBAGENT_FINISHED", "SUBAGENT_ERROR":
		if !c.subagents[f.SubagentRunID] {
			c.Fatalf("%q is not at work", f.SubagentRunID)
		}
		c.subagents[f.SubagentRunID] = false
	case "error", "RUN_ERROR":
		c.failure = f.ErrorText + f.Message
	case "finish", "RUN_FINISHED":
		if slices.ContainsFunc(c.parts, func(p *part) bool { return p.open }) || slices.Contains(slices.Collect(maps.Values(c.subagents)), true) {
			c.Fatalf("the run ends with a part open: %q", c.brief())
		}
	case "MESSAGES_SNAPSHOT":
		c.parts = nil
		for _, m := range f.Messages {
			switch {
			case m.Role == "tool":
				c.settle(m.ToolCallID, !strings.Contains(fmt.Sprint(m.Content), "false"))
			case m.Role == "activity":
				data, _ := json.Marshal(m.Content)
				c.add(activity(m.ID, data))
			case len(m.ToolCalls) > 0:
				c.add(&part{id: m.ID, tool: m.ToolCalls[0].Function.Name})
			case m.Role == "assistant":
				c.add(&part{id: m.ID, text: m.Content.(string)})
			}
		}
	}
}

// run makes a request, and goes on from the last id as a resuming fetch does.
func (c *client) run(method, path string, body object) {
	c.Helper()
	c.ids, c.subagents, c.earlier = map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, p := range c.parts {
		c.earlier[p.id] = p.activity
	}
	for last, attempts := "", 0; !strings.HasPrefix(last, "e"); attempts++ {
		text, _ := json.Marshal(body)
		resp := c.do(method, path, strings.NewReader(string(text)), last)
		if resp.StatusCode != http.StatusOK || attempts > 300 {
			text, _ := io.ReadAll(io.LimitReader(resp.Body, 200))
			c.failure = fmt.Sprintf("%d %.200s", resp.StatusCode, text)
			return
		}
		last = c.read(resp.Body, last)
		resp.Body.Close()
	}
}

func (c *client) read(body io.Reader, last string) string {
	left, id, held := -1, "", []*frame(nil)
	if c.cutAfter != nil {
		left = c.cutAfter()
	}
	lines := bufio.NewScanner(body)
	for lines.Buffer(nil, 10<<20); left != 0 && lines.Scan(); {
		if strings.Contains(lines.Text(), "SECRET") {
			c.Fatalf("the client got %s", lines.Text())
		}
		switch name, value, _ := strings.Cut(lines.Text(), ": "); {
		case name == "event", strings.HasPrefix(value, "the run was cut"):
			return last
		case name == "id":
			if id = value; c.ids[id] {
				c.Fatalf("the id %s comes twice", id)
			}
		case name == "data":
			held = append(held, new(frame))
			if err := json.Unmarshal([]byte(value), held[len(held)-1]); err != nil || c.agui && id == "" {
				c.Fatalf("%v in %.200s, with id %q", err, value, id)
			}
		case name == "" && id != "":
			for _, f := range held {
				c.apply(f)
			}
			c.ids[id] = true
			last, id, held, left = id, "", nil, left-1
		}
	}
	if lines.Err() != nil {
		c.Fatal(lines.Err())
	}
	return last
}

func (c *client) say(text string) {
	c.Helper()
	c.prompts++
	c.run(http.MethodPost, "", object{"messages": []object{{"id": fmt.Sprint(c.prompts), "role": "user", "content": text, "parts": []object{{"type": "text", "text": text}}}}})
}

func (c *client) reload() {
	c.Helper()
	c.parts = nil
	c.run(http.MethodGet, "/chat/stream", nil)
}

// waiting returns the calls that the client is to answer.
func (c *client) waiting() (calls []*part) {
	for _, p := range c.parts {
		if mark, _ := p.mark["agentstream"].(object); mark["bookmark"] != nil && p.outcome == "" && p.answer == nil {
			calls = append(calls, p)
		}
	}
	return calls
}

// answer allows or denies some calls, or gives them an output, and posts its messages.
func (c *client) answer(calls []*part, allow bool) {
	c.Helper()
	var messages, outputs, resume, parts []object
	for _, p := range c.parts {
		mark, _ := p.mark["agentstream"].(object)
		answered, approval := slices.Contains(calls, p) || p.answer != nil, mark["approval"] == true
		ui := object{"type": "dynamic-tool", "toolCallId": p.id, "state": "input-available", "providerExecuted": mark["bookmark"] == nil || approval, "callProviderMetadata": p.mark}
		if p.activity { // which AG-UI's client does not post
			parts = append(parts, object{"type": "data-progress", "id": p.id})
			continue
		}
		if p.tool == "" {
			messages, parts = append(messages, object{"id": p.id, "role": "assistant", "content": p.text}), append(parts, object{"type": "text", "text": p.text})
			continue
		}
		messages = append(messages, object{"id": p.id, "role": "assistant", "toolCalls": []object{{"id": p.id, "metadata": p.mark}}})
		switch parts = append(parts, ui); {
		case p.outcome != "" && (approval || p.answer == nil):
			ui["state"], ui["providerExecuted"] = "output-available", true
			messages = append(messages, object{"id": p.id + "-result", "role": "tool", "toolCallId": p.id})
		case answered && approval:
			ui["state"], ui["approval"], p.answer = "approval-responded", object{"approved": allow}, &allow
			resume = append(resume, object{"interruptId": p.id, "status": "resolved", "payload": object{"approved": allow}})
		case answered:
			ui["state"], ui["output"], p.outcome, p.answer = "output-available", "output", "ok", &allow
			outputs = append(outputs, object{"id": "own", "role": "tool", "toolCallId": p.id, "content": "output"})
		case approval:
			ui["state"] = "approval-requested"
		}
	}
	if messages = append(messages, outputs...); !c.agui {
		messages = []object{{"role": "assistant", "parts": parts}}
	}
	c.run(http.MethodPost, "", object{"messages": messages, "resume": resume})
}

// brief gives each text, in brackets if it is stale, and each call with its outcome.
func (c *client) brief() (out []string) {
	for _, p := range c.parts {
		text := p.text + strings.TrimSpace(p.tool+" "+p.outcome)
		if p.stale {
			text = "[" + text + "]"
		}
		out = append(out, text)
	}
	return out
}
