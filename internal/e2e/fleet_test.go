package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/agentstream/agentstream/internal/claim"
	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/redisstore"
	"github.com/agentstream/agentstream/stream/streamtest"
)

const replicaVariable = "AGENTSTREAM_E2E_REPLICA"

// serveReplica is a replica's process. Its tools are calls to a bank.
func serveReplica(addr, api, bank, redisAddr string) {
	client, err := stream.NewClient(stream.Config{BaseURL: api, APIKey: "key", Share: true, Store: redisstore.New(redis.NewClient(&redis.Options{Addr: redisAddr}))})
	if err != nil {
		log.Fatal(err)
	}
	pay := func(ctx context.Context, call stream.ToolCall) (any, error) {
		resp, err := http.Get(fmt.Sprintf("%s/%s/%s/%s", bank, addr, relay.SessionOf(ctx).ID(), call.Name))
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		return io.ReadAll(resp.Body)
	}
	resolve := func(r *http.Request) (*stream.Session, error) { return client.Session(r.URL.Query().Get("chat")), nil }
	log.Fatal(http.ListenAndServe(addr, ndjson.NewHandler(resolve, &ndjson.HandlerOptions{Tools: map[string]stream.ToolFunc{"deposit": pay, "rest": pay}})))
}

// readTurn is a page that sends a message with an id, and prints the texts of its turn.
const readTurn = `import { read } from "../../ndjson/agentstream.js";
const texts = async (url) => (await Array.fromAsync(read(url, { body: { message: "buy" }, id: "the message" }))).flatMap((line) => line.text ?? []);
console.log(JSON.stringify(await Promise.all(process.env.CHATS.split(" ").map(texts))));`

// TestFleetLosesAReplicaAndThenRedis has nginx route nine sessions to three replicas, as the docs do. With
// each session in its first tool, one replica is killed. Redis is killed too, and is down when the next calls come.
func TestFleetLosesAReplicaAndThenRedis(t *testing.T) {
	t.Parallel()
	api := streamtest.NewServer(&streamtest.Options{ReadLimit: 1200, ListLag: 300 * time.Millisecond, Agent: func(turn *streamtest.Turn) {
		for _, name := range []string{"deposit", "rest"} {
			turn.Say(name + ": " + turn.Use(0, streamtest.Tool{Name: name, Custom: true})[0].Text)
		}
	}})
	t.Cleanup(api.Close)

	var mu sync.Mutex
	payers := map[string][]string{} // the replicas that have run each session's tool
	payersOf := func(id, tool string) []string {
		mu.Lock()
		defer mu.Unlock()
		return payers[id+tool]
	}
	held, release := context.WithCancel(t.Context())
	defer release()
	mux := http.NewServeMux()
	mux.HandleFunc("/{replica}/{session}/{tool}", func(w http.ResponseWriter, r *http.Request) {
		key := r.PathValue("session") + r.PathValue("tool")
		mu.Lock()
		payers[key] = append(payers[key], r.PathValue("replica"))
		mu.Unlock()
		<-held.Done()
		_, _ = io.WriteString(w, "paid")
	})
	bank := httptest.NewServer(mux)
	t.Cleanup(bank.Close)

	redisAddr, redisDir := freeAddress(t), t.TempDir()
	killRedis := runRedis(t, redisAddr, redisDir)
	self, err := os.Executable()
	check(t, err)
	upstream, kills := docBlocks(t, "docs/deployment.md", "nginx")[0], map[string]func(){}
	for i := range 3 {
		addr, cmd := freeAddress(t), exec.Command(self)
		cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%s %s %s %s", replicaVariable, addr, api.URL, bank.URL, redisAddr))
		kills[addr], upstream = start(t, cmd), strings.Replace(upstream, fmt.Sprintf("10.0.0.%d:8080", i+1), addr, 1)
		eventually(t, "a replica to listen", func() bool { return listens(addr) })
	}
	if strings.Contains(upstream, "10.0.0.") {
		t.Fatalf("the docs name other servers: %s", upstream)
	}
	front := startNginxFor(t, upstream)

	var ids, urls []string
	for range 9 {
		ids = append(ids, api.NewSession().ID)
		urls = append(urls, "http://"+front+"/?chat="+ids[len(ids)-1])
	}
	browser := func() (wait func() [][]string) {
		var out strings.Builder
		cmd := exec.CommandContext(t.Context(), "node", "--input-type=module", "-e", readTurn)
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "CHATS="+strings.Join(urls, " ")), &out, os.Stderr
		check(t, cmd.Start())
		return func() (texts [][]string) {
			check(t, cmd.Wait())
			check(t, json.Unmarshal([]byte(out.String()), &texts))
			return texts
		}
	}
	wait, busy := browser(), map[string]bool{}
	for _, id := range ids {
		eventually(t, "each first tool to start", func() bool { return len(payersOf(id, "deposit")) > 0 })
		busy[payersOf(id, "deposit")[0]] = true
	}
	inspector := redis.NewClient(&redis.Options{Addr: redisAddr})
	defer inspector.Close()
	eventually(t, "the busy replicas to be on the roster", func() bool {
		return strings.Count(inspector.Get(t.Context(), claim.Key("fleet", "")).Val(), `"used"`) == len(busy)
	})

	victim := payersOf(ids[0], "deposit")[0]
	kills[victim]()
	killRedis()
	release()
	time.Sleep(3 * time.Second)
	for _, id := range ids {
		equal(t, nil, payersOf(id, "rest")) // with no store, no tool is started
	}
	runRedis(t, redisAddr, redisDir)

	texts := wait()
	equal(t, texts, browser()()) // the same messages again send nothing
	for i, id := range ids {
		first, second, deposit := payersOf(id, "deposit"), payersOf(id, "rest"), "deposit: paid"
		if first[0] == victim {
			deposit = "deposit: The tool was started and did not finish, so its outcome is unknown: it may or may not have taken effect. It was not run again."
		} else {
			equal(t, first, second)
		}
		equal(t, []string{"buy", deposit, "rest: paid"}, texts[i])
		messages := 0
		for _, e := range api.Session(id).Log() {
			if e.Type == "user.message" {
				messages++
			}
		}
		equal(t, []int{1, 1, 1}, []int{messages, len(first), len(second)})
	}
	equal(t, 0, api.Stats().Limited)
}
