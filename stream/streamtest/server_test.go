package streamtest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

func Example() {
	server := streamtest.NewServer(&streamtest.Options{Agent: func(t *streamtest.Turn) {
		t.Use(0, streamtest.Tool{Server: "web", Name: "search", Result: "3 hits"})
		t.Session.Drop(streamtest.DropEOF)
		t.Say("Found it.")
	}})
	defer server.Close()
	server.Inject(streamtest.OpSend, streamtest.Fault{Reset: true, Landed: true})

	client, err := stream.NewClient(server.Config())
	if err != nil {
		panic(err)
	}
	for event, err := range client.Session(server.NewSession().ID).Turn(context.Background(), stream.Message("Find it")) {
		if err != nil {
			panic(err)
		}
		if text := event.Text(); text != "" {
			fmt.Println(text)
		}
	}
	fmt.Println("sends:", server.Stats().Sends)
	// Output:
	// Find it
	// 3 hits
	// Found it.
	// sends: 1
}

// The library's tests rely on these switches, so they are checked with plain HTTP.
func TestListSwitches(t *testing.T) {
	const since = "created_at[gte]=2000-01-01T00:00:01.5Z"
	for name, tc := range map[string]struct {
		opts  streamtest.Options
		query string
		want  string // each page's ids, with "input" for the queued one
	}{
		"sorted by stamp, queue last": {streamtest.Options{}, "", "[a late b input]"},
		"backwards, in pages":         {streamtest.Options{}, "order=desc&limit=3", "[input b late][a]"},
		"by type":                     {streamtest.Options{}, "types[]=y", "[b]"},
		"filtered":                    {streamtest.Options{}, since, "[b input]"},
		"IgnoreTimeFilter":            {streamtest.Options{IgnoreTimeFilter: true}, since, "[a late b input]"},
		"FilterHidesQueue":            {streamtest.Options{FilterHidesQueue: true}, since, "[b]"},
		"InsertionOrder":              {streamtest.Options{InsertionOrder: true}, "", "[a input b late]"},
		"InsertionOrder, filtered":    {streamtest.Options{InsertionOrder: true}, since, "[b late]"},
		"ListLag":                     {streamtest.Options{ListLag: time.Second}, "", "[a input]"},
		"PageLimit and EmptyPages":    {streamtest.Options{PageLimit: 3, EmptyPages: true}, "", "[][a late b][][input]"},
		"no filter by id":             {streamtest.Options{}, "after_id=a", "400"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := streamtest.NewMemoryServer(&tc.opts)
				defer server.Close()
				session := server.NewSession()
				session.Emit(`{"id":"a","type":"session.status_running"}`)
				client, _ := stream.NewClient(server.Config())
				if _, err := client.Session(session.ID).Send(t.Context(), stream.Message("hi")); err != nil {
					t.Fatal(err)
				}
				time.Sleep(2 * time.Second)
				session.Emit(`{"id":"b","type":"y"}`)
				session.EmitLate(time.Second, `{"id":"late","type":"x"}`)
				if diff := cmp.Diff(tc.want, list(t, server, session.ID, tc.query)); diff != "" {
					t.Error(diff)
				}
			})
		})
	}
}

func list(t *testing.T, server *streamtest.Server, id, query string) string {
	var pages strings.Builder
	for token := ""; ; {
		req, _ := http.NewRequest(http.MethodGet, server.URL+"/v1/sessions/"+id+"/events?"+query+token, nil)
		req.Header = http.Header{"X-Api-Key": {"k"}, "Anthropic-Version": {"2023-06-01"}, "Anthropic-Beta": {"managed-agents-2026-04-01"}}
		resp, err := server.Config().HTTPClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		var page struct {
			Data []struct{ ID, Type string }
			Next string `json:"next_page"`
		}
		err = json.NewDecoder(resp.Body).Decode(&page)
		if resp.Body.Close(); err != nil || resp.StatusCode != http.StatusOK {
			return fmt.Sprint(resp.StatusCode)
		}
		var ids []string
		for _, e := range page.Data {
			if e.Type == "user.message" {
				e.ID = "input"
			}
			ids = append(ids, e.ID)
		}
		if fmt.Fprint(&pages, ids); page.Next == "" {
			return pages.String()
		}
		token = "&page=" + page.Next
	}
}

