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
