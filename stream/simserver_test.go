package stream_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/agentstream/agentstream/internal/pace"
	"github.com/agentstream/agentstream/stream/streamtest"
)

const spoken = "a few words of text"

// truth is what the simulation knows, and the fake's log does not say.
type truth struct {
	mu        sync.Mutex
	commits   []commit       // in the order of the log
	paused    map[string]int // the idles that close no turn, and where in the log their job began
	main      int            // the length of the log when the message "main" began a turn
	opens     []time.Time    // when streams opened
	backoffs  [][2]time.Time // from each drop until the next stream was due
	archived  time.Time
	deleted   bool
	historyTo int // the length of the log before anything was sent
}

type commit struct {
	at         time.Time
	misstamp   time.Duration
	unstreamed bool // no stream carries it with its stamp
}

func (t *truth) with(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f()
}

func (t *truth) mainBegan() (began bool) {
	t.with(func() { began = t.main > 0 })
	return began
}

// misstamps stamps any event early or like the one before it, and one event ahead.
// It keeps to what docs/upstream.md relies on: statuses and inputs stay in order,
// and so do the statuses of the session's own thread.
func (s *sim) misstamps(d *dice) func(streamtest.Event) time.Duration {
	var previous time.Time
	newest := map[string]time.Time{} // of each series that stays in order
	ahead := d.percent(30)
	return func(e streamtest.Event) (by time.Duration) {
		var series string
		if bytes.Contains(e.Raw, []byte("sthr_primary")) {
			series = "thread"
		} else if isInput(e.Type) || strings.HasPrefix(e.Type, "session.status_") || strings.HasPrefix(e.Type, "workflow_run.") ||
			bytes.Contains(e.Raw, []byte("sthr_child")) {
			series = "session"
		}
		switch {
		case !d.percent(s.Misstamps), isInput(e.Type) && s.opts.StampAfterTurn:
		case ahead && series == "" && d.percent(30):
			ahead, by = false, 45*time.Second
		default:
			by = -oneOf(d, 74*time.Millisecond, d.upTo(15*time.Second), min(max(e.ProcessedAt.Sub(previous), 0), time.Second))
		}
		if series != "" {
			by = max(by, min(newest[series].Add(time.Microsecond).Sub(e.ProcessedAt), 0))
		}
		previous = e.ProcessedAt.Add(by).Truncate(time.Microsecond)
		newest[series] = previous
		c := commit{time.Now(), by, isInput(e.Type) && s.opts.Echo == streamtest.EchoUnstamped}
		s.truth.with(func() { s.truth.commits = append(s.truth.commits, c) })
		return by
	}
}

// writeHistory gives some sessions a past that no drop should list again.
func (s *sim) writeHistory() {
	if s.opts.PageLimit == 0 && s.dice.percent(30) {
		for range 8 {
			for _, event := range []string{running, message(strings.Repeat("old ", 2000)), idle("end_turn")} {
				s.session.Emit(event)
				time.Sleep(time.Minute)
			}
		}
		for _, event := range []string{running, thought, thought, idle("end_turn")} {
			time.Sleep(time.Minute)
			s.session.Emit(event)
		}
		time.Sleep(10 * time.Minute)
	}
	s.truth.historyTo = len(s.session.Log())
}

func (s *sim) drop(d *dice) {
	if d.percent(s.Drops) {
		how := streamtest.Drop(d.n(4))
		if s.broken.Store(true); how == streamtest.DropSilence {
			s.silenced.Store(true)
		}
		s.session.Drop(how)
	}
}

func (s *sim) archive() {
	s.broken.Store(true)
	s.truth.with(func() {
		if s.truth.archived.IsZero() {
			s.truth.archived = time.Now()
		}
	})
	s.session.Archive()
}

// agent plays a random turn. Only the message "main" leads to calls that need an answer, and to jobs.
func (s *sim) agent(d *dice) func(*streamtest.Turn) {
	return func(t *streamtest.Turn) {
		main := t.Message == "main"
		if n := len(t.Session.Log()); main {
			s.truth.with(func() { s.truth.main = n })
		}
		for step := d.n(14); step >= 0; step-- {
			s.drop(d)
			t.Wait(oneOf(d, 0, 0, d.upTo(50*time.Millisecond), d.upTo(3*time.Second), d.upTo(40*time.Second)))
			if t.Stopped() {
				return
			}
			switch choice := d.n(13); {
			case choice < 2:
				t.SaySlowly(spoken, oneOf(d, 0, d.upTo(time.Second)))
			case choice < 4:
				t.Use(d.upTo(time.Second), streamtest.Tool{Name: "a", Server: "mcp"}, streamtest.Tool{Name: "b"})
			case choice < 6 && main:
				t.Use(0, streamtest.Tool{Name: "c", Custom: true}, streamtest.Tool{Name: "d", Ask: d.percent(50)})
			case choice == 6 && main:
				s.job(t, d, step)
			case choice == 7:
				t.Session.Emit(oneOf(d, `{"type":"future.thing","nested":{"id":"x","type":"session.status_idle"}}`,
					fmt.Sprintf(`{"type":"agent.anonymous%d","id":""}`, step), `{"type":"session.updated"}`))
			case choice == 8:
				t.Fail("retrying", "overloaded")
			case choice == 9 && s.Drops > 0:
				s.broken.Store(true)
				t.Session.Frame(oneOf(d, "data: {}\n\n", ": comment\n\n", "data: {\"broken\n\n"))
			case choice == 10:
				s.mishap(t, d)
			default:
				t.Think()
			}
		}
		s.drop(d)
	}
}