func TestRefusesWhatTheAPIRefuses(t *testing.T) {
	const (
		running = `{"type":"session.status_running"}`
		custom  = `{"type":"agent.custom_tool_use","id":"a","evaluated_permission":"allow"}`
		asks    = `{"type":"agent.custom_tool_use","id":"a","evaluated_permission":"ask"}`
		blocked = `{"type":"session.status_idle","stop_reason":{"type":"requires_action","event_ids":["a"]}}`
		budget  = `{"type":"session.status_idle","stop_reason":{"type":"budget_reached"}}`
	)
	hi, result, system := stream.Message("hi"), stream.CustomToolResult("a", "42"), stream.SystemMessage("be brief")
	for name, tc := range map[string]struct {
		log      []string
		input    stream.Input
		async    bool
		accepted bool
	}{
		"a message at requires_action":    {log: []string{custom, blocked}, input: hi},
		"the same, with async tools":      {log: []string{custom, blocked}, input: hi, async: true, accepted: true},
		"the same, after the result":      {log: []string{custom, blocked}, input: stream.Inputs(result, hi), accepted: true},
		"the same, after an interrupt":    {log: []string{custom, blocked}, input: stream.Inputs(stream.Interrupt(), hi), accepted: true},
		"a message at the budget":         {log: []string{budget}, input: hi},
		"the same, once it is raised":     {log: []string{budget, running}, input: hi, accepted: true},
		"an unknown call":                 {input: result},
		"a confirmation nobody asked for": {log: []string{custom}, input: stream.Allow("a")},
		"the wrong kind of result":        {log: []string{custom}, input: stream.SelfHostedResult("a", "42")},
		"a result before a confirmation":  {log: []string{asks}, input: result},
		"a result after one":              {log: []string{asks}, input: stream.Inputs(stream.Allow("a"), result), accepted: true},
		"a second result":                 {log: []string{custom}, input: stream.Inputs(result, result), accepted: true},
		"a lone system message":           {input: system},
		"one that is not last":            {input: stream.Inputs(hi, system, hi)},
		"one after a message":             {input: stream.Inputs(hi, system), accepted: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := streamtest.NewMemoryServer(&streamtest.Options{AsyncTools: tc.async})
			defer server.Close()
			session := server.NewSession()
			for _, event := range tc.log {
				session.Emit(event)
			}
			client, _ := stream.NewClient(server.Config())
			_, err := client.Session(session.ID).Send(t.Context(), tc.input)
			if (err == nil) != tc.accepted || err != nil && (!strings.Contains(err.Error(), "400") || len(session.Log()) != len(tc.log)) {
				t.Errorf("%s: got %v, and %d events", name, err, len(session.Log()))
			}
		})
	}
}

func TestAsyncAgentAnswersAMessageWhileItsCallWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := streamtest.NewMemoryServer(&streamtest.Options{Agent: func(t *streamtest.Turn) {
			if t.Message == "start" {
				t.Say(t.Use(0, streamtest.Tool{Name: "slow", Custom: true})[0].Text)
			} else {
				t.Say("still waiting")
			}
		}})
		defer server.Close()
		client, _ := stream.NewClient(server.Config())
		session, err := client.CreateSession(t.Context(), stream.SessionParams{Agent: "a", EnvironmentID: "e", Extra: map[string]any{"async_tools": map[string]any{"type": "enabled"}}})
		if err != nil {
			t.Fatal(err)
		}
		first, _ := session.Ask(t.Context(), stream.Message("start"))
		second, _ := session.Ask(t.Context(), stream.Message("any news?"))
		third, _ := session.Ask(t.Context(), stream.CustomToolResult(first.Pending[0].ID, "42"))
		if diff := cmp.Diff([]any{"still waiting", first.Pending, "42"}, []any{second.Partial, second.Pending, third.Text}); diff != "" {
			t.Error(diff)
		}
	})
}
