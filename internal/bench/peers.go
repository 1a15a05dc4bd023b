package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"iter"
	"net/http"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/tmaxmax/go-sse"

	"github.com/agentstream/agentstream/stream"
)

var ctx = context.Background()

const idleType = "session.status_idle"

func newClient(url string, share bool) *stream.Client {
	return must(stream.NewClient(stream.Config{BaseURL: url, APIKey: "bench", Share: share}))
}

func count(events iter.Seq2[stream.Event, error]) (n int) {
	for _, err := range events {
		check(err)
		n++
	}
	return n
}

// sdk reads sessions with the official SDK.
type sdk struct {
	events  *anthropic.BetaSessionEventService
	threads *anthropic.BetaSessionThreadEventService
}

type sdkEvent = anthropic.BetaManagedAgentsStreamSessionEventsUnion

func newSDK(url string) sdk {
	client := anthropic.NewClient(option.WithBaseURL(url), option.WithAPIKey("bench"))
	return sdk{&client.Beta.Sessions.Events, &client.Beta.Sessions.Threads.Events}
}

// follow opens the stream, calls opened, and hands over events up to the idle.
func (s sdk) follow(id string, opened func(), each func(*sdkEvent)) (n int) {
	events := s.events.StreamEvents(ctx, id, anthropic.BetaSessionEventStreamParams{})
	defer events.Close()
	for opened(); events.Next(); {
		event := events.Current()
		each(&event)
		if n++; event.Type == idleType {
			break
		}
	}
	check(events.Err())
	return n
}

func (s sdk) send(id string) {
	var params anthropic.BetaSessionEventSendParams
	text := anthropic.BetaManagedAgentsTextBlockParam{Type: "text", Text: "hi"}
	params.Events = []anthropic.BetaManagedAgentsEventParamsUnion{{OfUserMessage: &anthropic.BetaManagedAgentsUserMessageEventParams{
		Type: "user.message", Content: []anthropic.BetaManagedAgentsUserMessageEventParamsContentUnion{{OfText: &text}},
	}}}
	must(s.events.Send(ctx, id, params))
}

// list pages through the whole log, and returns its ids.
func (s sdk) list(id string) map[string]bool {
	seen := map[string]bool{}
	pager := s.events.ListAutoPaging(ctx, id, anthropic.BetaSessionEventListParams{})
	for pager.Next() {
		seen[pager.Current().ID] = true
	}
	check(pager.Err())
	return seen
}

// recipe is the documented way to reconnect: open, list everything, dedupe.
func (s sdk) recipe(id string) (n int) {
	var seen map[string]bool
	s.follow(id, func() { seen = s.list(id); n = len(seen) }, func(e *sdkEvent) {
		if e.ID == "" || !seen[e.ID] {
			seen[e.ID] = true
			n++
		}
	})
	return n
}

// byHand is the loop that one would write: it decodes the envelope, and neither dedupes nor reconnects.
func byHand(url, id string, opened func(), each func()) (n int) {
	resp := must(http.Get(url + "/v1/sessions/" + id + "/events/stream"))
	defer resp.Body.Close()
	lines := bufio.NewScanner(resp.Body)
	lines.Buffer(nil, 32<<20)
	for opened(); lines.Scan(); {
		data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
		if !ok {
			continue
		}
		var event struct {
			ID          string    `json:"id"`
			Type        string    `json:"type"`
			ProcessedAt time.Time `json:"processed_at"`
		}
		check(json.Unmarshal(data, &event))
		each()
		if n++; event.Type == idleType {
			break
		}
	}
	check(lines.Err())
	return n
}

func sendByHand(url, id string) {
	body := must(json.Marshal(object{"events": []object{{"type": "user.message", "content": blocks("hi")}}}))
	resp := must(http.Post(url+"/v1/sessions/"+id+"/events", "application/json", bytes.NewReader(body)))
	defer resp.Body.Close()
	var accepted struct{ Data []struct{ ID string } }
	check(json.NewDecoder(resp.Body).Decode(&accepted))
}

// framesOnly cuts frames with go-sse and does nothing else: the floor for a library built on it.
func framesOnly(url, id string, want int) (n int) {
	resp := must(http.Get(url + "/v1/sessions/" + id + "/events/stream"))
	defer resp.Body.Close()
	for _, err := range sse.Read(resp.Body, &sse.ReadConfig{MaxEventSize: 32 << 20}) {
		if check(err); n+1 == want {
			break
		}
		n++
	}
	return n + 1
}

func nothing() {}
