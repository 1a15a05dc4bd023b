package main

import (
	"bytes"
	"log"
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

func TestFlagsThatCannotWorkAreRefused(t *testing.T) {
	for want, o := range map[string]options{"needs -live": {session: "s"}, "needs a prompt": {live: true}, "needs -session": {cursor: "c"}} {
		if err := o.check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v", o, err)
		}
	}
}
