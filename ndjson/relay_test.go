package ndjson_test

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

const hi = `{"message":"hi"}`

var slowTurn = []string{"user hi", "text one", "text two", "done end_turn"}

func eachProtocol(t *testing.T, agent func(*streamtest.Turn), test func(*world, *http.Server)) {
	for _, name := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(name, func(t *testing.T) {
			var protocols http.Protocols
			protocols.SetHTTP1(name == "HTTP/1.1")
			protocols.SetUnencryptedHTTP2(name == "HTTP/2.0")
			inWorld(t, agent, func(w *world) { test(w, &http.Server{Protocols: &protocols}) })
		})
	}
}

func TestServerTimeoutsDoNotCutTheRelay(t *testing.T) {
	eachProtocol(t, slowAgent, func(w *world, server *http.Server) {
		server.ReadTimeout, server.WriteTimeout = 2*time.Second, 2*time.Second
		server.Handler = w.handler(ndjson.HandlerOptions{WriteTimeout: time.Second})
		r := w.serveWith(server).post(hi)
		equal(w.T, slowTurn, brief(r.rest()))
		equal(w.T, true, strings.HasSuffix(w.Name(), r.Proto))
	})
}

func TestHeartbeatsFillSilence(t *testing.T) {
	inWorld(t, slowAgent, func(w *world) {
		r := w.serve(w.handler(ndjson.HandlerOptions{})).post(hi)
		r.until(ndjson.TypeText)
		r.until(ndjson.TypeHeartbeat)
		r.until(ndjson.TypeHeartbeat)
		equal(t, 10*time.Second, time.Since(w.began))
		equal(t, []string{ndjson.ContentType, "no"}, []string{r.Header.Get("Content-Type"), r.Header.Get("X-Accel-Buffering")})
	})
}

func TestSegmentEndsOnTimeWhileTheUpstreamIsSilent(t *testing.T) {
	inWorld(t, slowAgent, func(w *world) {
		s := w.serve(w.handler(ndjson.HandlerOptions{Segment: 25 * time.Second}))
		first := s.post(hi)
		equal(t, []string{"user hi", "text one", "segment_end"}, brief(first.rest()))
		equal(t, 25*time.Second, time.Since(w.began))

		empty := s.get(first.Cursor())
		equal(t, []string{"segment_end"}, brief(empty.rest()))
		equal(t, first.Cursor(), empty.Cursor())

		final := s.get(empty.Cursor())
		equal(t, slowTurn[2:], brief(final.rest()))
		equal(t, slowTurn[3:], brief(s.get(final.Cursor()).rest()))
		equal(t, slowTurn, brief(s.get("").rest()))
	})
}

// gzipWriter is middleware of the usual kind: it can flush, and has no Unwrap.
type gzipWriter struct {
	http.ResponseWriter
	zip *gzip.Writer
}

func (w gzipWriter) Write(p []byte) (int, error) { return w.zip.Write(p) }

func (w gzipWriter) Flush() {
	_ = w.zip.Flush()
	w.ResponseWriter.(http.Flusher).Flush()
}

func gzipped(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		zip := gzip.NewWriter(w)
		defer zip.Close()
		next.ServeHTTP(gzipWriter{w, zip}, r)
	})
}

func TestGzipMiddlewareDoesNotHoldLinesBack(t *testing.T) {
	inWorld(t, slowAgent, func(w *world) {
		r := w.serve(gzipped(w.handler(ndjson.HandlerOptions{}))).post(hi)
		r.until(ndjson.TypeText)
		equal(t, []any{time.Duration(0), true}, []any{time.Since(w.began), r.Uncompressed})
		equal(t, slowTurn[2:], brief(r.rest()))
	})
}

func TestWriteTimeoutThatCannotBeLiftedBecomesASegment(t *testing.T) {
	inWorld(t, slowAgent, func(w *world) {
		s := w.serveWith(&http.Server{Handler: gzipped(w.handler(ndjson.HandlerOptions{})), WriteTimeout: 20 * time.Second})
		equal(t, []string{"user hi", "text one", "segment_end"}, brief(s.post(hi).rest()))
	})
}

func TestWriterThatCannotFlushIsAClearError(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		r := w.serve(http.TimeoutHandler(w.handler(ndjson.HandlerOptions{}), time.Minute, "")).post(hi)
		equal(t, []any{500, []string{"error cannot_flush"}, 0}, []any{r.StatusCode, brief(r.rest()), w.api.Stats().Sends})
	})
}

func TestShutdownEndsEachResponseAtOnce(t *testing.T) {
	eachProtocol(t, slowAgent, func(w *world, server *http.Server) {
		server.Handler = w.handler(ndjson.HandlerOptions{})
		s := w.serveWith(server)
		poster := s.post(hi)
		poster.until(ndjson.TypeText)
		viewer := s.get("")
		viewer.until(ndjson.TypeText)

		stopped := make(chan error)
		go func() { stopped <- server.Shutdown(w.Context()) }()
		equal(w.T, []string{"segment_end", "segment_end"}, brief(append(poster.rest(), viewer.rest()...)))
		equal(w.T, 0, time.Since(w.began))
		poster.Body.Close()
		viewer.Body.Close()
		equal(w.T, nil, <-stopped)
		equal(w.T, slowTurn[2:], brief(w.serve(w.handler(ndjson.HandlerOptions{})).get(poster.Cursor()).rest()))
	})
}

