package streamtest_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/agentstream/agentstream/stream/streamtest"
)

func TestReplayKeepsIDsOrderPausesAndWrongStamps(t *testing.T) {
	recording := strings.Join([]string{
		`{"id":"a","type":"user.message","processed_at":null}`,
		`{"id":"a","type":"user.message","processed_at":"2026-03-01T10:00:00Z"}`,
		`{"type":"heartbeat"}`,
		``,
		`{"type":"event","event":{"id":"b","type":"agent.thinking","processed_at":"2026-03-01T10:00:02Z"}}`,
		`{"type":"event","thread":"sthr_x","event":{"id":"c","type":"agent.thinking","processed_at":"2026-03-01T10:00:02Z"}}`,
		`{"id":"early","type":"future.thing","processed_at":"2026-03-01T10:00:01Z"}`,
		`{"id":"late","type":"agent.thinking","processed_at":"2026-03-01T11:00:00Z"}`,
	}, "\r\n")
	synctest.Test(t, func(t *testing.T) {
		server := streamtest.NewMemoryServer(nil)
		defer server.Close()
		session, began := server.NewSession(), time.Now()
		if err := session.Replay(strings.NewReader(recording), time.Minute); err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, e := range append(session.Log(), session.Threads()[0].Log()...) {
			got = append(got, e.ID+" "+e.ProcessedAt.Sub(began).Round(time.Second).String())
		}
		if diff := cmp.Diff([]string{"a 0s", "b 2s", "early 1s", "late 1m2s", "c 2s"}, got); diff != "" {
			t.Error(diff)
		}
	})
}

func TestReplayOfABadRecordingPlaysNothing(t *testing.T) {
	server := streamtest.NewMemoryServer(nil)
	defer server.Close()
	for line, want := range map[string]string{
		`{"type":"agent.thinking"`:             "not a JSON object",
		`{"id":"a"}`:                           `no "type"`,
		`{"type":"text","text":"hi"}`:          "raw mode",
		`{"type":"a.b","processed_at":"noon"}`: "RFC 3339",
	} {
		session := server.NewSession()
		err := session.Replay(strings.NewReader(`{"type":"agent.thinking"}`+"\n"+line), 0)
		if err == nil || !strings.Contains(err.Error(), "line 2") || !strings.Contains(err.Error(), want) || len(session.Log()) > 0 {
			t.Errorf("%s gave %v, and %d events", line, err, len(session.Log()))
		}
	}
}
