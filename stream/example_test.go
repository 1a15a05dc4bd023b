package stream_test

import (
	"context"
	"fmt"
	"log"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

var ctx = context.Background()

// fakeSession stands in for stream.NewClient(stream.Config{}) and a real session's id.
func fakeSession(agent func(*streamtest.Turn)) (*stream.Session, func()) {
	server := streamtest.NewServer(&streamtest.Options{Agent: agent})
	client, err := stream.NewClient(server.Config())
	if err != nil {
		log.Fatal(err)
	}
	return client.Session(server.NewSession().ID), server.Close
}

func ExampleClient_CreateSession() {
	server := streamtest.NewServer(nil)
	defer server.Close()
	client, err := stream.NewClient(server.Config())
	if err != nil {
		panic(err)
	}
	defer client.Close()

	session, err := client.CreateSession(ctx, stream.SessionParams{Agent: "agent_1", EnvironmentID: "env_1", Input: stream.Message("Hello")})
	if err != nil {
		panic(err)
	}
	for event, err := range session.Events(ctx) {
		if err != nil {
			panic(err)
		}
		if event.Type == "agent.message" {
			fmt.Println(event.Text())
		}
	}
	// Output: You said: Hello
}

func ExampleSession_Events() {
	session, stop := fakeSession(nil)
	defer stop()
	if _, err := session.Send(ctx, stream.Message("Hello")); err != nil {
		panic(err)
	}

	for event, err := range session.Events(ctx) {
		if err != nil {
			panic(err)
		}
		if text := event.Text(); text != "" {
			fmt.Printf("%s: %s\n", event.Type, text)
		} else if reason, ok := event.StopReason(); ok {
			fmt.Println(reason.Type)
		}
	}
	// Output:
	// user.message: Hello
	// agent.message: You said: Hello
	// end_turn
}

func ExampleSession_Turn() {
	session, stop := fakeSession(func(t *streamtest.Turn) {
		t.Say("Before the drop.")
		t.Session.Drop(streamtest.DropReset)
		t.Say("In the gap.")
	})
	defer stop()

	for event, err := range session.Turn(ctx, stream.Message("Hello")) {
		if err != nil {
			panic(err)
		}
		if event.Type == "agent.message" {
			fmt.Println(event.Text())
		}
	}
	// Output:
	// Before the drop.
	// In the gap.
}

func ExampleAfter() {
	session, stop := fakeSession(func(t *streamtest.Turn) {
		t.Say("One.")
		t.Say("Two.")
	})
	defer stop()

	var cursor stream.Cursor
	for event, err := range session.Turn(ctx, stream.Message("Count")) {
		if err != nil {
			panic(err)
		}
		if cursor = event.Cursor(); event.Text() == "One." {
			break
		}
	}

	// Any process that has the cursor can go on.
	for event, err := range session.Events(ctx, stream.After(cursor)) {
		if err != nil {
			panic(err)
		}
		fmt.Print(event.Text())
	}
	// Output: Two.
}

func ExamplePreviews() {
	session, stop := fakeSession(nil)
	defer stop()

	for event, err := range session.Turn(ctx, stream.Message("Hello"), stream.Previews()) {
		if err != nil {
			panic(err)
		}
		if event.Type == "event_delta" {
			fmt.Printf("[%s]", event.Text())
		}
	}
	// Output: [You ][said: ][Hello]
}

// A process answers the calls that were left waiting before its cursor, and then
// those that come after it.
func ExampleSession_Pending() {
	session, stop := fakeSession(func(t *streamtest.Turn) {
		weather := t.Use(0, streamtest.Tool{Name: "weather", Custom: true})[0]
		if t.Use(0, streamtest.Tool{Name: "send_email", Ask: true})[0].OK {
			t.Say("Sent: " + weather.Text)
		}
	})
	defer stop()
	var cursor stream.Cursor
	for event, err := range session.Turn(ctx, stream.Message("Email me the weather")) {
		if err != nil {
			panic(err)
		}
		if cursor = event.Cursor(); event.Type == "agent.custom_tool_use" {
			break // the first process dies here
		}
	}

	answer := func(call stream.ToolCall) (err error) {
		if call.Custom {
			_, err = session.Send(ctx, stream.CustomToolResult(call.ID, "sunny"))
		} else if call.NeedsConfirmation {
			_, err = session.Send(ctx, stream.Allow(call.ID))
		}
		return err
	}
	calls, err := session.Pending(ctx, cursor)
	if err != nil {
		panic(err)
	}
	for _, call := range calls {
		if err := answer(call); err != nil {
			panic(err)
		}
	}
	for event, err := range session.Events(ctx, stream.After(cursor)) {
		if call, ok := event.ToolCall(); ok {
			err = answer(call)
		}
		if err != nil {
			panic(err)
		}
		if event.Type == "agent.message" {
			fmt.Println(event.Text())
		}
	}
	// Output: Sent: sunny
}

func ExampleSession_Ask() {
	session, stop := fakeSession(func(t *streamtest.Turn) {
		weather := t.Use(0, streamtest.Tool{Name: "weather", Input: `{"city":"Oslo"}`, Custom: true})[0]
		if t.Use(0, streamtest.Tool{Name: "send_email", Ask: true})[0].OK {
			t.Say("Sent: " + weather.Text)
		}
	})
	defer stop()
	tools := stream.Tools(map[string]stream.ToolFunc{
		"weather": stream.Typed(func(_ context.Context, in struct{ City string }) (string, error) { return "sunny in " + in.City, nil }),
	})

	result, err := session.Ask(ctx, stream.Message("Email me the weather"), tools, stream.Once("job-1"))
	for err == nil && len(result.Pending) > 0 {
		fmt.Println("allowing", result.Pending[0].Name)
		result, err = session.Ask(ctx, stream.Allow(result.Pending[0].ID), tools)
	}
	fmt.Println(result.Text, err)
	// Output:
	// allowing send_email
	// Sent: sunny in Oslo <nil>
}
