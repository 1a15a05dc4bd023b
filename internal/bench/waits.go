package main

import (
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

const roundTrip = 50 * time.Millisecond

// waits times each event from its commit to the loop, after a drop.
func waits(servers) {
	header("Longest wait after a drop", "`Events`", "Shared `Events`", "`Turn`", "Forced: lag + round trip", "Longest ÷ forced", "Allowed", "Reads")
	type result struct {
		wait  time.Duration
		reads int
	}
	lags, pauses := []time.Duration{0, 500 * time.Millisecond, 3 * time.Second}, []time.Duration{100 * time.Millisecond, 8 * time.Second}
	var results [3][2][3]result
	var running sync.WaitGroup // they mostly sleep, so they can share the machine
	for i, lag := range lags {
		for j, pause := range pauses {
			for k, loop := range []string{"events", "shared", "turn"} {
				running.Go(func() { results[i][j][k].wait, results[i][j][k].reads = waitAfterDrop(lag, pause, loop) })
			}
		}
	}
	running.Wait()
	ms := func(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }
	for i, lag := range lags {
		for j, then := range []string{"busy", "quiet"} {
			r, forced := results[i][j], lag+roundTrip
			row(fmt.Sprintf("lag %v, then %s", lag, then), ms(r[0].wait), ms(r[1].wait), ms(r[2].wait), ms(forced),
				ratio(max(r[0].wait, r[1].wait, r[2].wait), forced), ms(2*forced+250*time.Millisecond), fmt.Sprint(max(r[0].reads, r[1].reads, r[2].reads)))
		}
	}
}

func waitAfterDrop(lag, pause time.Duration, loop string) (longest time.Duration, reads int) {
	var fake *streamtest.Server
	dropped := make(chan time.Time, 1)
	fake = streamtest.NewServer(&streamtest.Options{ListLag: lag, Agent: func(turn *streamtest.Turn) {
		turn.Think()
		turn.Wait(8 * time.Second) // for the first stream to be proven
		reads = -fake.Stats().Reads()
		dropped <- time.Now()
		turn.Session.Drop(streamtest.DropReset)
		for began := time.Now(); time.Since(began) < 8*time.Second; turn.Wait(pause) {
			turn.Think()
		}
		reads += fake.Stats().Reads()
	}})
	cfg := fake.Config()
	cfg.Share, cfg.HTTPClient = loop == "shared", &http.Client{Transport: distant{cfg.HTTPClient.Transport}}
	client := must(stream.NewClient(cfg))
	log := fake.NewSession()
	session := client.Session(log.ID)
	events := session.Turn(ctx, stream.Message("hi"))
	if loop != "turn" {
		must(session.Send(ctx, stream.Message("hi")))
		events = session.Events(ctx)
	}
	n, since := 0, time.Now().Add(time.Hour)
	for e, err := range events {
		check(err)
		if n++; len(dropped) > 0 {
			since = <-dropped
		}
		if e.ProcessedAt.After(since) {
			longest = max(longest, time.Since(e.ProcessedAt))
		}
	}
	expect("events", n, len(log.Log()))
	client.Close()
	fake.Close()
	return longest, reads
}

// distant makes each request take a round trip.
type distant struct{ http.RoundTripper }

func (d distant) RoundTrip(r *http.Request) (*http.Response, error) {
	time.Sleep(roundTrip / 2)
	defer time.Sleep(roundTrip / 2)
	return d.RoundTripper.RoundTrip(r)
}
