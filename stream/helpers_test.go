package stream_test

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

const (
	running = `{"type":"session.status_running"}`
	thought = `{"type":"agent.thinking"}`
)

func idle(reason string) string {
	return fmt.Sprintf(`{"type":"session.status_idle","stop_reason":{"type":%q}}`, reason)
}

func message(text string) string {
	return fmt.Sprintf(`{"type":"agent.message","content":[{"type":"text","text":%q}]}`, text)
}

// A world is a fake server with one session, in virtual time.
type world struct {
	*testing.T
	server  *streamtest.Server
	fake    *streamtest.Session
	session *stream.Session
}

func inWorld(t *testing.T, opts streamtest.Options, test func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, server: streamtest.NewMemoryServer(&opts)}
		t.Cleanup(w.server.Close)
		w.fake = w.server.NewSession()
		w.session = w.connect(nil)
		test(w)
		synctest.Wait() // a loop can end before a send in the background has had its reply
	})
}

func (w *world) client(adjust func(*stream.Config)) *stream.Client {
	cfg := w.server.Config()
	if adjust != nil {
		adjust(&cfg)
	}
	return newClient(w.T, cfg)
}

// connect returns the session as a new process would have it.
func (w *world) connect(adjust func(*stream.Config)) *stream.Session {
	return w.client(adjust).Session(w.fake.ID)
}

func share(cfg *stream.Config) { cfg.Share = true }

func newClient(t *testing.T, cfg stream.Config) *stream.Client {
	t.Helper()
	client, err := stream.NewClient(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func (w *world) emit(events ...string) {
	for _, event := range events {
		w.fake.Emit(event)
	}
}

// drop breaks the stream, and keeps it down for what the test does next.
func (w *world) drop(how streamtest.Drop) {
	w.server.Inject(streamtest.OpStream, streamtest.Fault{Delay: time.Millisecond})
	w.fake.Drop(how)
}

// after runs f in the background once d has passed.
func (w *world) after(d time.Duration, f func()) {
	timer := time.AfterFunc(d, f)
	w.Cleanup(func() { timer.Stop() })
}

func (w *world) send(inputs ...stream.Input) []stream.Event {
	w.Helper()
	accepted, err := w.session.Send(w.Context(), inputs...)
	if err != nil {
		w.Fatal(err)
	}
	return accepted
}

// collect gathers a loop, and checks that an error is its last value and comes alone.
func collect(t *testing.T, events iter.Seq2[stream.Event, error]) (got []stream.Event, failure error) {
	t.Helper()
	for event, err := range events {
		if failure != nil || err != nil && event.Type != "" {
			t.Errorf("the error %v is not alone and last", err)
		}
		if failure = err; err == nil {
			got = append(got, event)
		}
	}
	return got, failure
}

func (w *world) all(events iter.Seq2[stream.Event, error]) []stream.Event {
	w.Helper()
	got, err := collect(w.T, events)
	if err != nil {
		w.Fatalf("after %q: %v", types(got), err)
	}
	return got
}

// first takes n events and leaves.
func (w *world) first(n int, events iter.Seq2[stream.Event, error]) (got []stream.Event) {
	w.Helper()
	for event, err := range events {
		if err != nil {
			w.Fatal(err)
		}
		if got = append(got, event); len(got) == n {
			break
		}
	}
	return got
}

// wantLog checks that got is exactly the fake's log.
func (w *world) wantLog(got []stream.Event) {
	w.Helper()
	var want, have []string
	for _, e := range w.fake.Log() {
		want = append(want, string(e.Raw))
	}
	for _, e := range got {
		have = append(have, string(e.Raw))
	}
	equal(w.T, want, have)
}

// wantWithin checks how long the test has taken, in virtual time.
func (w *world) wantWithin(limit time.Duration) {
	w.Helper()
	if took := time.Since(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)); took > limit {
		w.Errorf("took %v, want at most %v", took, limit)
	}
}

func (w *world) count(typ string) (n int) {
	for _, e := range w.fake.Log() {
		if e.Type == typ {
			n++
		}
	}
	return n
}

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func each(events []stream.Event, f func(stream.Event) string) (out []string) {
	for _, e := range events {
		if s := f(e); s != "" {
			out = append(out, s)
		}
	}
	return out
}

func types(events []stream.Event) []string {
	return each(events, func(e stream.Event) string { return e.Type })
}
func ids(events []stream.Event) []string {
	return each(events, func(e stream.Event) string { return e.ID })
}
func texts(events []stream.Event) []string { return each(events, stream.Event.Text) }

func last(events []stream.Event) stream.Event { return events[len(events)-1] }

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// through sends the fake's traffic through a function.
func through(f func(*http.Request, http.RoundTripper) (*http.Response, error)) func(*stream.Config) {
	return func(cfg *stream.Config) {
		next := cfg.HTTPClient.Transport
		cfg.HTTPClient = &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) { return f(r, next) })}
	}
}

func canned(status int, contentType, body string) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{"Content-Type": {contentType}}, Body: io.NopCloser(strings.NewReader(body))}
}

// A mark is the part of a cursor that stands for its window, as docs/how-it-works.md lays it out.
type mark struct {
	Floor, Newest int64
	Sum           uint64
	Count         uint32
}

func markOf(cursor stream.Cursor) (m mark) {
	b, _ := base64.RawURLEncoding.DecodeString(string(cursor))
	_, _ = binary.Decode(b[24:], binary.BigEndian, &m)
	return m
}

// forge makes a cursor with a valid checksum, as anyone who knows the format can.
func forge(sessionID string, m mark) stream.Cursor {
	b := make([]byte, 68)
	b[0] = 1
	_, _ = binary.Encode(b[24:], binary.BigEndian, m)
	sum := crc32.Update(uint32(backfill.KeyOf(sessionID))|1, crc32.IEEETable, b)
	return stream.Cursor(base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(b, sum)))
}
