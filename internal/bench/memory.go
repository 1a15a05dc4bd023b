package main

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/agentstream/agentstream/stream"
)

// inUse returns the live heap and the goroutines' stacks.
func inUse() (heap, stacks float64) {
	for range 3 { // pools and stacks shrink over several cycles
		runtime.GC()
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc), float64(stats.StackInuse)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func memory(api servers) {
	header("Memory", "agentstream", "SDK")
	var heaps []float64
	n := 0
	for _, err := range newClient(api.plain, false).Session("endless").Events(ctx) {
		if n++; n == 100_000 || n == 1_000_000 {
			heap, _ := inUse()
			heaps = append(heaps, heap)
		}
		if check(err); n == 1_000_000 {
			break
		}
	}
	row("Heap after 100,000 and 1,000,000 events", fmt.Sprintf("%.0f KiB, %.0f KiB (%+.1f%%)", heaps[0]/1024, heaps[1]/1024, 100*(heaps[1]/heaps[0]-1)), "")

	for _, c := range []struct {
		name, url, id string
		events        int
	}{
		{"Each of 5,000 open sessions", api.plain, "quiet.short", 1},
		{"The same, HTTP/2", api.secure, "quiet.short", 1},
		{"The same, HTTP/2, after a turn of 50 events", api.secure, "live.short", 50},
	} {
		client, official := newClient(c.url, false), newSDK(c.url)
		watch := map[bool]time.Duration{true: 30 * time.Second}[c.url == api.plain]
		theirs := idleSessions(c.events, watch, func(ctx context.Context, n int, each func()) {
			events := official.events.StreamEvents(ctx, fmt.Sprint(c.id, ".", n), anthropic.BetaSessionEventStreamParams{})
			defer events.Close()
			for events.Next() {
				each()
			}
		})
		ours := idleSessions(c.events, watch, func(ctx context.Context, n int, each func()) {
			for _, err := range client.Session(fmt.Sprint(c.id, ".", n)).Events(ctx, stream.Follow()) {
				if err == nil {
					each()
				}
			}
		})
		row(c.name, ours, theirs)
	}
}

// idleSessions opens many sessions that each deliver some events and then go quiet. It watches their CPU time, if that is not 0.
func idleSessions(events int, watch time.Duration, follow func(ctx context.Context, n int, each func())) (figure string) {
	const sessions = 5000
	ctx, cancel := context.WithCancel(ctx)
	var loops sync.WaitGroup
	defer loops.Wait()
	defer cancel()
	heapBefore, stacksBefore := inUse()
	got := make(chan struct{})
	for n := range sessions {
		loops.Go(func() { follow(ctx, n, func() { got <- struct{}{} }) })
		for range events {
			<-got
		}
	}
	heap, stacks := inUse()
	figure = fmt.Sprintf("%.1f KiB", (heap-heapBefore+stacks-stacksBefore)/sessions/1024)
	if cpu := cpuTime(); watch > 0 {
		time.Sleep(watch)
		figure += fmt.Sprintf("; %.2f%% of a core in all", 100*float64(cpuTime()-cpu)/float64(watch))
	}
	return figure
}
