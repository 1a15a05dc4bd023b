package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

const (
	running = `{"type":"session.status_running"}`
	idle    = `{"type":"session.status_idle","stop_reason":{"type":"end_turn"}}`
)

func reads(servers) {
	header("Reads", "Figure")
	row("One drop in a 10,000-event session", oneDrop())
	row("1,000 viewers of one session, in 1 s segments", manyViewers())
	row("2,000 sessions of one Client dropped at once", string(regexp.MustCompile(`recovered whole.*`).Find(inVirtualTime("TestMassDropRecovers"))))
	header("25 threads dropped at once", "Reads to catch up at first", "Reads for the drop", "Refused", "Listed for each", "As a share of its whole list", "Longest wait")
	for _, events := range []int{50, 5000} {
		row(dropThreads(events)...)
	}
}

func fleet(servers) {
	header("A fleet", "Figure")
	for _, line := range regexp.MustCompile(`\|.*`).FindAll(inVirtualTime("TestFleetThrough"), -1) {
		fmt.Println(string(line))
	}
}

// inVirtualTime returns what a test of package stream logs.
func inVirtualTime(test string) []byte {
	return must(exec.Command("go", "test", "-count=1", "-v", "-run="+test, "github.com/agentstream/agentstream/stream").Output())
}

// emitWork adds typical events to a session, each stamped ago.
func emitWork(session *streamtest.Session, r *rand.Rand, ago time.Duration) {
	session.EmitLate(ago, string(must(json.Marshal(workEvent(r, typicalSize(r))))))
}

func oneDrop() string {
	const events, spacing = 10_000, 2 * time.Second
	fake := streamtest.NewServer(nil)
	defer fake.Close()
	session, r := fake.NewSession(), rand.New(rand.NewPCG(3, 4))
	session.EmitLate(events*spacing, running)
	for i := events - 1; i > 0; i-- {
		emitWork(session, r, time.Duration(i)*spacing)
	}
	var before streamtest.Stats
	n := 0
	for _, err := range must(stream.NewClient(fake.Config())).Session(session.ID).Events(ctx) {
		check(err)
		switch n++; n - events {
		case 0, 2:
			time.AfterFunc(100*time.Millisecond, func() { emitWork(session, r, 0) })
		case 1:
			before = fake.Stats()
			session.Drop(streamtest.DropReset)
			emitWork(session, r, 0)
		case 3:
			session.Emit(idle)
		}
	}
	expect("events", n, len(session.Log()))
	after := fake.Stats()
	newSDK(fake.URL).list(session.ID)
	ours, theirs := float64(after.ListBytes-before.ListBytes), float64(fake.Stats().ListBytes-after.ListBytes)
	return fmt.Sprintf("%d reads, %.1f kB: %.2f%% of the recipe's %.1f MB", after.Reads()-before.Reads(), ours/1e3, 100*ours/theirs, theirs/1e6)
}

func manyViewers() string {
	const viewers, events = 1000, 60
	fake := streamtest.NewServer(nil)
	defer fake.Close()
	session := fake.NewSession()
	session.Emit(running)
	client := newClient(fake.URL, true)
	defer client.Close()
	server := httptest.NewServer(ndjson.NewHandler(func(*http.Request) (*stream.Session, error) { return client.Session(session.ID), nil },
		&ndjson.HandlerOptions{Segment: time.Second}))
	defer server.Close()

	browser := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: viewers}}
	var segments atomic.Int64
	var viewing sync.WaitGroup
	for range viewers {
		viewing.Go(func() {
			var line ndjson.Line
			thoughts := 0
			for ; line.Type != ndjson.TypeDone; segments.Add(1) {
				resp := must(browser.Get(server.URL + "?cursor=" + string(line.Cursor)))
				dec := ndjson.NewDecoder(resp.Body)
				for line = must(dec.Next()); line.Type != ndjson.TypeDone && line.Type != ndjson.TypeSegmentEnd; line = must(dec.Next()) {
					if line.Kind == "thinking" {
						thoughts++
					}
				}
				check(resp.Body.Close())
			}
			expect("a viewer's lines", thoughts, events)
		})
	}
	for range events {
		time.Sleep(100 * time.Millisecond)
		session.Emit(`{"type":"agent.thinking"}`)
	}
	session.Emit(idle)
	viewing.Wait()
	stats := fake.Stats()
	return fmt.Sprintf("%d upstream stream and %d reads in all, for %d segments", stats.Streams, stats.Reads(), segments.Load())
}
