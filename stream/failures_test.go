package stream_test

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// answering has a gateway answer in the API's place, where answer returns a response.
func answering(answer func(*http.Request) *http.Response) func(*stream.Config) {
	return through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if resp := answer(r); resp != nil {
			return resp, nil
		}
		return next.RoundTrip(r)
	})
}

func TestListThatMakesNoSenseIsAClearError(t *testing.T) {
	for cause, body := range map[string]string{`no "data"`: `{"message":"ok","n":%d}`, "in a row were empty": `{"data":[],"next_page":"p%d"}`} {
		inWorld(t, streamtest.Options{}, func(w *world) {
			lists := 0
			_, err := collect(t, w.connect(answering(func(r *http.Request) *http.Response {
				if !strings.HasSuffix(r.URL.Path, "/events") {
					return nil
				}
				lists++
				return canned(200, "application/json", fmt.Sprintf(body, lists))
			})).Events(w.Context()))
			if err == nil || !strings.Contains(err.Error(), cause) || lists < 2 || lists > 50 {
				t.Errorf("after %d lists: got %v, want %q", lists, err, cause)
			}
			equal(t, cause != `no "data"`, errors.Is(err, backfill.ErrPageLoop))
		})
	}
}

func TestGatewaysOwn404IsRetriedOnceTheAPIHasAnswered(t *testing.T) {
	for _, answeredFirst := range []bool{true, false} {
		inWorld(t, streamtest.Options{}, func(w *world) {
			w.emit(running)
			w.after(15*time.Second, func() {
				w.fake.Drop(streamtest.DropEOF)
				w.emit(message("in the gap"), idle("end_turn"))
			})
			began := time.Now()
			got, err := collect(t, w.connect(answering(func(*http.Request) *http.Response {
				if at := time.Since(began); !answeredFirst || at >= 15*time.Second && at < 18*time.Second {
					return canned(404, "text/plain", "404 page not found")
				}
				return nil
			})).Events(w.Context()))
			if answeredFirst {
				w.wantLog(got)
			}
			equal(t, []any{answeredFirst, false}, []any{err == nil, errors.Is(err, stream.ErrDeleted)})
			w.wantWithin(25 * time.Second)
		})
	}
}

func TestStreamThatIsCompressedUnasked(t *testing.T) {
	compress := func(encoding string) func(*stream.Config) {
		return through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			resp, err := next.RoundTrip(r)
			if err == nil && strings.HasSuffix(r.URL.Path, "/stream") {
				plain := resp.Body
				zipped, pipe := io.Pipe()
				go func() {
					_, err := io.Copy(flushing{gzip.NewWriter(pipe)}, plain)
					pipe.CloseWithError(err)
				}()
				resp.Body = readCloser{zipped, func() error { return errors.Join(zipped.Close(), plain.Close()) }}
				resp.Header.Set("Content-Encoding", encoding)
			}
			return resp, err
		})
	}
	inWorld(t, streamtest.Options{}, func(w *world) {
		equal(t, plainTurn, types(w.all(w.connect(compress("gzip")).Turn(w.Context(), stream.Message("hi")))))
		if _, err := collect(t, w.connect(compress("br")).Events(w.Context(), stream.Follow())); err == nil || !strings.Contains(err.Error(), `Content-Encoding "br"`) {
			t.Errorf("got %v", err)
		}
		w.wantWithin(0)
	})
}

type flushing struct{ *gzip.Writer }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.Writer.Write(p)
	return n, errors.Join(err, f.Flush())
}

func TestSpendCapEndsAtOnce(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		session := w.connect(answering(func(*http.Request) *http.Response {
			return canned(429, "application/json", `{"type":"error","error":{"type":"rate_limit_error","message":"spend limit","details":{"error_code":"enforced_spend_limit_reached"}}}`)
		}))
		_, readErr := collect(t, session.Events(w.Context()))
		_, sendErr := session.Send(w.Context(), stream.Message("hi"))
		equal(t, []int{429, 429}, []int{statusOf(readErr), statusOf(sendErr)})
		w.wantWithin(0)
	})
}

func TestTimeLimitWrapsTheLastFailure(t *testing.T) {
	for _, adjust := range []func(*stream.Config){nil, share} {
		for _, failing := range []streamtest.Op{streamtest.OpStream, streamtest.OpList} {
			inWorld(t, streamtest.Options{Fault: func(op streamtest.Op) (fault streamtest.Fault) {
				if op == failing || op == streamtest.OpList {
					fault.Status = 503
				}
				return fault
			}}, func(w *world) {
				_, err := collect(t, w.connect(adjust).Events(w.Context()))
				equal(t, []any{true, 503}, []any{errors.Is(err, stream.ErrTimeLimit), statusOf(err)})
			})
		}
	}
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestNoCursorHoldsTheHistoryInMemory(t *testing.T) {
	for _, count := range []uint32{math.MaxUint32, 1 << 20} {
		inWorld(t, streamtest.Options{PageLimit: 10}, func(w *world) {
			const events, size = 200, 128 << 10
			for range events {
				w.emit(message(strings.Repeat("a", size)))
			}
			w.emit(idle("end_turn"))
			time.Sleep(time.Hour)
			before, most := heapInUse(), int64(0)
			session := w.connect(answering(func(r *http.Request) *http.Response {
				if strings.HasSuffix(r.URL.Path, "/events") && w.server.Stats().Lists%10 == 9 {
					most = max(most, heapInUse()-before)
				}
				return nil
			}))
			n := 0
			for _, err := range session.Events(w.Context(), stream.After(forge(w.fake.ID, mark{Newest: math.MaxInt64, Count: count}))) {
				if n++; err != nil {
					t.Fatal(err)
				}
			}
			if n != events+1 || most > events*size/2 {
				t.Errorf("count %d: %d events, and the heap grew by %d bytes", count, n, most)
			}
		})
	}
}

func TestPendingEndsWithClose(t *testing.T) {
	inWorld(t, streamtest.Options{Fault: func(streamtest.Op) streamtest.Fault { return streamtest.Fault{Status: 429} }}, func(w *world) {
		client := w.client(nil)
		w.after(time.Minute, client.Close)
		if _, err := client.Session(w.fake.ID).Pending(w.Context(), ""); !errors.Is(err, stream.ErrClosed) {
			t.Errorf("got %v", err)
		}
	})
}
