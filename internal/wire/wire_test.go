package wire

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/agentstream/agentstream/backfill"
)

var seedEvents = []string{
	`{"content":[{"text":"h\u00e9","type":"text"}],"id":"sevt_1","processed_at":"2027-01-02T03:04:05.678Z","type":"agent.message"}`,
	` { "id" : null , "type" : "user.interrupt", "processed_at" : null } `,
	`{"stop_reason":{"event_ids":["a"],"type":"requires_action"},"t\u0079pe":"session.status_idle","}":"{"}`,
	`{"type":"event_delta","event_id":"m","delta":{"index":1e0,"content":{"text":"x"}}}`,
	`{}`,
}

// FuzzEvent checks the envelope parser against encoding/json.
func FuzzEvent(f *testing.F) {
	for _, seed := range seedEvents {
		f.Add([]byte(seed))
		f.Add([]byte(seed + "\v"))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		var e backfill.Event
		err := new(Parser).Event(frame, &e)
		var members map[string]json.RawMessage
		valid := json.Unmarshal(frame, &members) == nil && members != nil
		if err != nil {
			if valid && !strings.Contains(err.Error(), "processed_at") {
				t.Fatalf("refused a JSON object: %v", err)
			}
			return
		}
		if !valid || !bytes.Equal(e.Raw, bytes.TrimSpace(frame)) {
			t.Fatalf("accepted it as %q", e.Raw)
		}
		var id, typ string
		_, _ = json.Unmarshal(members["id"], &id), json.Unmarshal(members["type"], &typ)
		if utf8.Valid(frame) && !strings.ContainsRune(id+typ, utf8.RuneError) && (e.ID != id || e.Type != typ) {
			t.Fatalf("got %q %q, want %q %q", e.ID, e.Type, id, typ)
		}
	})
}

// FuzzPage checks that a page is cut into the same events as encoding/json finds.
func FuzzPage(f *testing.F) {
	f.Add([]byte(`{"data":[` + strings.Join(seedEvents, ",") + `],"next_page":"p2"}`))
	f.Add([]byte(`{"{":["]",{}], "data" : [ ] ,"next_page":null}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		events, _, err := Page(body)
		if err != nil {
			return
		}
		var page map[string]json.RawMessage
		var want, got []json.RawMessage
		if err := json.Unmarshal(body, &page); err != nil {
			t.Fatalf("accepted invalid JSON: %v", err)
		}
		_ = json.Unmarshal(page["data"], &want)
		for _, e := range events {
			got = append(got, e.Raw)
		}
		if diff := cmp.Diff(want, got); len(want)+len(got) > 0 && diff != "" {
			t.Fatal(diff)
		}
	})
}

// Each read makes go-sse scan the frame again, so few reads mean linear time.
func TestLargeFrameTakesFewReads(t *testing.T) {
	for _, line := range []string{"a", "data: a\n"} {
		frame := "data: " + strings.Repeat(line, 1<<20) + "\n\n"
		r := &frameReader{source: trickle{strings.NewReader(frame)}}
		if n, err := r.Read(make([]byte, 2*len(frame))); n != len(frame) || err != nil {
			t.Errorf("the first read returned %d of %d bytes, and %v", n, len(frame), err)
		}
	}
}

type trickle struct{ io.Reader }

func (r trickle) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 999)]) }
