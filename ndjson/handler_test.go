package ndjson_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

func TestBadRequestsNameTheCauseAndReachNothing(t *testing.T) {
	for _, tc := range []struct {
		method, query, body string
		header              []string
		status              int
		cause               string
	}{
		{"DELETE", "", "", nil, 405, "GET or POST"},
		{"GET", "?cursor=nonsense", "", nil, 400, "cursor"},
		{"GET", "?cursor=%zz", "", nil, 400, "query"},
		{"GET", "?turns=-1", "", nil, 400, `"turns"`},
		{"GET", "?follow=maybe", "", nil, 400, `"follow"`},
		{"GET", "?follow=1&before=x", "", nil, 400, `"before"`},
		{"GET", "?turns=1&before=x", "", nil, 400, "cursor"},
		{"GET", "?message_id=m", "", nil, 400, "redirect"},
		{"POST", "?message_id=" + strings.Repeat("m", 201), hi, nil, 400, "200 bytes"},
		{"POST", "", `{"attachments":[{"name":"a.exe","media_type":"application/x-msdownload","data":"TVo="}]}`, nil, 400, `"a.exe" is not of a type`},
		{"POST", "", `{"attachments":[{"media_type":"image/png","data":"?"}]}`, nil, 400, `"1" has "data" that is not base64`},
		{"POST", "", `{"attachments":[{"media_type":"image/png","url":"https://a.test"}]}`, nil, 400, "is empty"},
		{"POST", "", `{"attachments":[{"media_type":"text/plain","data":"/w=="}]}`, nil, 400, "UTF-8"},
		{"POST", "", `{"attachments":[{"media_type":"image/png","data":"` + strings.Repeat("AAAA", 1001) + `"}]}`, nil, 413, "over 3000 bytes"},
		{"POST", "", `{"attachments":[{"media_type":"image/png","data":"` + strings.Repeat("AAAA", 2000) + `"}]}`, nil, 413, "3000 of attachments"},
		{"POST", "", `{"attachments":[` + strings.Repeat("{},", 20) + `{}]}`, nil, 413, "20 attachments"},
		{"POST", "", `{"attachments":"a.png"}`, nil, 400, `"attachments" cannot be`},
		{"POST", "", hi, []string{"Sec-Fetch-Site", "cross-site"}, 403, "Cross-site"},
		{"POST", "", hi, []string{"Origin", "https://other.test"}, 403, "Cross-site"},
		{"POST", "", `{"message":"` + strings.Repeat("a", 2000) + `"}`, nil, 413, "1000 bytes"},
		{"POST", "", "", nil, 400, "JSON object"},
		{"POST", "", hi + hi, nil, 400, "JSON object"},
		{"POST", "", `{"message":7}`, nil, 400, `"message" cannot be a JSON number`},
		{"POST", "", `{"message":" "}`, nil, 400, "empty"},
		{"POST", "", `{"message":"hi","interrupt":true}`, nil, 400, "exactly one"},
		{"POST", "", `{"events":[{"type":"system.message"}]}`, nil, 400, "exactly one"},
		{"POST", "", `{"confirm":{"id":"c"}}`, nil, 400, `"allow"`},
		{"POST", "", `{"tool_result":{"id":"c","text":"x"}}`, nil, 403, "tool_result"},
	} {
		inWorld(t, nil, func(w *world) {
			r := w.serve(w.handler(ndjson.HandlerOptions{MaxBody: 1000, MaxAttachments: 3000})).do(tc.method, tc.query, tc.body, tc.header...)
			if line := r.rest()[0]; r.StatusCode != tc.status || !strings.Contains(line.Message, tc.cause) {
				t.Errorf("%.80v: got %d %q", tc, r.StatusCode, line.Message)
			}
			equal(t, streamtest.Stats{}, w.api.Stats())
		})
	}
}

func TestNullIsAbsentAndOtherFieldsStayBehind(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		other := w.api.NewSession()
		body := `{"message":"hi","interrupt":null,"confirm":null,"session_id":"` + other.ID + `"}` + "\r\n"
		r := w.serve(w.handler(ndjson.HandlerOptions{})).do(http.MethodPost, "?session_id="+other.ID, body)
		equal(t, []string{"user hi", "text You said: hi", "done end_turn"}, brief(r.rest()))
		equal(t, 0, len(other.Log()))
	})
}

func TestResolveRefusesInPrivate(t *testing.T) {
	for status, refusal := range map[int]error{401: fmt.Errorf("SECRET: %w", &ndjson.Refusal{Status: 401}), 500: errors.New("SECRET")} {
		inWorld(t, nil, func(w *world) {
			var log bytes.Buffer
			s := w.serve(ndjson.NewHandler(func(*http.Request) (*stream.Session, error) { return nil, refusal },
				&ndjson.HandlerOptions{Logger: slog.New(slog.NewTextHandler(&log, nil))}))
			for _, r := range []reply{s.get(""), s.post(hi), s.post(`{"interrupt":true}`)} {
				body, _ := io.ReadAll(r.Body)
				equal(t, []any{status, false}, []any{r.StatusCode, bytes.Contains(body, []byte("SECRET"))})
			}
			time.Sleep(time.Second)
			equal(t, status == 500, strings.Contains(log.String(), "SECRET"))
		})
	}
}

func TestPromptIsBuiltOnTheServer(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		s := w.serve(w.handler(ndjson.HandlerOptions{Prompt: func(r *http.Request) (stream.Input, error) {
			if topic := r.FormValue("topic"); topic != "" {
				return stream.Message("Research " + topic), nil
			}
			return stream.Input{}, &ndjson.Refusal{Status: 400, Message: "topic is required"}
		}}))
		equal(t, "user Research bees", brief(s.do(http.MethodPost, "", "topic=bees", "Content-Type", "application/x-www-form-urlencoded").rest())[0])
		equal(t, "topic is required", s.post(hi).rest()[0].Message)
		equal(t, 204, s.post(`{"interrupt":true}`).StatusCode)
	})
}

