package main

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

const threadID = "sthr_bench"

func threads(api servers) {
	url := api.plain
	official := newSDK(url)
	for _, w := range selected() {
		read := func(mode string) func() {
			return repeated(w, func() int {
				client := newClient(url, false) // these rounds together would use up one Client's reads
				defer client.Close()
				return count(client.Session(another(mode+w.id)).Thread(threadID).Events(ctx, stream.Previews()))
			})
		}
		t := race(read("live."), repeated(w, func() int { return official.followThread("live." + w.id) }))
		if faster("A live thread", w, t[0], t[1]); w.size != nil { // previews are never listed
			t = race(read("history."), repeated(w, func() int { return official.listThread("history."+w.id, threadID) }))
			faster("A thread's history", w, t[0], t[1])
		}
	}
}

func (s sdk) followThread(id string) (n int) {
	events := s.threads.StreamEvents(ctx, threadID, anthropic.BetaSessionThreadEventStreamParams{SessionID: id})
	defer events.Close()
	for n++; events.Next() && events.Current().Type != "session.thread_status_idle"; {
		n++
	}
	check(events.Err())
	return n
}

func (s sdk) listThread(sessionID, id string) (n int) {
	pager := s.threads.ListAutoPaging(ctx, id, anthropic.BetaSessionThreadEventListParams{SessionID: sessionID})
	for pager.Next() {
		n++
	}
	check(pager.Err())
	return n
}

// dropThreads follows 25 threads with so many events each, 2 s apart, and then breaks all of their streams. The API
// enforces its read limit and its list lags by 0.5 s. Each thread has an event every 250 ms around the drop.
func dropThreads(events int) []string {
	const threads, spacing, lag = 25, 2 * time.Second, 500 * time.Millisecond
	fake := streamtest.NewServer(&streamtest.Options{ReadLimit: 1200, ListLag: lag})
	defer fake.Close()
	session, r := fake.NewSession(), rand.New(rand.NewPCG(5, 6))
	for i := range threads {
		session.Emit(fmt.Sprintf(`{"type":"session.thread_created","session_thread_id":"sthr_%d"}`, i))
	}
	logs := session.Threads()
	status := func(log *streamtest.Session, status string) string {
		return fmt.Sprintf(`{"type":"session.thread_status_%s","session_thread_id":%q,"stop_reason":{"type":"end_turn"}}`, status, log.ID)
	}
	for _, log := range logs {
		log.EmitLate(time.Duration(events)*spacing, status(log, "running"))
		for i := events - 1; i > 0; i-- {
			emitWork(log, r, time.Duration(i)*spacing)
		}
	}
	time.Sleep(lag)

	client := newClient(fake.URL, false)
	defer client.Close()
	var caughtUp, reading sync.WaitGroup
	waits := make([]time.Duration, threads)
	caughtUp.Add(threads)
	for i, log := range logs {
		reading.Go(func() {
			n := 0
			for event, err := range client.Session(session.ID).Thread(log.ID).Events(ctx) {
				check(err)
				if n++; n == events {
					caughtUp.Done()
				} else if n > events+workTicks {
					waits[i] = max(waits[i], time.Since(event.ProcessedAt))
				}
			}
			expect("a thread's events", n, len(log.Log()))
		})
	}
	caughtUp.Wait()
	work := func() {
		for range workTicks {
			for _, log := range logs {
				emitWork(log, r, 0)
			}
			time.Sleep(250 * time.Millisecond)
		}
	}
	first := fake.Stats()
	work()
	before := fake.Stats()
	for _, log := range logs {
		log.Drop(streamtest.DropReset)
		emitWork(log, r, 0)
	}
	work()
	for _, log := range logs {
		log.Emit(status(log, "idle"))
	}
	reading.Wait()
	after := fake.Stats()
	newSDK(fake.URL).listThread(session.ID, logs[0].ID)
	ours, whole := float64(after.ListBytes-before.ListBytes)/threads, float64(fake.Stats().ListBytes-after.ListBytes)
	return []string{
		fmt.Sprintf("%d events each", events), fmt.Sprint(first.Reads()), fmt.Sprint(after.Reads() - before.Reads()), fmt.Sprint(after.Limited),
		fmt.Sprintf("%.0f kB", ours/1e3), fmt.Sprintf("%.0f%%", 100*ours/whole), fmt.Sprintf("%.2f s", percentile(waits, 99).Seconds()),
	}
}

// workTicks is how many events each thread has just before the drop, and just after it.
const workTicks = 16
