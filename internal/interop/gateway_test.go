package interop

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"

	"github.com/agentstream/agentstream/stream/streamtest"
)

func buildGateway(t *testing.T) (program string) {
	program = filepath.Join(t.TempDir(), "gateway")
	if out, err := exec.Command("go", "build", "-C", "../..", "-o", program, "./examples/gateway").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

// startGateway runs the example until the test ends, and returns its base URL.
func startGateway(t *testing.T, program string, args ...string) string {
	cmd := exec.CommandContext(t.Context(), program, append(args, "-port", "0")...)
	stderr := must(cmd.StderrPipe())
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	words := strings.Fields(must(bufio.NewReader(stderr).ReadString('\n')))
	return words[len(words)-1]
}

func sdkAt(url string) *anthropic.BetaSessionService {
	return new(anthropic.NewClient(option.WithBaseURL(url), option.WithAPIKey("key")).Beta.Sessions)
}

// goLoop and typeScriptLoop are each SDK's plain loop, given only a base URL.
func goLoop(url string) reader {
	return func(ctx context.Context, _ *streamtest.Server, id string) ([]string, error) {
		return readWithSDK(ctx, sdkAt(url), id, false)
	}
}

func typeScriptLoop(url string) reader {
	return func(ctx context.Context, _ *streamtest.Server, id string) ([]string, error) {
		cmd := exec.CommandContext(ctx, "node", "loop.js", id)
		cmd.Env = append(os.Environ(), "ANTHROPIC_BASE_URL="+url, "ANTHROPIC_API_KEY=key")
		out, err := cmd.Output()
		return strings.Fields(string(out)), err
	}
}

// behindTheGateway returns the outcome of each scenario, which must be the same for both SDKs. It takes real time.
func behindTheGateway(t *testing.T) []string {
	program, all := buildGateway(t), scenarios(time.Second)
	outcomes := [2][]string{make([]string, len(all)), make([]string, len(all))}
	var running sync.WaitGroup
	for i, s := range all {
		for j, loop := range []func(string) reader{goLoop, typeScriptLoop} {
			server := streamtest.NewServer(&s.opts)
			defer server.Close()
			read := loop(startGateway(t, program, "-upstream", server.URL+"/"))
			running.Go(func() { outcomes[j][i] = s.run(t, server, read, 2*time.Minute, 5*time.Second) })
		}
	}
	running.Wait()
	equal(t, outcomes[0], outcomes[1])
	return outcomes[0]
}

func TestTypeScriptLoopLosesEventsWithNoGateway(t *testing.T) {
	t.Parallel()
	s := scenarios(time.Second)[1]
	server := streamtest.NewServer(&s.opts)
	defer server.Close()
	equal(t, "loses 9 of 14, silently", s.run(t, server, typeScriptLoop(server.URL), time.Minute, 5*time.Second))
}

func TestGatewayWithNoFlagsHidesItsFakesDrops(t *testing.T) {
	t.Parallel()
	sdk := sdkAt(startGateway(t, buildGateway(t)))
	created := must(sdk.New(t.Context(), anthropic.BetaSessionNewParams{Agent: anthropic.BetaSessionNewParamsAgentUnion{OfString: anthropic.String("agent")}, EnvironmentID: "env"}))
	got := must(readWithSDK(t.Context(), sdk, created.ID, false))
	var want []string
	for pager := sdk.Events.ListAutoPaging(t.Context(), created.ID, anthropic.BetaSessionEventListParams{}); pager.Next(); {
		want = append(want, pager.Current().ID)
	}
	equal(t, want, got)
	equal(t, true, len(got) > 20)
}