func TestAnotherReplicaFinishesTheTurn(t *testing.T) {
	inWorld(t, slowAgent, func(w *world) {
		doomed := w.serve(w.handler(ndjson.HandlerOptions{}))
		r := doomed.post(hi)
		r.until(ndjson.TypeText)
		doomed.kill()
		if _, err := r.Next(); !errors.Is(err, ndjson.ErrCut) {
			t.Errorf("got %v", err)
		}
		equal(t, slowTurn[2:], brief(w.serve(w.handler(ndjson.HandlerOptions{})).get(r.Cursor()).rest()))
		equal(t, 1, w.api.Stats().Sends)
	})
}

func TestBrowserLeavingInterruptsAndLeaksNothing(t *testing.T) {
	eachProtocol(t, slowAgent, func(w *world, server *http.Server) {
		server.Handler = w.handler(ndjson.HandlerOptions{})
		s := w.serveWith(server)
		r := s.post(hi)
		r.until(ndjson.TypeText)
		r.Body.Close()
		synctest.Wait()
		equal(w.T, 0, w.api.Stats().OpenStreams)
		equal(w.T, slowTurn, brief(s.get("").rest()))
	})
}

func TestSendIsNeverLeftHalfDone(t *testing.T) {
	slowSend := streamtest.Fault{Status: 429, Header: http.Header{"Retry-After": {"4"}}}
	t.Run("by a segment's end", func(t *testing.T) {
		inWorld(t, slowAgent, func(w *world) {
			w.api.Inject(streamtest.OpSend, slowSend)
			r := w.serve(w.handler(ndjson.HandlerOptions{Segment: time.Second})).post(hi)
			lines := brief(r.rest())
			equal(t, []string{"user hi", "segment_end"}, []string{lines[0], lines[len(lines)-1]})
			equal(t, 96, len(r.Cursor()))
		})
	})
	for _, body := range []string{hi, `{"interrupt":true}`} {
		t.Run("by a disconnect", func(t *testing.T) {
			inWorld(t, nil, func(w *world) {
				w.api.Inject(streamtest.OpSend, slowSend)
				ctx, cancel := context.WithTimeout(w.Context(), time.Second)
				defer cancel()
				if resp, err := w.serve(w.handler(ndjson.HandlerOptions{})).request(ctx, http.MethodPost, "", body); err == nil {
					resp.Body.Close()
					t.Fatal("the request was meant to be abandoned")
				}
				time.Sleep(5 * time.Second)
				equal(t, []any{true, 0}, []any{len(w.fake.Log()) > 0, w.api.Stats().OpenStreams})
			})
		})
	}
}

func TestClientThatStopsReadingIsDropped(t *testing.T) {
	flood := func(t *streamtest.Turn) {
		for range 100 {
			t.Say(strings.Repeat("a", 100<<10))
		}
		t.Wait(time.Hour)
	}
	eachProtocol(t, flood, func(w *world, server *http.Server) {
		session, relayed := w.session(false), make(chan error)
		server.Handler = http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			relayed <- ndjson.Relay(rw, r, func(ctx context.Context) iter.Seq2[stream.Event, error] {
				return session.Turn(ctx, stream.Message("hi"))
			}, nil)
		})
		w.serveWith(server).post("")
		if err := <-relayed; !errors.Is(err, os.ErrDeadlineExceeded) {
			w.Errorf("got %v", err)
		}
		synctest.Wait()
		equal(w.T, []any{30 * time.Second, 0}, []any{time.Since(w.began), w.api.Stats().OpenStreams})
	})
}

func TestFailures(t *testing.T) {
	for _, tc := range []struct {
		err    error
		status int
		line   string
	}{
		{&stream.APIError{Status: 401, Message: "SECRET"}, 502, "upstream_error false"},
		{&stream.APIError{Status: 400, Message: "SECRET"}, 422, "rejected false"},
		{&stream.APIError{Status: 429}, 503, "rate_limited true"},
		{&stream.APIError{Status: 529}, 502, "upstream_unavailable true"},
		{stream.ErrUnreachable, 502, "upstream_unavailable true"},
		{errors.Join(stream.ErrUnknownOutcome, &stream.APIError{Status: 500}), 502, "send_unknown false"},
		{stream.ErrCursor, 400, "bad_cursor false"},
		{stream.ErrDeleted, 404, "session_deleted false"},
		{stream.ErrTimeLimit, 504, "time_limit true"},
		{fmt.Errorf("SECRET: %w", &ndjson.Refusal{Status: 402}), 402, "refused false"},
		{errors.New("SECRET"), 500, "internal false"},
	} {
		for _, late := range []bool{false, true} {
			recorder := httptest.NewRecorder()
			err := ndjson.Relay(recorder, httptest.NewRequest(http.MethodGet, "/", nil), func(context.Context) iter.Seq2[stream.Event, error] {
				return func(yield func(stream.Event, error) bool) {
					_ = (!late || yield(stream.Event{Type: "agent.thinking"}, nil)) && yield(stream.Event{}, tc.err)
				}
			}, nil)
			leaked := strings.Contains(recorder.Body.String(), "SECRET")
			closing := reply{Decoder: ndjson.NewDecoder(recorder.Body), t: t}.until(ndjson.TypeError)
			line := closing[len(closing)-1]
			equal(t, []any{map[bool]int{false: tc.status, true: 200}[late], tc.line, false, true},
				[]any{recorder.Code, fmt.Sprint(line.Code, " ", line.Retryable), leaked, errors.Is(err, tc.err)})
		}
	}
}
