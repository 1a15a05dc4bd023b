package ndjson_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

const stop = `{"interrupt":true}`

// replicas returns two sites that share a Store.
func (w *world) replicas(opts ndjson.HandlerOptions) (a, b site) {
	w.store = stream.NewMemoryStore()
	return w.serve(w.handler(opts)), w.serve(w.handler(opts))
}

// postLater posts from another goroutine, and returns once that is waiting.
func (s site) postLater(query, body string) (wait func() reply) {
	replies := make(chan reply, 1)
	go func() { replies <- s.do(http.MethodPost, query, body) }()
	synctest.Wait()
	return func() reply { return <-replies }
}

func TestRepeatedPostFollowsTheFirstOnesTurn(t *testing.T) {
	inWorld(t, slowAgent, func(w *world) {
		a, b := w.replicas(ndjson.HandlerOptions{})
		w.api.Inject(streamtest.OpSend, streamtest.Fault{Delay: 2 * time.Second})
		first, atOnce := a.postLater("?message_id=m", hi), b.postLater("?message_id=m", hi)
		first().Body.Close()
		equal(t, slowTurn, brief(atOnce().rest()))
		equal(t, slowTurn, brief(a.do(http.MethodPost, "", hi, "Idempotency-Key", "m").rest()))
		equal(t, []string{"error id_reused"}, brief(b.do(http.MethodPost, "?message_id=m", `{"message":"other"}`).rest()))
		equal(t, 1, w.api.Stats().Sends)
	})
}

func TestRepeatOfAStoppedMessageIsNotSent(t *testing.T) {
	inWorld(t, slowAgent, func(w *world) {
		a, b := w.replicas(ndjson.HandlerOptions{})
		w.api.Inject(streamtest.OpStream, streamtest.Fault{Delay: 2 * time.Second})
		first := a.postLater("?message_id=m", hi)
		b.post(stop)
		equal(t, []string{"error stopped", "error stopped"}, brief(append(first().rest(), b.do(http.MethodPost, "?message_id=m", hi).rest()...)))
		equal(t, 0, w.count("user.message"))
		equal(t, slowTurn, brief(b.do(http.MethodPost, "?message_id=n", hi).rest()))
	})
}

func TestMessageWaitsForTheServersToolsAndNoOthers(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		if t.Message != "hi" {
			t.Use(0, streamtest.Tool{Name: t.Message, Custom: true})
		}
	}
	inWorld(t, agent, func(w *world) {
		dead, slow := w.serve(w.handler(ndjson.HandlerOptions{})), func(context.Context, stream.ToolCall) (any, error) {
			time.Sleep(20 * time.Second)
			return "ok", nil
		}
		s := w.serve(w.handler(ndjson.HandlerOptions{Tools: map[string]stream.ToolFunc{"ours": slow}}))
		dead.post(`{"message":"ours"}`).until(ndjson.TypeAction)
		synctest.Wait()
		equal(t, []string{"user hi", "done end_turn"}, brief(s.do(http.MethodPost, "?message_id=m", hi).rest()))
		dead.post(`{"message":"theirs"}`).until(ndjson.TypeAction)
		synctest.Wait()
		equal(t, "A tool call is waiting. Answer it, or stop the turn, first.", s.post(hi).rest()[0].Message)
	})
}

func TestRepeatedStopOrAnswerIsSentOnce(t *testing.T) {
	inWorld(t, func(t *streamtest.Turn) { t.Use(time.Hour, streamtest.Tool{Name: "bash", Ask: true}) }, func(w *world) {
		a, b := w.replicas(ndjson.HandlerOptions{})
		lines := a.post(hi).until(ndjson.TypeAction)
		for i, body := range []string{`{"confirm":{"id":"` + lines[len(lines)-1].ID + `","allow":true}}`, stop} {
			query := fmt.Sprint("?message_id=", i)
			w.api.Inject(streamtest.OpSend, streamtest.Fault{Status: 403}, streamtest.Fault{Delay: 2 * time.Second})
			refused, first, atOnce := a.do(http.MethodPost, query, body), a.postLater(query, body), b.postLater(query, body)
			equal(t, []int{502, 204, 204, 204}, []int{refused.StatusCode, first().StatusCode, atOnce().StatusCode, b.do(http.MethodPost, query, body).StatusCode})
		}
		equal(t, true, time.Since(w.began) <= 2*(2*time.Second+250*time.Millisecond))
		equal(t, []int{1, 1}, []int{w.count("user.tool_confirmation"), w.count("user.interrupt")})
	})
}

