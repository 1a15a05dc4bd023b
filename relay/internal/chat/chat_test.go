package chat_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

var (
	seeds = flag.Int("seeds", 100, "how many random runs to make")

	tools     = map[string]stream.ToolFunc{"ours": func(context.Context, stream.ToolCall) (any, error) { return "SECRET", nil }}
	withTools = relay.Options{Tools: tools, ToolResults: true}
)

func always(n int) func() int { return func() int { return n } }

// randomTurn returns an agent, and what a client that allows every call should have of its turn, sorted.
func randomTurn(r *rand.Rand) (agent func(*streamtest.Turn), want []string) {
	var steps []func(*streamtest.Turn)
	for i := range 1 + r.IntN(6) {
		pause := time.Duration(r.IntN(3)) * 300 * time.Millisecond
		switch r.IntN(7) {
		case 5:
			step, told := randomDelegation(r, i, pause)
			steps, want = append(steps, step), append(want, told...)
		case 6:
			steps = append(steps, func(t *streamtest.Turn) {
				t.Workflow("audit", streamtest.Phase{Name: "scan", Play: func(t *streamtest.Turn) {
					t.Delegate("scanner", "SECRET", func(t *streamtest.Turn) { t.Wait(pause) })
				}})
			})
			want = append(want, "run_start audit", "phase_start", "subagent_start scanner", "subagent_end scanner end_turn", "phase_end", "thread_terminated scanner", "run_end completed")
		case 0, 1:
			text := fmt.Sprint("naïve \"text\"\n😀 number ", i)
			steps, want = append(steps, func(t *streamtest.Turn) { t.SaySlowly(text, pause) }), append(want, text)
		case 2:
			steps = append(steps, func(t *streamtest.Turn) {
				t.Think()
				time.AfterFunc(pause, func() { t.Session.Drop(streamtest.DropReset) })
				t.Fail("retrying", "SECRET")
			})
		default:
			var batch []streamtest.Tool
			for range 1 + r.IntN(3) {
				tool := []streamtest.Tool{
					{Name: "search", Server: "web", Input: `{"q":"SECRET"}`, Result: "SECRET"}, {Name: "bash", Ask: true},
					{Name: "ours", Input: `{"q":"SECRET"}`, Custom: true}, {Name: "ours", Custom: true, Ask: true},
					{Name: "front", Custom: true}, {Name: "front", Custom: true, NoPermission: true},
				}[r.IntN(6)]
				batch, want = append(batch, tool), append(want, tool.Name+" ok")
			}
			steps = append(steps, func(t *streamtest.Turn) { t.Use(pause, batch...) })
		}
	}
	slices.Sort(want)
	return func(t *streamtest.Turn) {
		for _, step := range steps {
			step(t)
		}
	}, want
}

// randomDelegation is a step in which subagents work side by side, and some wait for the client.
func randomDelegation(r *rand.Rand, step int, pause time.Duration) (_ func(*streamtest.Turn), want []string) {
	uses := map[string]streamtest.Tool{}
	for i := range 1 + r.IntN(3) {
		name := fmt.Sprint("agent", step, "-", i)
		uses[name] = []streamtest.Tool{{Name: "own"}, {Name: "bash", Ask: true}, {Name: "ours", Custom: true}, {Name: "front", Custom: true}}[r.IntN(4)]
		if want = append(want, "subagent_start "+name, "subagent_task "+name, "subagent_end "+name+" end_turn"); uses[name].Name != "own" {
			want = append(want, uses[name].Name+" ok")
		}
	}
	return func(t *streamtest.Turn) {
		var agents []*streamtest.Subagent
		for _, name := range slices.Sorted(maps.Keys(uses)) {
			agents = append(agents, t.Delegate(name, "SECRET", func(t *streamtest.Turn) { t.Use(pause, uses[name]); t.Say("SECRET") }))
		}
		t.Join(agents...)
	}, want
}

