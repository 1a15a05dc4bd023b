package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

func frame(event []byte) []byte { return fmt.Appendf(nil, "event: message\ndata: %s\n\n", event) }

// chunk frames an event as the API does: one HTTP chunk each.
func chunk(event []byte) []byte {
	f := frame(event)
	return fmt.Appendf(nil, "%x\r\n%s\r\n", len(f), f)
}

func page(events [][]byte, next string) []byte {
	return fmt.Appendf(nil, `{"data":[%s],"next_page":%s}`, bytes.Join(events, []byte(",")), next)
}

// A recording is a workload, rendered ahead so that serving it costs next to nothing.
type recording struct {
	chunks, frames, accepted []byte
	pages                    [][]byte
}

// asThreads makes a session's status a thread's.
func asThreads(event []byte) []byte {
	return bytes.Replace(event, []byte(`"session.status_`), []byte(`"session.thread_status_`), 1)
}

func record(w workload, thread bool) (r recording) {
	log := w.log()
	if thread {
		log[0], log[len(log)-1] = asThreads(log[0]), asThreads(log[len(log)-1])
	}
	for _, event := range log {
		r.chunks, r.frames = append(r.chunks, chunk(event)...), append(r.frames, frame(event)...)
	}
	r.accepted = page(log[1:2], "null")
	for ; len(log) > 1000; log = log[1000:] {
		r.pages = append(r.pages, page(log[:1000], fmt.Sprintf(`"%d"`, len(r.pages)+1)))
	}
	r.pages = append(r.pages, page(log, "null"))
	return r
}

// canned serves sessions named turn.WORKLOAD, live.WORKLOAD, history.WORKLOAD, quiet.N and
// endless. A name may end in another dot and anything. The live
// and history sessions have a thread with the same events.
func canned() http.Handler {
	recordings := map[string]func() recording{}
	for _, w := range workloads {
		recordings[w.id] = sync.OnceValue(func() recording { return record(w, false) })
		recordings[w.id+threadID] = sync.OnceValue(func() recording { return record(w, true) })
	}
	mux, posted := http.NewServeMux(), make(chan struct{}, 1)
	handle := func(f func(w http.ResponseWriter, r *http.Request, mode, id string) []byte, patterns ...string) {
		serve := func(w http.ResponseWriter, r *http.Request) {
			mode, id, _ := strings.Cut(r.PathValue("id"), ".")
			id, _, _ = strings.Cut(id, ".")
			if body := f(w, r, mode, id+r.PathValue("thread")); body != nil {
				w.Header().Set("Content-Type", "application/json")
				w.Header().Set("Content-Length", strconv.Itoa(len(body)))
				_, _ = w.Write(body)
			}
		}
		for _, pattern := range patterns {
			mux.HandleFunc(pattern, serve)
		}
	}
	const session, thread = "/v1/sessions/{id}", "/v1/sessions/{id}/threads/{thread}"
	handle(func(_ http.ResponseWriter, _ *http.Request, mode, _ string) []byte {
		return fmt.Appendf(nil, `{"status":%q}`, map[bool]string{true: "idle", false: "running"}[mode == "history"])
	}, "GET "+session, "GET "+thread)
	handle(func(_ http.ResponseWriter, _ *http.Request, mode, id string) []byte {
		if mode == "turn" {
			posted <- struct{}{}
		}
		return recordings[id]().accepted
	}, "POST "+session+"/events")
	started := page([][]byte{runningEvent()}, "null")
	var growing growth
	handle(func(_ http.ResponseWriter, r *http.Request, mode, id string) []byte {
		n, _ := strconv.Atoi(r.FormValue("page"))
		switch {
		case mode == "history":
			return recordings[id]().pages[n]
		case r.PathValue("thread") != "":
			return growing.page(r.PathValue("id"), recordings[id]().pages, n, asThreads(started))
		}
		return started
	}, "GET "+session+"/events", "GET "+thread+"/events")
	handle(func(w http.ResponseWriter, r *http.Request, mode, id string) []byte {
		out, wait := openStream(w, r)
		defer wait() // as upstream, the stream stays open after the turn
		switch mode {
		case "turn":
			<-posted
			fallthrough
		case "live":
			_, _ = out.Write(forProtocol(r, recordings[id]().chunks, recordings[id]().frames))
		case "quiet":
			_, _ = out.Write(forProtocol(r, chunk(runningEvent()), frame(runningEvent())))
		case "endless":
			writeEndless(out)
		}
		return nil
	}, "GET "+session+"/events/stream", "GET "+thread+"/stream")
	return mux
}

func forProtocol(r *http.Request, http1, http2 []byte) []byte {
	if r.ProtoMajor == 1 {
		return http1
	}
	return http2
}

// openStream sends a stream's headers. Over HTTP/1.1 what follows must be chunks. wait flushes, and waits for the client to leave.
func openStream(w http.ResponseWriter, r *http.Request) (out io.Writer, wait func()) {
	control := http.NewResponseController(w)
	if r.ProtoMajor == 2 {
		w.Header().Set("Content-Type", "text/event-stream")
		_ = control.Flush()
		return w, func() {
			_ = control.Flush()
			<-r.Context().Done()
		}
	}
	conn, _, err := control.Hijack()
	check(err)
	_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
	return conn, func() {
		_, _ = conn.Read(make([]byte, 1))
		_ = conn.Close()
	}
}

// A growth is the lists of live threads, which a loop reads again for each page and a half that it is streamed.
// Each shows only its start at first, and that much more after each reading.
type growth struct {
	mu       sync.Mutex
	readings map[string]int // by session
}

func (g *growth) page(session string, pages [][]byte, n int, start []byte) []byte {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.readings == nil {
		g.readings = map[string]int{}
	}
	shown := min(g.readings[session]*3/2, len(pages)-1)
	if n+1 < shown {
		return pages[n]
	}
	if g.readings[session]++; shown == 0 || bytes.Contains(pages[0], []byte("event_delta")) { // previews are never listed
		return start
	}
	return append(bytes.Clone(pages[n][:bytes.LastIndexByte(pages[n], ':')]), ":null}"...)
}

func writeEndless(conn io.Writer) {
	out := bufio.NewWriterSize(conn, 64<<10)
	_, err := out.Write(chunk(runningEvent()))
	for i := 1; err == nil; i++ {
		_, err = out.Write(chunk(stored(i, 10*time.Millisecond, object{"type": "agent.thinking"})))
	}
}
