package main

import (
	"bytes"
	"log"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/stream/streamtest"
)

func TestRunsWithNoSetUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stdout, stderr bytes.Buffer
		began := time.Now()
		if err := run(t.Context(), options{}, streamtest.NewMemoryServer, &stdout, log.New(&stderr, "", 0)); err != nil {
			t.Fatal(err)
		}
		counts := map[string]int{}
		dec := ndjson.NewDecoder(&stdout)
		for line, err := dec.Next(); err == nil; line, err = dec.Next() {
			counts[line.Type+line.Kind]++
		}
		if counts["statustool_use"] != 7 || counts["statustool_result"] != 7 || counts["text"] != 1 || counts["done"] != 1 || time.Since(began) > 15*time.Second {
			t.Errorf("got %v in %v", counts, time.Since(began))
		}
		if strings.Count(stderr.String(), "dropped") != 3 || !strings.Contains(stderr.String(), "recovered") {
			t.Error(stderr.String())
		}
	})
}

func TestThreadsArePrintedWholeAndReplay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stdout, stderr bytes.Buffer
		if err := run(t.Context(), options{threads: true, raw: true}, streamtest.NewMemoryServer, &stdout, log.New(&stderr, "", 0)); err != nil {
			t.Fatal(err)
		}
		fake := streamtest.NewMemoryServer(nil)
		defer fake.Close()
		session := fake.NewSession()
		if err := session.Replay(bytes.NewReader(stdout.Bytes()), 0); err != nil {
			t.Fatal(err)
		}
		var sizes []int
		for _, thread := range session.Threads() {
			sizes = append(sizes, len(thread.Log()))
		}
		lines := strings.Split(strings.TrimSpace(stdout.String()), "\n")
		if !slices.Equal(sizes, []int{9, 9}) || !strings.HasPrefix(lines[len(lines)-1], `{"type":"done"`) || strings.Count(stderr.String(), `": dropped`) != 2 {
			t.Errorf("threads of %v events, from:\n%s%s", sizes, &stdout, &stderr)
		}
	})
}

func TestFlagsThatCannotWorkAreRefused(t *testing.T) {
	for want, o := range map[string]options{"needs -live": {session: "s"}, "needs a prompt": {live: true}, "needs -session": {cursor: "c"}} {
		if err := o.check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v", o, err)
		}
	}
}
