package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/agentstream/agentstream/examples/internal/demo"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// tools run on this server, whether or not the page is open.
var tools = map[string]stream.ToolFunc{
	"count_words": stream.Typed(func(_ context.Context, in struct{ Text string }) (int, error) {
		return len(strings.Fields(in.Text)), nil
	}),
}

// script plays the fake's agent.
func script(t *streamtest.Turn) {
	const wordTime = 55 * time.Millisecond
	log := t.Session.Log()
	if n := attachments(log); n > 0 {
		t.SaySlowly(fmt.Sprintf("I have your %s. A real agent would read %s.", plural(n, "attachment", "attachments"), plural(n, "it", "them")), wordTime)
	}
	if slices.ContainsFunc(log, func(e streamtest.Event) bool {
		return e.Type == "agent.message" && strings.Contains(string(e.Raw), "## Research brief")
	}) {
		t.Use(time.Second, streamtest.Tool{Server: "wiki", Name: "read_page", Result: "1 page"})
		t.SaySlowly("I read the brief again. A script cannot answer *that*, but this follow-up is a new turn of the same session: reload, and both come back.", 2*wordTime)
		return
	}
	demo.Research(t, func() {})
	demo.Consult(t, 2*wordTime, func(*streamtest.Turn) {})
	brief := demo.Brief(t.Message)
	t.SaySlowly(brief, wordTime)
	input, _ := json.Marshal(map[string]string{"text": brief})
	words := t.Use(300*time.Millisecond, streamtest.Tool{Name: "count_words", Input: string(input), Custom: true})[0].Text
	input, _ = json.Marshal(map[string]string{"space": "Research", "title": "Why a stream alone loses events", "words": words})
	if t.Use(700*time.Millisecond, streamtest.Tool{Server: "wiki", Name: "publish_page", Input: string(input), Ask: true})[0].OK {
		t.SaySlowly("The brief is published in **Research**.", wordTime)
	} else {
		t.SaySlowly("Understood. I have not published it.", wordTime)
	}
}

// attachments counts those of the newest message.
func attachments(log []streamtest.Event) int {
	var message struct{ Content []struct{ Type string } }
	for _, e := range slices.Backward(log) {
		if e.Type == "user.message" && json.Unmarshal(e.Raw, &message) == nil {
			break
		}
	}
	return len(slices.DeleteFunc(message.Content, func(block struct{ Type string }) bool { return block.Type == "text" }))
}

func plural(n int, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}
