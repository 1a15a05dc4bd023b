package stream_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

var recordings = flag.String("cursors", "testdata/cursors-v1.jsonl", "the recordings for TestRecordedCursorsStillResume")

// A recording is a simulated session, and what a loop of the release that introduced
// cursor version 1 yielded of it. Never record these again: users have stored their like.
type recording struct {
	Session, Loop string
	Archived      bool
	Log           []json.RawMessage
	Yielded       []struct{ ID, Cursor string } // the type stands for an empty id
}

func TestRecordedCursorsStillResume(t *testing.T) {
	file, err := os.Open(*recordings)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for n, lines := 1, json.NewDecoder(file); lines.More(); n++ {
		var rec recording
		if err := lines.Decode(&rec); err != nil {
			t.Fatal(err)
		}
		t.Run(fmt.Sprint(n, " ", rec.Loop), rec.check)
	}
}

func (rec *recording) check(t *testing.T) {
	var stamp time.Time
	inWorld(t, streamtest.Options{Misstamp: func(e streamtest.Event) time.Duration { return stamp.Sub(e.ProcessedAt) }}, func(w *world) {
		time.Sleep(5 * time.Hour)
		logged := map[string]bool{}
		for _, raw := range rec.Log {
			var e struct {
				ID, Type    string
				ProcessedAt time.Time `json:"processed_at"`
			}
			if err := json.Unmarshal(raw, &e); err != nil {
				t.Fatal(err)
			}
			stamp, logged[cmp.Or(e.ID, e.Type)] = e.ProcessedAt, true
			w.fake.Emit(string(raw))
		}
		w.fake.Archive() // so that every loop ends
		equal(w.T, rec.Session, w.fake.ID)
		for i, at := range rec.Yielded {
			got := each(w.all(w.connect(nil).Events(w.Context(), stream.After(stream.Cursor(at.Cursor)))), func(e stream.Event) string { return cmp.Or(e.ID, e.Type) })
			for j, other := range rec.Yielded {
				switch has := slices.Contains(got, other.ID); {
				case j > i && !has && logged[other.ID]:
					w.Errorf("after event %d, %s is lost", i, other.ID)
				case j <= i && has && other.ID[:4] == "sevt":
					w.Errorf("after event %d, %s is repeated", i, other.ID)
				}
			}
		}
	})
}