// A recorder is a Store that notes what this package's records hold, with the owners left out.
type recorder struct {
	stream.Store
	written sync.Map
}

func (r *recorder) CompareAndSwap(ctx context.Context, key, old, value string, ttl time.Duration) (string, error) {
	if kind := regexp.MustCompile(`:(turn|stop|control):`).FindString(key); kind != "" && value != "" {
		r.written.Store(fmt.Sprint(kind, regexp.MustCompile(`"[\w-]{16,}"`).ReplaceAllString(value, "…"), " ", ttl), nil)
	}
	return r.Store.CompareAndSwap(ctx, key, old, value, ttl)
}

func TestRelaysRecordsAreVersion1(t *testing.T) {
	inWorld(t, slowAgent, func(w *world) {
		store := &recorder{Store: stream.NewMemoryStore()}
		w.store = store
		s := w.serve(w.handler(ndjson.HandlerOptions{OnTurn: func(context.Context, *stream.Session, stream.Cursor) {}}))
		s.post(hi).until(ndjson.TypeText)
		s.do(http.MethodPost, "?message_id=s", stop)
		time.Sleep(time.Second)
		var got []string
		for record := range store.written.Range {
			got = append(got, record.(string))
		}
		slices.Sort(got)
		equal(t, []string{
			`:control:{"v":1,"owner":…} 10m0s`, `:control:{"v":1} 10m0s`, `:stop:{"v":1,"owner":…} 10m0s`, `:turn:{"v":1,"owner":…} 96h0m0s`,
		}, got)
	})
}

func TestRepeatIsSafeUnlessTheProcessHasForgotten(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		forgetful := w.serve(w.handler(ndjson.HandlerOptions{}))
		lasting, _ := w.replicas(ndjson.HandlerOptions{})
		time.Sleep(time.Second)
		ask := func(s site, age string) int { return s.do(http.MethodGet, "?message_id=m&age="+age, "").StatusCode }
		equal(t, []int{204, 409, 204}, []int{ask(forgetful, "900"), ask(forgetful, "1100"), ask(lasting, "1100")})
		equal(t, streamtest.Stats{}, w.api.Stats())
	})
}

func TestPromptThatChangesIsNotSentAgain(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		n := 0
		s := w.serve(w.handler(ndjson.HandlerOptions{Prompt: func(*http.Request) (stream.Input, error) {
			n++
			return stream.Message(fmt.Sprint(n)), nil
		}}))
		s.do(http.MethodPost, "?message_id=m", "x").rest()
		equal(t, []string{"error send_unknown"}, brief(s.do(http.MethodPost, "?message_id=m", "x").rest()))
		equal(t, 1, w.api.Stats().Sends)
	})
}

func TestStopKeepsAWaitingMessageFromBeingSent(t *testing.T) {
	for name, wait := range map[string]func(*world){
		"for its stream, briefly": func(w *world) { w.api.Inject(streamtest.OpStream, streamtest.Fault{Delay: 100 * time.Millisecond}) },
		"for its stream":          func(w *world) { w.api.Inject(streamtest.OpStream, streamtest.Fault{Delay: 8 * time.Second}) },
		"to be tried again": func(w *world) {
			w.api.Inject(streamtest.OpSend, streamtest.Fault{Status: 429, Header: http.Header{"Retry-After": {"1"}}})
		},
	} {
		for _, query := range []string{"", "?message_id=m"} {
			t.Run(name+query, func(t *testing.T) {
				inWorld(t, nil, func(w *world) {
					a, b := w.replicas(ndjson.HandlerOptions{})
					wait(w)
					message := a.postLater(query, hi)
					equal(t, 204, b.post(stop).StatusCode)
					equal(t, []string{"error stopped"}, brief(message().rest()))
					equal(t, []any{0, true}, []any{w.count("user.message"), time.Since(w.began) <= time.Second})

					equal(t, 204, b.post(stop).StatusCode)
					equal(t, "done end_turn", last(brief(a.do(http.MethodPost, strings.Replace(query, "=m", "=next", 1), hi).rest())))
				})
			})
		}
	}
}

