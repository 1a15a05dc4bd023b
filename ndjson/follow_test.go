package ndjson_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

func TestAttachedTabSeesEachTurnsStartAndEnd(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		if t.Message == "no" {
			t.Stop("refusal")
		}
		t.Use(0, streamtest.Tool{Name: "bash", Ask: true})
	}
	inWorld(t, agent, func(w *world) {
		s := w.serve(w.handler(ndjson.HandlerOptions{}))
		s.post(`{"message":"no"}`).rest()
		tab := s.do(http.MethodGet, "?follow=1", "").withEdges()
		first := []string{"turn_start", "user no", "turn_end refusal"}
		equal(t, first, brief(tab.until(ndjson.TypeTurnEnd)))

		s.post(hi).Body.Close()
		lines := tab.rest() // the time limit only ends a segment
		equal(t, []string{"turn_start", "user hi", "action confirm", "segment_end"}, brief(lines))
		tab = s.do(http.MethodGet, "?follow=1&cursor="+string(tab.Cursor()), "").withEdges()
		s.post(`{"confirm":{"id":"` + lines[2].ID + `","allow":true}}`)
		equal(t, []string{"status answered", "status tool_result", "turn_end end_turn"}, brief(tab.until(ndjson.TypeTurnEnd)))
		w.fake.Archive()
		equal(t, []string{"done terminated"}, brief(tab.rest()))
		equal(t, first, brief(s.get("").withEdges().until(ndjson.TypeTurnEnd)))
	})
}

func TestLongConversationIsReadInPages(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		for range 5 {
			t.Use(time.Millisecond, streamtest.Tool{Name: "search", Result: strings.Repeat("a", 18_000)})
		}
	}
	for _, share := range []bool{false, true} {
		inWorld(t, agent, func(w *world) {
			sender := w.session(false)
			for i := range 200 {
				if _, err := sender.Ask(w.Context(), stream.Message(fmt.Sprint(i))); err != nil {
					t.Fatal(err)
				}
				time.Sleep(15 * time.Second)
			}
			read := func(query string) (lines []ndjson.Line, reads, bytes int) {
				before := w.api.Stats()
				lines = w.serve(handlerFor(w.session(share), ndjson.HandlerOptions{})).do(http.MethodGet, query, "").withEdges().rest()
				return lines[:len(lines)-1], w.api.Stats().Reads() - before.Reads(), w.api.Stats().ListBytes - before.ListBytes
			}
			whole, _, all := read("")
			paged, reads, bytes := read("?turns=10")
			if reads > 4 || bytes*100 > all*8 {
				t.Errorf("the newest ten took %d reads, and %d of %d bytes", reads, bytes, all)
			}
			equal(t, "user 190", brief(paged)[2])
			for paged[0].Type == ndjson.TypeEarlier {
				page, reads, _ := read("?turns=45&before=" + string(paged[0].Cursor))
				rest, _, _ := read("?turns=45&before=" + string(paged[0].Cursor) + "&cursor=" + string(page[7].Cursor))
				equal(t, brief(page[8:]), brief(rest))
				equal(t, true, reads <= 3)
				paged = append(page, paged[1:]...)
			}
			equal(t, brief(whole), brief(paged))
		})
	}
}

func TestOutageIsToldOfAndSoIsItsEnd(t *testing.T) {
	for _, share := range []bool{false, true} {
		var down atomic.Bool
		fault := func(streamtest.Op) (f streamtest.Fault) {
			if down.Load() {
				f.Status = 503
			}
			return f
		}
		inWorldWith(t, streamtest.Options{Agent: func(t *streamtest.Turn) { t.Wait(time.Hour) }, Fault: fault}, func(w *world) {
			s := w.serve(handlerFor(w.session(share), ndjson.HandlerOptions{}))
			r := s.post(hi)
			r.until(ndjson.TypeTurnStart)
			w.fake.Drop(streamtest.DropReset) // a mere drop is not an outage
			time.Sleep(4 * time.Second)
			down.Store(true)
			w.fake.Drop(streamtest.DropReset)
			equal(t, []string{"status upstream_down"}, brief(r.until(ndjson.TypeStatus)))
			equal(t, 9*time.Second, time.Since(w.began))
			time.AfterFunc(3*time.Minute, func() { down.Store(false) })
			equal(t, []string{"status upstream_up"}, brief(r.until(ndjson.TypeStatus)))

			// A reader that missed that line asks for it.
			began := time.Now()
			equal(t, []string{"status upstream_up"}, brief(s.do(http.MethodGet, "?report=1&cursor="+string(r.Cursor()), "").until(ndjson.TypeStatus)))
			equal(t, 0, time.Since(began))
		})
	}
}

// eventSource reads as a browser's does, but takes only so many frames of each response.
func (s site) eventSource(query string, frames int) (lines []ndjson.Line, status int) {
	for id := ""; ; {
		r := s.do(http.MethodGet, query, "", "Accept", "text/event-stream", "Last-Event-ID", id)
		if r.StatusCode != http.StatusOK || r.Header.Get("Content-Type") != "text/event-stream" {
			return lines, r.StatusCode
		}
		for scanner, n := bufio.NewScanner(r.Body), 0; n < frames && scanner.Scan(); {
			var line ndjson.Line
			switch name, value, _ := strings.Cut(scanner.Text(), ": "); name {
			case "id":
				id = value
			case "data":
				if err := json.Unmarshal([]byte(value), &line); err != nil {
					s.Fatal(err)
				}
				if line.Type != ndjson.TypeHeartbeat && line.Type != ndjson.TypeSegmentEnd {
					lines, n = append(lines, line), n+1
				}
			}
		}
		r.Body.Close()
	}
}

func TestEventSourceHasEachLineOnceAndStops(t *testing.T) {
	triple := func(_ stream.Event, lines []ndjson.Line) []ndjson.Line { return slices.Repeat(lines, 3) }
	for _, frames := range []int{1, 2, 4, 100} {
		inWorld(t, slowAgent, func(w *world) {
			opts := ndjson.HandlerOptions{Map: triple}
			whole := w.serve(w.handler(opts))
			whole.post(hi).Body.Close()
			opts.Segment = 25 * time.Second
			lines, status := w.serve(w.handler(opts)).eventSource("", frames)
			equal(t, brief(whole.get("").withEdges().rest()), brief(lines))
			equal(t, 204, status)
		})
	}
}

func TestEventSourceGoesOnAfterAPassingFailureOnly(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		statuses := []int{503, 401}
		s := w.serve(ndjson.NewHandler(func(*http.Request) (_ *stream.Session, err error) {
			err, statuses = &ndjson.Refusal{Status: statuses[0]}, statuses[1:]
			return nil, err
		}, nil))
		lines, status := s.eventSource("", 100)
		equal(t, []any{[]string{"error refused"}, 401}, []any{brief(lines), status})
	})
}

func TestPostCanBeAnsweredInEvents(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		body, _ := io.ReadAll(w.serve(w.handler(ndjson.HandlerOptions{})).do(http.MethodPost, "", hi, "Accept", "text/event-stream").Body)
		equal(t, []int{5, 5}, []int{strings.Count(string(body), "\ndata: {"), strings.Count(string(body), "}\n\n")})
	})
}