func TestClientHasEachPartOnceThroughAnyCuts(t *testing.T) {
	for seed := range *seeds {
		r := rand.New(rand.NewPCG(uint64(seed), 1))
		agent, want := randomTurn(r)
		fake := streamtest.Options{Agent: agent, ListLag: time.Duration(r.IntN(3)) * time.Second, Echo: streamtest.Echo(r.IntN(3)), StampAfterTurn: r.IntN(4) == 0}
		opts := withTools
		opts.Segment = time.Duration(r.IntN(2)) * 12 * time.Second
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inWorld(t, seed%2 == 0, fake, opts, func(w *world) {
				most := []int{1, 4, 1000}[r.IntN(3)]
				c := &client{world: w, cutAfter: func() int { return 1 + r.IntN(most) }}
				c.say("hi")
				for rounds := 0; len(c.waiting()) > 0 && rounds < 30; rounds++ {
					if r.IntN(4) == 0 {
						time.Sleep(fake.ListLag)
						c.reload()
					}
					calls := c.waiting()
					c.answer(calls[:min(len(calls), 1+r.IntN(4))], true)
				}
				equal(w.T, "", c.failure)
				equal(w.T, want, slices.Sorted(slices.Values(c.brief())))
				time.Sleep(fake.ListLag)
				if c.reload(); len(want) > 0 {
					equal(w.T, want, slices.Sorted(slices.Values(c.brief())))
				}
			})
		})
	}
}

func TestInterruptOfOneThreadSettlesOnlyItsCalls(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		for _, name := range []string{"a", "b"} {
			t.Delegate(name, "SECRET", func(t *streamtest.Turn) { t.Wait(time.Second); t.Use(0, streamtest.Tool{Name: name, Ask: true}) })
			t.Wait(time.Millisecond)
		}
	}
	inBoth(t, agent, relay.Options{}, func(w *world) {
		c := &client{world: w, cutAfter: always(1)}
		c.say("hi")
		w.resolve = func(r *http.Request, session *stream.Session) (*stream.Session, error) {
			w.resolve = nil
			_, err := session.Send(r.Context(), stream.InterruptThread(w.fake.Threads()[0].ID))
			return session, err
		}
		c.reload()
		c.answer(c.waiting(), true)
		equal(w.T, []string{"thread_interrupted", "a failed", "subagent_end a end_turn", "b ok", "subagent_end b end_turn"}, c.brief()[4:])
	})
}