func TestAnswersShowInTheOpenResponse(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Say(fmt.Sprint(t.Use(0, streamtest.Tool{Name: "bash", Ask: true}), t.Use(0, streamtest.Tool{Name: "mine", Input: `{"a":1}`, Custom: true})))
	}
	inWorld(t, agent, func(w *world) {
		s := w.serve(w.handler(ndjson.HandlerOptions{ToolResults: true}))
		r := s.post(hi)
		confirm := r.until(ndjson.TypeAction)[1]
		equal(t, 204, s.post(`{"confirm":{"id":"`+confirm.ID+`","allow":false,"reason":"no"}}`).StatusCode)
		lines := r.until(ndjson.TypeAction)
		equal(t, []string{"status answered", "status tool_result", "action custom_tool"}, brief(lines))
		equal(t, `{"a":1}`, string(lines[2].Input))
		equal(t, 204, s.post(`{"tool_result":{"id":"`+lines[2].ID+`","text":"42"}}`).StatusCode)
		equal(t, []string{"status tool_result", "text [{false no}] [{true 42}]", "done end_turn"}, brief(r.rest()))
	})
}

func TestCustomCallIsAnActionOnlyOnceItIsAllowed(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Use(0, streamtest.Tool{Name: "denied", Custom: true, Denied: true}, streamtest.Tool{Name: "refused", Custom: true, Denied: true, NoPermission: true})
		t.Use(0, streamtest.Tool{Name: "old", Custom: true, NoPermission: true}, streamtest.Tool{Name: "older", Custom: true, NoPermission: true})
		t.Use(0, streamtest.Tool{Name: "asks", Input: `{"a":1}`, Custom: true, Ask: true})
	}
	inWorld(t, agent, func(w *world) {
		s := w.serve(w.handler(ndjson.HandlerOptions{ToolResults: true}))
		r := s.post(hi)
		next := func(r reply, want string) ndjson.Line {
			lines := r.until(ndjson.TypeAction)
			line := lines[len(lines)-1]
			equal(t, want, line.Kind+" "+line.Name)
			return line
		}
		answer := func(line ndjson.Line) {
			equal(t, 204, s.post(`{"tool_result":{"id":"`+line.ID+`","text":"42"}}`).StatusCode)
		}
		old, older := next(r, "custom_tool old"), next(r, "custom_tool older")
		answer(old)
		answer(older)
		confirm := next(r, "confirm asks")
		r.Body.Close()

		// Hours later, the call is far below the floor of the cursor that the tab resumes from.
		for range 3 {
			time.Sleep(time.Hour)
			w.fake.Emit(`{"type":"session.error"}`)
		}
		var cursor stream.Cursor
		for r, n := s.get(confirm.Cursor), 0; n < 3; n++ {
			lines := r.until(ndjson.TypeStatus)
			cursor = lines[len(lines)-1].Cursor
		}
		equal(t, 204, s.post(`{"confirm":{"id":"`+confirm.ID+`","allow":true}}`).StatusCode)
		r = s.get(cursor)
		run := next(r, "custom_tool asks")
		equal(t, []string{confirm.ID, `{"a":1}`}, []string{run.ID, string(run.Input)})
		answer(run)
		equal(t, []string{"status tool_result", "done end_turn"}, brief(r.rest()))
	})
}

func typist(t *streamtest.Turn) { t.SaySlowly("a b c d", 10*time.Second) }

func TestInterruptDiscardsThePreview(t *testing.T) {
	inWorld(t, typist, func(w *world) {
		s := w.serve(w.handler(ndjson.HandlerOptions{Previews: true}))
		r := s.post(hi)
		delta := r.until(ndjson.TypeDelta)[1]
		s.post(`{"interrupt":true}`)
		lines := r.rest()
		equal(t, []string{"status interrupted", "discard", "done end_turn"}, brief(lines))
		equal(t, []string{delta.ID, ""}, []string{lines[1].ID, string(delta.Cursor)})
	})
}

func TestSharedPreviewGoesOnInTheNextSegment(t *testing.T) {
	inWorld(t, typist, func(w *world) {
		s := w.serve(handlerFor(w.session(true), ndjson.HandlerOptions{Previews: true, Segment: 15 * time.Second}))
		first := s.post(hi)
		equal(t, []string{"user hi", "delta a", "delta b", "segment_end"}, brief(first.rest()))
		equal(t, []string{"discard", "delta a", "delta b", "delta c"}, brief(s.get(first.Cursor()).rest())[:4])
		equal(t, 1, w.api.Stats().Reads())
	})
}

func TestTimeLimitIsARetryableError(t *testing.T) {
	inWorld(t, slowAgent, func(w *world) {
		s := w.serve(w.handler(ndjson.HandlerOptions{TimeLimit: 40 * time.Second}))
		r := s.post(hi)
		equal(t, []string{"user hi", "text one", "error time_limit"}, brief(r.rest()))
		equal(t, slowTurn[2:], brief(s.get(r.Cursor()).rest()))
	})
}

func TestScriptIsServedAndCached(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		s := w.serve(ndjson.Script())
		r := s.get("")
		body, _ := io.ReadAll(r.Body)
		equal(t, []any{"text/javascript; charset=utf-8", true}, []any{r.Header.Get("Content-Type"), bytes.Contains(body, []byte("export async function* read"))})
		equal(t, 304, s.do(http.MethodGet, "", "", "If-None-Match", r.Header.Get("ETag")).StatusCode)
	})
}
