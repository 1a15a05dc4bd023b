package main

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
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

	for _, p := range api.protocols() {
		client, official := newClient(p.url, false), newSDK(p.url)
		theirs, theirCPU := idleSessions(func(ctx context.Context, id string, opened func()) {
			events := official.events.StreamEvents(ctx, id, anthropic.BetaSessionEventStreamParams{})
			defer events.Close()
			for events.Next() {
				opened()
			}
		})
		ours, ourCPU := idleSessions(func(ctx context.Context, id string, opened func()) {
			for _, err := range client.Session(id).Events(ctx) {
				if err == nil {
					opened()
				}
			}
		})
		row("Each of 5,000 open sessions"+p.suffix, ours, theirs)
		row("Their share of a core when idle"+p.suffix, ourCPU, theirCPU)
	}
}

// idleSessions opens many sessions that each deliver one event and then go quiet.
func idleSessions(follow func(ctx context.Context, id string, opened func())) (memory, load string) {
	const sessions, watch = 5000, 30 * time.Second
	ctx, cancel := context.WithCancel(ctx)
	var loops sync.WaitGroup
	heapBefore, stacksBefore := inUse()
	opened := make(chan struct{})
	for i := range sessions {
		loops.Go(func() { follow(ctx, fmt.Sprint("quiet.", i), func() { opened <- struct{}{} }) })
		<-opened
	}
	heap, stacks := inUse()
	heap, stacks = (heap-heapBefore)/sessions/1024, (stacks-stacksBefore)/sessions/1024
	cpu := cpuTime()
	time.Sleep(watch)
	load = fmt.Sprintf("%.2f%%", 100*float64(cpuTime()-cpu)/float64(watch))
	cancel()
	loops.Wait()
	return fmt.Sprintf("%.1f KiB (%.1f heap, %.1f stacks)", heap+stacks, heap, stacks), load
}