// job has the session idle with end_turn while a workflow run or a subagent goes on.
func (s *sim) job(t *streamtest.Turn, d *dice, n int) {
	event := func(typ, field string) string { return fmt.Sprintf(`{"type":%q,%s%d"}`, typ, field, n) }
	const run, child = `"workflow_run_id":"run`, `"session_thread_id":"sthr_child`
	start, end := []string{event("workflow_run.created", run)}, event("workflow_run.status_ended", run)
	if d.percent(50) {
		start, end = []string{event("session.thread_created", child), event("session.thread_status_running", child)}, event("session.thread_status_idle", child)
	}
	began := len(t.Session.Log())
	for _, e := range start {
		t.Session.Emit(e)
	}
	id := fmt.Sprint("paused", began)
	s.truth.with(func() { s.truth.paused[id] = began })
	t.Session.Emit(`{"id":"` + id + `",` + idle("end_turn")[1:])
	if d.percent(30) {
		t.Session.Emit(`{"type":"workflow_run.status_ended","workflow_run_id":"an older one"}`)
	}
	s.drop(d)
	if t.Wait(oneOf(d, 0, d.upTo(5*time.Second), d.upTo(100*time.Second))); !t.Stopped() {
		t.Session.Emit(end)
		t.Session.Emit(running)
	}
}

func (s *sim) mishap(t *streamtest.Turn, d *dice) {
	switch d.n(25) {
	case 0:
		s.broken.Store(true)
		t.Fail("terminal", "gone")
	case 1:
		s.archive()
	case 2:
		s.broken.Store(true)
		s.truth.with(func() { s.truth.deleted = true })
		t.Session.Delete()
	case 3, 4:
		t.Fail("exhausted", "gave up")
	case 5:
		t.Stop(oneOf(d, "refusal", "budget_reached", "a_new_reason"))
	}
}

// network adds the round trip and the proxy.
func (s *sim) network(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	if r.URL.Query().Get("order") == "desc" {
		s.newestPages.Add(1)
	}
	resp, err := delayed(s.RoundTrip)(r, next)
	if err != nil || resp.StatusCode != http.StatusOK || !strings.HasSuffix(r.URL.Path, "/stream") {
		return resp, err
	}
	s.truth.with(func() { s.truth.opens = append(s.truth.opens, time.Now()) })
	if s.Proxy != "" {
		s.broken.Store(true)
		resp.Body = proxied(s.Proxy, resp.Body)
	}
	return resp, nil
}

// delayed makes each request take a round trip.
func delayed(roundTrip time.Duration) func(*http.Request, http.RoundTripper) (*http.Response, error) {
	return func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		travel := func() { _ = pace.Sleep(r.Context(), roundTrip/2) }
		travel()
		defer travel()
		return next.RoundTrip(r)
	}
}

// proxied is a stream behind a proxy that "buffers" 4 KiB at a time, or "cuts" it after 25 s.
func proxied(how string, body io.ReadCloser) io.ReadCloser {
	if how == "cuts" {
		cut := time.AfterFunc(25*time.Second, func() { _ = body.Close() })
		return readCloser{body, func() error { cut.Stop(); return body.Close() }}
	}
	return readCloser{&buffering{source: body, size: 4 << 10}, body.Close}
}

type readCloser struct {
	io.Reader
	close func() error
}

func (r readCloser) Close() error { return r.close() }

type buffering struct {
	source io.Reader
	size   int64
	held   bytes.Buffer
	err    error
}

func (b *buffering) Read(p []byte) (int, error) {
	if b.held.Len() == 0 && b.err == nil {
		_, b.err = io.CopyN(&b.held, b.source, b.size)
	}
	if b.held.Len() == 0 {
		return 0, b.err
	}
	return b.held.Read(p)
}
