package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/stream"
)

func latency(api servers) {
	header("Median latency", "agentstream", "SDK", "By hand")
	for _, p := range api.protocols() {
		row(append([]string{"From a call to its turn's first event" + p.suffix}, firstEvent(p.url)...)...)
	}
	for _, p := range api.protocols() {
		secure := p.url == api.secure
		row("A lone event, from the server's write"+p.suffix,
			loneEvent(secure, func(url string, each func()) {
				for _, err := range newClient(url, false).Session("s").Events(ctx) {
					check(err)
					each()
				}
			}),
			loneEvent(secure, func(url string, each func()) { newSDK(url).follow("s", nothing, func(*sdkEvent) { each() }) }),
			loneEvent(secure, func(url string, each func()) { byHand(url, "s", nothing, each) }))
	}
	row("The same, through the relay to its client", loneEvent(false, func(url string, each func()) {
		server := httptest.NewServer(ownRelay(newClient(url, false).Session("s"), true))
		defer server.Close()
		resp := must(http.Get(server.URL))
		defer resp.Body.Close()
		for dec := ndjson.NewDecoder(resp.Body); must(dec.Next()).Type == ndjson.TypeEvent; {
			each()
		}
	}), "", "")
}

// firstEvent times opening a stream, sending, and getting the session.status_running, for each contender.
func firstEvent(url string) (medians []string) {
	const id, turns = "turn.short", 500
	client, official := newClient(url, false), newSDK(url)
	contenders := []func(each func()){
		func(each func()) {
			for event, err := range client.Session(another(id)).Turn(ctx, stream.Message("hi")) {
				if check(err); event.StartsTurn() {
					each()
				}
			}
		},
		func(each func()) { official.follow(id, func() { official.send(id) }, func(*sdkEvent) { each() }) },
		func(each func()) { byHand(url, id, func() { sendByHand(url, id) }, each) },
	}
	times := make([][]time.Duration, len(contenders))
	for n := range turns {
		for i, turn := range contenders {
			began := time.Now()
			turn(func() {
				if len(times[i]) == n {
					times[i] = append(times[i], time.Since(began))
				}
			})
		}
	}
	for i := range times {
		expect("first events", len(times[i]), turns)
		medians = append(medians, per(percentile(times[i], 50), 1))
	}
	return medians
}

// loneEvent times events a millisecond apart, from the server's write to the reader's loop.
func loneEvent(secure bool, read func(url string, each func())) (median string) {
	const events = 2000
	written, got, delays := make(chan time.Time, 1), make(chan struct{}), []time.Duration(nil)
	server := newServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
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
			_, _ = w.Write(frame(event))
			check(http.NewResponseController(w).Flush())
			<-got
		}
	}), secure)
	defer server.Close()
	read(server.URL, func() {
		delays = append(delays, time.Since(<-written))
		got <- struct{}{}
	})
	return per(percentile(delays, 50), 1)
}
