package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"

	"github.com/agentstream/agentstream/internal/doctest"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

const sdkPage = "../../docs/sdk.md"

func ask(ctx context.Context, sdk anthropic.Client, client *stream.Client, agent, environment string) error {
	created, err := sdk.Beta.Sessions.New(ctx, anthropic.BetaSessionNewParams{
		Agent:         anthropic.BetaSessionNewParamsAgentUnion{OfString: anthropic.String(agent)},
		EnvironmentID: environment,
	})
	if err != nil {
		return err
	}
	for event, err := range client.Session(created.ID).Turn(ctx, stream.Message("Hello")) {
		if err != nil {
			return err
		}
		var typed anthropic.BetaManagedAgentsStreamSessionEventsUnion
		if err := json.Unmarshal(event.Raw, &typed); err != nil {
			return err
		}
		if message, ok := typed.AsAny().(anthropic.BetaManagedAgentsAgentMessageEvent); ok {
			fmt.Println(message.Content[0].Text)
		}
	}
	return nil
}

func Example_besideTheSDK() {
	server := streamtest.NewServer(nil)
	defer server.Close()
	sdk := anthropic.NewClient(option.WithBaseURL(server.URL), option.WithAPIKey("key"))
	fmt.Println(ask(context.Background(), sdk, must(stream.NewClient(server.Config())), "agent", "environment"))
	// Output:
	// You said: Hello
	// <nil>
}

func TestDocsShowTheSnippetsThatAreRun(t *testing.T) {
	for page, file := range map[string]string{sdkPage: "beside_test.go", "../../docs/recipes.md": "recipes_test.go"} {
		snippets := doctest.Blocks(string(must(os.ReadFile(page))), "go")
		equal(t, true, len(snippets) > 0)
		for _, snippet := range snippets {
			if !strings.Contains(string(must(os.ReadFile(file))), snippet) {
				t.Errorf("%s lacks this snippet of %s:\n%s", file, page, snippet)
			}
		}
	}
}
