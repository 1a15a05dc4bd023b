package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/agentstream/agentstream/internal/storetest"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/redisstore"
	"github.com/agentstream/agentstream/stream/streamtest"
)

const workerVariable = "AGENTSTREAM_E2E_WORKER"

func TestMain(m *testing.M) {
	if addresses := strings.Fields(os.Getenv(workerVariable)); len(addresses) == 3 {
		work(addresses[0], addresses[1], addresses[2])
		return
	}
	if addresses := strings.Fields(os.Getenv(replicaVariable)); len(addresses) == 4 {
		serveReplica(addresses[0], addresses[1], addresses[2], addresses[3])
	}
	m.Run()
}

func startRedis(t *testing.T) *redis.Client {
	t.Helper()
	addr := freeAddress(t)
	runRedis(t, addr, t.TempDir())
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// runRedis runs a server that keeps its data in dir, as the docs advise.
func runRedis(t *testing.T, addr, dir string) (kill func()) {
	t.Helper()
	_, port, _ := net.SplitHostPort(addr)
	kill = start(t, exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", dir, "--appendonly", "yes"))
	eventually(t, "Redis to listen", func() bool { return listens(addr) })
	return kill
}

func TestRedisStore(t *testing.T) { storetest.Run(t, redisstore.New(startRedis(t))) }

// A board is what workers report to. It outlives them, as a job queue and a payment service would.
type board struct {
	mu       sync.Mutex
	sessions []string       // by job
	answers  map[int]string // by job
	runs     map[string]int // by call id
	problems []string
	kills    map[string]int // by the moment
	dice     *rand.Rand
}

// killRates are the odds, in percent, that a worker is killed at each kind of moment.
var killRates = map[string]int{"before a POST": 1, "after a POST": 2, "in a tool": 4}

func (b *board) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch value := r.FormValue("value"); r.URL.Path {
	case "/jobs":
		for job, session := range b.sessions {
			if b.answers[job] == "" {
				fmt.Fprintln(w, job, session)
			}
		}
	case "/run":
		b.runs[value]++
	case "/answer":
		var job int
		_, _ = fmt.Sscan(r.FormValue("job"), &job)
		if earlier := b.answers[job]; earlier != "" && earlier != value {
			b.problems = append(b.problems, fmt.Sprintf("job %d had two answers: %q and %q", job, earlier, value))
		}
		b.answers[job] = value
	case "/problem":
		b.problems = append(b.problems, value)
	case "/moment":
		if b.dice.IntN(100) < killRates[value] && b.kills[value] < 12 {
			b.kills[value]++
			fmt.Fprint(w, "die")
		}
	}
}

// work is a worker's process. It does every job that has no answer, as the other workers do.
func work(api, boardURL, redisAddr string) {
	tell := func(path string, form map[string][]string) string {
		resp, err := http.PostForm(boardURL+path, form)
		if err != nil {
			log.Fatal(err) // the test is over
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return string(body)
	}
	moment := func(name string) {
		if tell("/moment", map[string][]string{"value": {name}}) == "die" {
			self, _ := os.FindProcess(os.Getpid())
			_ = self.Kill() // SIGKILL
			select {}
		}
	}
	transport := &http.Transport{MaxIdleConnsPerHost: 64}
	client, err := stream.NewClient(stream.Config{
		BaseURL: api, APIKey: "key", Store: redisstore.New(redis.NewClient(&redis.Options{Addr: redisAddr})),
		ReadLimit: 1_000_000, // the fake has none
		HTTPClient: &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodPost {
				moment("before a POST")
				defer moment("after a POST")
			}
			return transport.RoundTrip(r)
		})},
	})
	if err != nil {
		log.Fatal(err)
	}
	tools := stream.Tools(map[string]stream.ToolFunc{"pay": func(_ context.Context, call stream.ToolCall) (any, error) {
		tell("/run", map[string][]string{"value": {call.ID}})
		moment("in a tool")
		time.Sleep(10 * time.Millisecond)
		return "paid", nil
	}})
	var jobs sync.WaitGroup
	for line := range strings.Lines(tell("/jobs", nil)) {
		job, session, _ := strings.Cut(strings.TrimSpace(line), " ")
		time.Sleep(10 * time.Millisecond)
		jobs.Go(func() {
			result, err := client.Session(session).Ask(context.Background(), stream.Message("job "+job), stream.Once("job "+job), tools)
			if err != nil {
				tell("/problem", map[string][]string{"value": {fmt.Sprint("job ", job, ": ", err)}})
			}
			tell("/answer", map[string][]string{"job": {job}, "value": {"got: " + result.Text}})
		})
	}
	jobs.Wait()
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// TestKilledWorkersDoubleNothing has three processes race through the same 200 jobs, each of
// which is a prompt and a tool call. They are killed around their POSTs and in their tools.
// It takes over 80 seconds, which is how long a POST that never landed takes to rule out.
func TestKilledWorkersDoubleNothing(t *testing.T) {
	t.Parallel()
	const jobs, workers = 200, 3
	api := streamtest.NewServer(&streamtest.Options{ListLag: 200 * time.Millisecond, Agent: func(t *streamtest.Turn) {
		t.Say(t.Message + ": " + t.Use(0, streamtest.Tool{Name: "pay", Custom: true})[0].Text)
	}})
	defer api.Close()
	b := &board{answers: map[int]string{}, runs: map[string]int{}, kills: map[string]int{}, dice: rand.New(rand.NewPCG(1, 2))}
	for range jobs {
		b.sessions = append(b.sessions, api.NewSession().ID)
	}
	server := httptest.NewServer(b)
	defer server.Close()
	self, err := os.Executable()
	check(t, err)
	env := append(os.Environ(), fmt.Sprintf("%s=%s %s %s", workerVariable, api.URL, server.URL, startRedis(t).Options().Addr))

	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	var supervisors sync.WaitGroup
	for range workers {
		supervisors.Go(func() {
			for killed := true; killed; {
				cmd := exec.CommandContext(ctx, self)
				cmd.Env, cmd.Stderr = env, os.Stderr
				err := cmd.Run()
				exit, _ := errors.AsType[*exec.ExitError](err)
				if killed = exit != nil && !exit.Exited() && ctx.Err() == nil; !killed && err != nil {
					t.Errorf("a worker failed: %v", err)
				}
			}
		})
	}
	supervisors.Wait()

	b.mu.Lock()
	defer b.mu.Unlock()
	equal(t, nil, b.problems)
	unknown := 0
	for job, id := range b.sessions {
		counts, runs := map[string]int{}, 0
		for _, e := range api.Session(id).Log() {
			counts[e.Type]++
			runs += b.runs[e.ID]
		}
		answer, answered := strings.CutPrefix(b.answers[job], fmt.Sprintf("got: job %d: ", job))
		if strings.Contains(answer, "outcome is unknown") {
			unknown++
		} else {
			answered = answered && answer == "paid" && runs == 1
		}
		if !answered || runs > 1 || counts["user.message"] != 1 || counts["agent.custom_tool_use"] != 1 {
			t.Errorf("job %d: the tool ran %d times, the log has %v, and the answer is %q", job, runs, counts, b.answers[job])
		}
	}
	t.Logf("kills: %v; calls with an unknown outcome: %d", b.kills, unknown)
	if len(b.kills) == 0 {
		t.Error("no worker was killed")
	}
}