func last[T any](all []T) T { return all[len(all)-1] }

func TestStopThatOvertakesAMessageStillStopsItsTurn(t *testing.T) {
	inWorld(t, slowAgent, func(w *world) {
		s := w.serve(w.handler(ndjson.HandlerOptions{}))
		w.api.Inject(streamtest.OpSend, streamtest.Fault{Delay: 2 * time.Second})
		message := s.postLater("", hi)
		s.post(stop)
		equal(t, "done end_turn", last(brief(message().rest())))
		equal(t, 2*time.Second, time.Since(w.began))
	})
}

type brokenStore struct{}

func (brokenStore) CompareAndSwap(context.Context, string, string, string, time.Duration) (string, error) {
	return "", errors.New("down")
}

func TestStoreThatIsDownStopsOnlyMessagesWithAnID(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		w.store = brokenStore{}
		s := w.serve(w.handler(ndjson.HandlerOptions{}))
		line := last(s.do(http.MethodPost, "?message_id=m", hi).rest())
		equal(t, []any{"store_unavailable", true, 0}, []any{line.Code, line.Retryable, w.api.Stats().Sends})
		equal(t, "done end_turn", last(brief(s.post(hi).rest())))
		equal(t, 204, s.post(stop).StatusCode)
	})
}

func TestAttachmentsAreSentAndShown(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		s := w.serve(w.handler(ndjson.HandlerOptions{}))
		photo := base64.StdEncoding.EncodeToString(make([]byte, 5<<20-2))
		lines := s.post(`{"attachments":[{"name":"a.png","media_type":"IMAGE/PNG","data":"` + photo + `"},` +
			`{"name":"b.csv","media_type":"text/csv; charset=utf-8","data":"YSw="}]}`).rest()
		want := []relay.Attachment{{Kind: "image", MediaType: "image/png", Data: photo}, {Kind: "document", Name: "b.csv", MediaType: "text/plain"}}
		equal(t, want, lines[0].Attachments)
		equal(t, want, s.get("").rest()[0].Attachments)
		equal(t, true, strings.Contains(string(w.fake.Log()[2].Raw), `"data":"a,"`))

		refusing := w.serve(w.handler(ndjson.HandlerOptions{MaxAttachments: -1}))
		equal(t, "This endpoint takes no attachments.", refusing.post(`{"message":"hi","attachments":[{}]}`).rest()[0].Message)
	})
}

func TestSessionIsMadeOnlyForAMessage(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		var session *stream.Session
		s := w.serve(ndjson.NewHandler(func(r *http.Request) (*stream.Session, error) {
			if relay.NeedsSession(r) {
				session = w.session(false)
			}
			return session, nil
		}, nil))
		equal(t, 204, s.post(stop).StatusCode)
		equal(t, 404, s.post(`{"confirm":{"id":"c","allow":true}}`).StatusCode)
		equal(t, 400, s.post(`{"message":""}`).StatusCode)
		equal(t, []string{"done"}, brief(s.do(http.MethodGet, "?turns=10", "").rest()))
		equal(t, []string{"status no_session", "segment_end"}, brief(s.do(http.MethodGet, "?follow=1", "").rest()))
		equal(t, []any{true, streamtest.Stats{}}, []any{session == nil, w.api.Stats()})

		r := s.post(hi)
		equal(t, "done end_turn", last(brief(r.rest())))
		session = nil
		equal(t, []string{"error session_deleted"}, brief(s.get(r.Cursor()).rest()))
	})
}
