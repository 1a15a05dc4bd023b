// Command bench measures agentstream beside the official SDK and a hand-written
// loop, in one run over loopback, and prints Markdown tables.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

var (
	only    = flag.String("only", "", "run only the sections that match this `regexp`")
	work    = flag.String("work", "", "run only the workloads that match this `regexp`")
	rounds  = flag.Int("rounds", 5, "timed rounds for each figure; the median is printed")
	profile = flag.String("cpuprofile", "", "write a CPU profile to this `file`")
)

func main() {
	if role := os.Getenv(roleVariable); role != "" {
		play(role)
		return
	}
	flag.Parse()
	defer trustTestServers()()
	urls, stop := startChild("canned")
	defer stop()
	api := servers{urls[0], urls[1]}
	if *profile != "" {
		file := must(os.Create(*profile))
		check(pprof.StartCPUProfile(file))
		defer pprof.StopCPUProfile()
	}
	fmt.Printf("%s %s/%s, %d CPUs\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	for _, section := range []struct {
		name string
		run  func(servers)
	}{
		{"live", live}, {"history", history}, {"ask", ask}, {"relay", relay}, {"formats", formats}, {"threads", threads}, {"gateway", gateway},
		{"latency", latency}, {"memory", memory}, {"waits", waits}, {"reads", reads}, {"fleet", fleet}, {"tools", tools}, {"calls", calls},
	} {
		if regexp.MustCompile(*only).MatchString(section.name) {
			section.run(api)
		}
	}
	versusSDK.print()
	overheads.print()
}

// servers are the canned server's two addresses.
type servers struct{ plain, secure string }

// A protocol is one way to reach it. The hosted API's is TLS and HTTP/2.
type protocol struct{ url, suffix string }

func (s servers) protocols() []protocol { return []protocol{{s.plain, ""}, {s.secure, ", HTTP/2"}} }

// race runs the contenders in turn, round after round, and returns the median time of each.
// Each timed run follows an untimed one, so that it does not pay for the heap that another left.
func race(contenders ...func()) []time.Duration {
	times := make([][]time.Duration, len(contenders))
	for range *rounds {
		for i, run := range contenders {
			run()
			runtime.GC()
			began := time.Now()
			run()
			times[i] = append(times[i], time.Since(began))
		}
	}
	medians := make([]time.Duration, len(times))
	for i := range times {
		medians[i] = percentile(times[i], 50)
	}
	return medians
}

func percentile(times []time.Duration, p int) time.Duration {
	slices.Sort(times)
	return times[len(times)*p/100]
}

func header(columns ...string) {
	fmt.Println()
	row(columns...)
	fmt.Println("|" + strings.Repeat("---|", len(columns)))
}

func row(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

// per shows the time for one of n things.
func per(total time.Duration, n int) string {
	micros := float64(total.Nanoseconds()) / 1000 / float64(n)
	switch {
	case micros >= 1000:
		return fmt.Sprintf("%.1f ms", micros/1000)
	case micros >= 10:
		return fmt.Sprintf("%.0f µs", micros)
	case micros >= 0.5:
		return fmt.Sprintf("%.2f µs", micros)
	}
	return fmt.Sprintf("%.0f ns", micros*1000)
}

func ratio(theirs, ours time.Duration) string {
	return fmt.Sprintf("%.1fx", float64(theirs)/float64(ours))
}

// closeRatio is for times that differ little.
func closeRatio(a, b time.Duration) string { return fmt.Sprintf("%.2fx", float64(a)/float64(b)) }

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// expect makes sure that a contender did all of the work.
func expect(what string, got, want int) {
	if got != want {
		log.Panicf("%s: got %d, want %d", what, got, want)
	}
}
