package interop

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// A reader sends one message and returns the ids of the events that it then gets.
type reader func(ctx context.Context, server *streamtest.Server, id string) ([]string, error)

func withLibrary(ctx context.Context, server *streamtest.Server, id string) (ids []string, err error) {
	for event, err := range must(stream.NewClient(server.Config())).Session(id).Turn(ctx, stream.Message("hi")) {
		if err != nil {
			return ids, err
		}
		ids = append(ids, event.ID)
	}
	return ids, nil
}

// withSDK opens the stream, sends, and reads to an idle. With the recipe, when the
// stream ends early it opens another, lists everything and drops the repeats.
func withSDK(recipe bool) reader {
	return func(ctx context.Context, server *streamtest.Server, id string) ([]string, error) {
		return readWithSDK(ctx, sdkFor(server), id, recipe)
	}
}

func readWithSDK(ctx context.Context, sdk *anthropic.BetaSessionService, id string, recipe bool) (ids []string, err error) {
	over := false
	take := func(id, typ string) {
		if !slices.Contains(ids, id) {
			ids, over = append(ids, id), typ == "session.status_idle" || typ == "session.status_terminated"
		}
	}
	for first := true; !over && err == nil && (first || recipe); first = false {
		events := sdk.Events.StreamEvents(ctx, id, anthropic.BetaSessionEventStreamParams{})
		if first {
			err = sdkSend(ctx, sdk, id, "hi")
		} else {
			pager := sdk.Events.ListAutoPaging(ctx, id, anthropic.BetaSessionEventListParams{})
			for pager.Next() {
				take(pager.Current().ID, pager.Current().Type)
			}
			err = pager.Err()
		}
		for err == nil && !over && events.Next() {
			take(events.Current().ID, events.Current().Type)
		}
		if err == nil && !recipe {
			err = events.Err()
		}
		_ = events.Close()
	}
	return ids, err
}

// outcome judges a reader against the log of the turn that its message began.
func outcome(ctx context.Context, fake *streamtest.Session, ids []string, err error, rest time.Duration) string {
	hung := ctx.Err() != nil
	time.Sleep(rest) // for the agent to finish
	messages, lost := 0, 0
	log := fake.Log()
	for _, e := range log {
		if e.Type == "user.message" {
			messages++
		}
		if !slices.Contains(ids, e.ID) {
			lost++
		}
	}
	switch {
	case hung:
		return "hangs"
	case messages > 1:
		return "sends twice"
	case err != nil:
		return "fails"
	case lost > 0:
		return fmt.Sprintf("loses %d of %d, silently", lost, len(log))
	case log[len(log)-1].Type != "session.status_idle" && len(ids) == len(log): // an archive is not in the log
		return "stops with no end, silently"
	}
	return "whole"
}

type scenario struct {
	name string
	opts streamtest.Options
	send streamtest.Fault
}

// run gives a reader some time for the scenario's turn, and the agent some more to finish it.
func (s scenario) run(t *testing.T, server *streamtest.Server, read reader, patience, rest time.Duration) string {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	fake := server.NewSession()
	server.Inject(streamtest.OpSend, s.send)
	// A reconnect takes a moment, as it would over a network.
	server.Inject(streamtest.OpStream, streamtest.Fault{}, streamtest.Fault{Delay: 100 * time.Millisecond})
	ids, err := read(ctx, server, fake.ID)
	return outcome(ctx, fake, ids, err, rest)
}

// scenarios returns the table's rows. In each, the turn runs for a while before its fault.
func scenarios(while time.Duration) []scenario {
	// Half a turn, a fault, a message at once, and the rest after a pause.
	agent := func(fault func(*streamtest.Session), pause time.Duration) func(*streamtest.Turn) {
		return func(turn *streamtest.Turn) {
			turn.Use(time.Second, streamtest.Tool{Name: "search"})
			turn.Wait(while)
			fault(turn.Session)
			turn.Say("in the gap")
			turn.Wait(pause)
			turn.Say("after it")
		}
	}
	drop := func(how streamtest.Drop) func(*streamtest.Session) {
		return func(s *streamtest.Session) { s.Drop(how) }
	}
	calm := agent(func(*streamtest.Session) {}, 0)
	return []scenario{
		{name: "No fault", opts: streamtest.Options{Agent: calm}},
		{name: "The stream ends cleanly in mid-turn", opts: streamtest.Options{Agent: agent(drop(streamtest.DropEOF), time.Second)}},
		{name: "A reset in mid-frame", opts: streamtest.Options{Agent: agent(drop(streamtest.DropReset), time.Second)}},
		{name: "An error frame", opts: streamtest.Options{Agent: agent(drop(streamtest.DropError), time.Second)}},
		{name: "A drop, and the list lags by 5 s", opts: streamtest.Options{Agent: agent(drop(streamtest.DropEOF), time.Second), ListLag: 5 * time.Second}},
		{name: "The same, and the turn ends in the gap", opts: streamtest.Options{Agent: agent(drop(streamtest.DropEOF), 0), ListLag: 5 * time.Second}},
		{name: "The connection goes silent", opts: streamtest.Options{Agent: agent(drop(streamtest.DropSilence), time.Second)}},
		{name: "The session is archived in a gap", opts: streamtest.Options{Agent: agent(func(s *streamtest.Session) { s.Drop(streamtest.DropEOF); s.Archive() }, 0)}},
		{name: "The POST lands and its reply is lost", opts: streamtest.Options{Agent: calm}, send: streamtest.Fault{Reset: true, Landed: true}},
	}
}

func TestDocsShowTheFaultTable(t *testing.T) {
	table := "| Scenario | SDK loop | SDK with the recipe | SDK loop behind the gateway | agentstream |\n|---|---|---|---|---|\n"
	behind := behindTheGateway(t)
	for i, s := range scenarios(time.Minute) {
		var cells []string
		for _, read := range []reader{withSDK(false), withSDK(true), withLibrary} {
			withFake(t, s.opts, func(t *testing.T, server *streamtest.Server) {
				cells = append(cells, s.run(t, server, read, 8*time.Minute, time.Minute))
			})
		}
		table += "| " + s.name + " | " + strings.Join(slices.Insert(cells, 2, behind[i]), " | ") + " |\n"
	}
	if !strings.Contains(string(must(os.ReadFile(sdkPage))), table) {
		t.Errorf("%s should have this table:\n%s", sdkPage, table)
	}
}
