// Package demo is what the examples share: a scripted research agent, and the
// switch between it and the real API.
package demo

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// FakeParams are the session parameters for a fake server.
var FakeParams = stream.SessionParams{Agent: "agent_demo", EnvironmentID: "env_demo"}

// LiveParams reads the parameters of a real session from the environment.
func LiveParams() (stream.SessionParams, error) {
	params := stream.SessionParams{
		Agent:         strings.TrimSpace(os.Getenv("ANTHROPIC_AGENT_ID")),
		EnvironmentID: strings.TrimSpace(os.Getenv("ANTHROPIC_ENVIRONMENT_ID")),
		VaultIDs:      strings.Fields(strings.ReplaceAll(os.Getenv("ANTHROPIC_VAULT_IDS"), ",", " ")),
	}
	if params.Agent == "" || params.EnvironmentID == "" {
		return params, errors.New("-live needs ANTHROPIC_AGENT_ID and ANTHROPIC_ENVIRONMENT_ID to create a session")
	}
	return params, nil
}

// Research plays the tool batches of a research brief. It calls between after each.
func Research(t *streamtest.Turn, between func()) {
	t.Think()
	t.Wait(500 * time.Millisecond)
	for _, batch := range [][]streamtest.Tool{
		{tool("search", "web_search"), tool("search", "news_search"), tool("wiki", "find_pages")},
		{tool("search", "fetch_page"), tool("wiki", "read_page")},
		{tool("metrics", "query"), tool("tracker", "list_incidents")},
	} {
		t.Use(1100*time.Millisecond, batch...)
		between()
		t.Think()
		t.Wait(200 * time.Millisecond)
	}
}

// Dropping plays a turn whose stream ends cleanly after each batch of tools.
func Dropping(t *streamtest.Turn) {
	Research(t, func() { t.Session.Drop(streamtest.DropEOF) })
	t.Say(Brief(t.Message))
}

// Consult has two subagents work side by side, and waits for them. Each calls between in mid-work, with its own turn.
func Consult(t *streamtest.Turn, wordTime time.Duration, between func(*streamtest.Turn)) {
	work := func(use streamtest.Tool, report string) func(*streamtest.Turn) {
		return func(t *streamtest.Turn) {
			t.Use(20*wordTime, use)
			between(t)
			t.SaySlowly(report, wordTime)
		}
	}
	t.Join(
		t.Delegate("Fact checker", "Check that a stream has no replay.", work(tool("search", "fetch_page"),
			"**Confirmed.** A stream carries only what happens while it is open. I looked for a way to resume one, and there is none: the rest has to come from the list.")),
		t.Delegate("Archivist", "Find incidents in which events were lost.", work(tool("tracker", "search_tickets"),
			"I found **three incidents**. In each, a proxy closed a quiet stream in mid-turn, and the app took that for the end of the answer. All three logs still had every event.")),
	)
}

func tool(server, name string) streamtest.Tool {
	return streamtest.Tool{Server: server, Name: name, Input: `{"query":"event streams"}`, Result: "3 results"}
}

// Brief returns the agent's report. It is the same whatever the topic.
func Brief(topic string) string {
	return fmt.Sprintf(`## Research brief

> %s

This agent is scripted, so every question gets the same brief: **why a stream alone loses events**.

### Findings

1. **Streams drop in mid-turn.** A clean end of file says nothing about the session.
2. **There is no replay.** What happens before the reconnect is only in the event list.
3. **The list lags.** One read after a reconnect can still miss the gap.

| Failure | What hides it |
|---|---|
| The upstream drops | Backfill from the list, with an overlap |
| The host cuts the response | A cursor on every line |
| The page reloads | A replay of the log |

### Recommendation

Treat the *log* as the truth and the stream as a shortcut. Range over `+"`Session.Events`"+` and let it merge the two.`,
		cmp.Or(strings.Join(strings.Fields(topic), " "), "An attachment"))
}
