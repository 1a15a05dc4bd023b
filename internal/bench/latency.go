package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/agentstream/agentstream/ndjson"
)

// latency times lone events from the server's write to the reader's loop.
func latency(string) {
	const events = 2000
	header("A lone event, from the server's write", "Median", "p99")
	measure := func(name string, read func(url string, each func())) {
		written, delays := make(chan time.Time, 1), []time.Duration(nil)
		got := make(chan struct{})
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !strings.HasSuffix(r.URL.Path, "/stream") {
				_, _ = w.Write(page([][]byte{runningEvent()}, "null"))
				return
			}
			w.Header().Set("Content-Type", "text/event-stream")
			for i := range events + 1 {
				event := stored(i, time.Millisecond, object{"type": "agent.message", "content": blocks("hello")})
				switch i {
				case 0:
					event = runningEvent()
				case events:
					event = idleEvent(i, time.Millisecond)
				}
				time.Sleep(time.Millisecond)
				written <- time.Now()
				_, _ = fmt.Fprintf(w, "data: %s\n\n", event)
				check(http.NewResponseController(w).Flush())
				<-got
			}
		}))
		defer server.Close()
		read(server.URL, func() {
			delays = append(delays, time.Since(<-written))
			got <- struct{}{}
		})
		delays = delays[2:] // the first come while the stream is being spliced
		row(name, per(percentile(delays, 50), 1), per(percentile(delays, 99), 1))
	}

	measure("By hand", func(url string, each func()) { byHand(url, "s", nothing, each) })
	for name, share := range []bool{false, true} {
		measure([]string{"`Events`", "Shared `Events`"}[name], func(url string, each func()) {
			client := newClient(url, share)
			defer client.Close()
			for _, err := range client.Session("s").Events(ctx) {
				check(err)
				each()
			}
		})
	}
	measure("Relay to an HTTP client", func(url string, each func()) {
		server := httptest.NewServer(ownRelay(newClient(url, false).Session("s"), true))
		defer server.Close()
		resp := must(http.Get(server.URL))
		defer resp.Body.Close()
		for dec := ndjson.NewDecoder(resp.Body); must(dec.Next()).Type == ndjson.TypeEvent; {
			each()
		}
	})
}