func TestSubagentsResultIsNotClaimedUnseen(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Delegate("a", "task", func(t *streamtest.Turn) { t.Use(0, streamtest.Tool{Name: "bash", Ask: true, Failed: true}) })
	}
	inBoth(t, agent, relay.Options{}, func(w *world) {
		c := &client{world: w}
		c.say("hi")
		c.answer(c.waiting(), true)
		got := strings.ReplaceAll(w.text(http.MethodGet, "/c/stream", ""), `\`, "")
		equal(w.T, []bool{true, false}, []bool{strings.Contains(got, `{"ok":null}`), strings.Contains(got, `{"ok":true}`)})
	})
}

func TestUnmetOutcomeIsNotAFinishedAnswer(t *testing.T) {
	inBoth(t, func(t *streamtest.Turn) { t.Say("draft"); t.Grade("failed", "SECRET") }, relay.Options{}, func(w *world) {
		c := &client{world: w, cutAfter: always(1)}
		c.say("hi")
		equal(w.T, []string{"draft", "evaluating", "verdict failed"}, c.brief())
		want := map[bool]string{false: `"finishReason":"other"`, true: "outcome_not_met"}[w.agui]
		equal(w.T, true, strings.Contains(w.text(http.MethodGet, "/c/stream", ""), want))
	})
}

// preview streams the start of a message, which the fake's own agent would always finish.
func preview(t *streamtest.Turn, id, text string) {
	t.Session.Frame(fmt.Sprintf("data: {\"type\":\"event_start\",\"event\":{\"type\":\"agent.message\",\"id\":%q}}\n\n", id))
	t.Session.Frame(fmt.Sprintf("data: {\"type\":\"event_delta\",\"event_id\":%q,\"delta\":{\"content\":{\"type\":\"text\",\"text\":%q}}}\n\n", id, text))
	t.Wait(time.Second)
}

func finish(t *streamtest.Turn, id, text string) {
	t.Session.Emit(fmt.Sprintf(`{"type":"agent.message","id":%q,"content":[{"type":"text","text":%q}]}`, id, text))
}

func TestPreviewsAreReconciledWithTheLog(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		preview(t, "short", "Hel")
		finish(t, "short", "Hello")
		preview(t, "changed", "Yes")
		finish(t, "changed", "No, sorry")
		preview(t, "abandoned", "Goodb")
		finish(t, "empty", "")
		t.Use(0, streamtest.Tool{Name: "bash", Ask: true})
	}
	for _, frames := range []int{1, -1} {
		inBoth(t, agent, relay.Options{}, func(w *world) {
			w.replicas = w.replicas[:1]
			c := &client{world: w, cutAfter: always(frames)}
			c.say("hi")
			c.answer(c.waiting(), false)
			want := []string{"Hello", "[Yes]", "No, sorry", "[Goodb]", "bash failed"}
			if w.agui {
				want = []string{"Hello", "No, sorry", "bash failed"}
			}
			equal(w.T, want, c.brief())
		})
	}
}

func TestLargeTextComesInFramesUnder10MiB(t *testing.T) {
	text := "a" + strings.Repeat("😀\x01", 1<<20)
	inBoth(t, func(t *streamtest.Turn) { t.Say(text) }, relay.Options{}, func(w *world) {
		c := &client{world: w, cutAfter: always(3)}
		c.say("hi")
		equal(w.T, true, slices.Equal([]string{text}, c.brief()))
	})
}

func TestMoreCallsThanAnIDHolds(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Use(time.Second, slices.Repeat([]streamtest.Tool{{Name: "search"}}, 100)...)
	}
	inBoth(t, agent, relay.Options{}, func(w *world) {
		c := &client{world: w, cutAfter: always(7)}
		c.say("hi")
		equal(w.T, slices.Repeat([]string{"search ok"}, 100), c.brief())
		for id := range c.ids {
			equal(w.T, true, len(id) < 2000)
		}
	})
}

func TestOnlyTheClientsOwnCallsWaitForIt(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Use(0, streamtest.Tool{Name: "worker's", Input: `{"q":"SECRET"}`, Custom: true})
	}
	inBoth(t, agent, relay.Options{}, func(w *world) {
		c := &client{world: w}
		time.AfterFunc(time.Minute, func() {
			forger := &client{world: w, parts: []*part{{id: c.parts[0].id, tool: "worker's", mark: object{"agentstream": object{"bookmark": ""}}}}}
			forger.answer(forger.parts, true)
			equal(w.T, true, strings.HasPrefix(forger.failure, "403"))
			equal(w.T, "204 ", w.text(http.MethodPost, "/chat/stop", ""))
		})
		c.say("hi")
		synctest.Wait()
		equal(w.T, []any{[]string{"worker's failed"}, []string{"message", "interrupt"}}, []any{c.brief(), w.inputs()})
	})
}

func TestRepeatsAndOtherTabsSendNothingTwice(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Use(time.Second, streamtest.Tool{Name: "bash", Ask: true})
		t.Say("done")
	}
	for _, isAGUI := range []bool{false, true} {
		var turns atomic.Int32
		opts := relay.Options{OnTurn: func(context.Context, *stream.Session, stream.Cursor) { turns.Add(1) }}
		inWorld(t, isAGUI, streamtest.Options{Agent: agent, ListLag: 5 * time.Second}, opts, func(w *world) {
			first, second := &client{world: w}, &client{world: w}
			first.say("hi")
			second.say("hi")
			second.say("too soon")
			equal(w.T, true, strings.Contains(second.failure, "A tool call is waiting"))
			first.answer(first.waiting(), true)
			second.answer(second.waiting(), false)
			equal(w.T, [][]string{{"bash ok", "done"}, {"bash ok", "done"}, {"message", "tool_confirmation"}}, [][]string{first.brief(), second.brief(), w.inputs()})
			equal(w.T, 1, turns.Load())
		})
	}
}

func TestHistoryPutsEachMessageBeforeItsReply(t *testing.T) {
	for _, fake := range []streamtest.Options{{}, {StampAfterTurn: true}, {StampAfterTurn: true, InsertionOrder: true}} {
		inWorld(t, false, fake, relay.Options{}, func(w *world) {
			c := &client{world: w}
			for _, text := range []string{"a", "b", "c"} {
				c.say(text)
				time.Sleep(time.Minute)
			}
			texts := func(query string) []string {
				return regexp.MustCompile(`"text":"[^"]*`).FindAllString(w.text(http.MethodGet, "/c"+query, ""), -1)
			}
			want := []string{`"text":"a`, `"text":"You said: a`, `"text":"b`, `"text":"You said: b`, `"text":"c`, `"text":"You said: c`}
			c.reload()
			equal(w.T, [][]string{want, want[2:], {"You said: c"}}, [][]string{texts(""), texts("?turns=2"), c.brief()})
		})
	}
}

func TestHistoryInMidTurnHasTheTurnsMessage(t *testing.T) {
	agent := func(t *streamtest.Turn) { t.Say("first"); t.Use(0, streamtest.Tool{Name: "bash", Ask: true}) }
	for _, fake := range []streamtest.Options{{}, {StampAfterTurn: true, InsertionOrder: true}} {
		fake.Agent = agent
		inWorld(t, false, fake, relay.Options{}, func(w *world) {
			(&client{world: w}).say("hi")
			got := w.text(http.MethodGet, "/c", "")
			equal(w.T, []bool{true, false}, []bool{strings.Contains(got, `"text":"hi"`), strings.Contains(got, "first")})
		})
	}
}

func TestReloadFindsTheStartOfATurnThatPaused(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.Session.Emit(`{"type":"session.thread_status_running","session_thread_id":"sub"}`)
		for range 3 {
			t.Say("more")
			t.Session.Emit(`{"type":"session.status_idle","stop_reason":{"type":"end_turn"}}`)
			t.Wait(time.Minute)
			t.Session.Emit(`{"type":"session.status_running"}`)
		}
		t.Session.Emit(`{"type":"session.thread_status_idle","session_thread_id":"sub"}`)
	}
	inBoth(t, agent, relay.Options{}, func(w *world) {
		c := &client{world: w}
		c.say("hi")
		c.reload()
		equal(w.T, []string{"more", "more", "more"}, c.brief())
	})
}

func TestSnapshotKeepsTheClientsOwnMessagesAndItsLimit(t *testing.T) {
	inWorld(t, true, streamtest.Options{}, relay.Options{}, func(w *world) {
		for i := range 3 {
			w.text(http.MethodPost, "", fmt.Sprintf(`{"messages":[{"id":"%d","role":"user","content":[{"type":"image","source":{"type":"data","mimeType":"image/png","value":%q}}]}]}`,
				i, strings.Repeat(fmt.Sprint(i), 4<<20)))
		}
		got := w.text(http.MethodPost, "", "{\"messages\":[{\"id\":\"s\",\n\"role\":\"system\",\"content\":\"be brief\"}]}")
		has := func(s string) bool { return strings.Contains(got, s) }
		equal(w.T, []any{3, false, true, true}, []any{strings.Count(got, `"image/png"`), has(`"value":"0`), has(`"value":"1`), has(`{"id":"s","role":"system","content":"be brief"},{"role":"user"`)})
	})
}

func TestLongHistoryIsTakenAndResolveSeesOnlyTheNewest(t *testing.T) {
	inBoth(t, nil, relay.Options{}, func(w *world) {
		w.resolve = func(r *http.Request, session *stream.Session) (*stream.Session, error) {
			body, _ := io.ReadAll(r.Body)
			equal(w.T, []any{"c", true, true}, []any{r.PathValue("chat"), relay.NeedsSession(r), len(body) < 200 && strings.Contains(string(body), `"own":1`)})
			return session, nil
		}
		old := fmt.Sprintf(`{"role":"assistant","content":%q},`, strings.Repeat("a", 1<<20))
		got := w.text(http.MethodPost, "/", `{"id":"c","threadId":"c","state":null,"messages":[`+strings.Repeat(old, 40)+
			`{"id":null,"role":"user","content":"hi \ud83d","parts":[{"type":"text","text":"hi \ud83d"}]}],"own":1}`)
		equal(w.T, []any{true, []string{"message"}}, []any{strings.HasPrefix(got, "200"), w.inputs()})
	})
}

func TestNoSessionYetIsAnEmptyConversation(t *testing.T) {
	inBoth(t, nil, relay.Options{}, func(w *world) {
		w.resolve = func(r *http.Request, _ *stream.Session) (*stream.Session, error) {
			equal(w.T, []any{"a/b", false}, []any{r.PathValue("chat"), relay.NeedsSession(r)})
			return nil, nil
		}
		equal(w.T, "204 ", w.text(http.MethodPost, "/a%2Fb/stop", ""))
		if got := w.text(http.MethodGet, "/a%2Fb/stream/", ""); w.agui {
			equal(w.T, true, strings.Contains(got, "RUN_FINISHED"))
		} else {
			equal(w.T, []string{"204 ", "200 []"}, []string{got, w.text(http.MethodGet, "/a%2Fb", "")})
		}
		equal(w.T, streamtest.Stats{}, w.api.Stats())
	})
}

func TestBadRequestsAreRefusedBeforeResolve(t *testing.T) {
	user := func(fields string) string { return `{"messages":[{"id":"m","role":"user",` + fields + `}]}` }
	long := strings.Repeat("a", 1<<20+1)
	inBoth(t, nil, relay.Options{}, func(w *world) {
		w.resolve = func(*http.Request, *stream.Session) (*stream.Session, error) { panic("resolved") }
		for body, want := range map[string]string{
			``:                               "JSON object",
			`[]`:                             "JSON object",
			`{"messages":{}}`:                "JSON object",
			`{"messages":[{"role":"user"`:    "JSON object",
			`{"messages":[{"role":1}]}`:      "role",
			`{"state":"` + long + `"}`:       "413",
			user(`"content":" ","parts":[]`): "empty",
			user(`"content":"` + long + `","parts":[{"type":"text","text":"` + long + `"}]`):                                                             "413",
			user(`"content":"` + strings.Repeat(long, 40) + `"`):                                                                                         "32 MiB",
			user(`"content":[{"type":"image","source":{"type":"url","value":"https://a.invalid"}}],"parts":[{"type":"file","url":"https://a.invalid"}]`): "not as a link",
			user(`"content":[{"type":"audio","source":{"type":"url","value":"data:audio/wav,a"}}],"parts":[{"type":"file","url":"data:audio/wav,a"}]`):   "not of a type",
			`{"resume":[{"interruptId":"a"}],"messages":[{"role":"assistant","parts":[{"toolCallId":"a","state":"approval-responded"}]}]}`:               "approved",
		} {
			if got := w.text(http.MethodPost, "", body); got[0] != '4' || !strings.Contains(got, want) {
				w.Errorf("%.80s gave %.200s, want %s", body, got, want)
			}
		}
		equal(w.T, []string{"405", "400"}, []string{w.text(http.MethodPut, "", "")[:3], w.text(http.MethodGet, "/c?turns=x", "")[:3]})
	})
}

func TestDamagedIDNeverBreaksTheHandler(t *testing.T) {
	agent := func(t *streamtest.Turn) {
		t.SaySlowly("a b", time.Second)
		t.Use(time.Second, streamtest.Tool{Name: "search"})
	}
	inBoth(t, agent, relay.Options{TimeLimit: time.Second}, func(w *world) {
		c, r := &client{world: w}, rand.New(rand.NewPCG(1, 2))
		c.say("hi")
		for _, id := range slices.Sorted(maps.Keys(c.ids)) {
			for range 10 {
				at := r.IntN(len(id))
				resp := w.do(http.MethodGet, "/c/stream", nil, id[:at]+string(rune('A'+r.IntN(26)))+id[at+r.IntN(2)*(len(id)-at):])
				_, err := io.ReadAll(resp.Body)
				equal(w.T, []any{true, nil}, []any{resp.StatusCode == 200 || resp.StatusCode == 400, err})
			}
		}
	})
}
