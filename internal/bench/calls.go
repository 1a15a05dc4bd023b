package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/stream"
)

// calls times the smaller interfaces, on the typical workload.
func calls(api servers) {
	url := api.plain
	header("Call", "Time", "Peer", "Peer's time", "Peer ÷ call")
	session, official := newClient(url, false).Session("live.typical"), newSDK(url)
	var events []stream.Event
	var body bytes.Buffer
	enc := ndjson.NewEncoder(&body, nil)
	for event, err := range session.Events(ctx) {
		check(err)
		check(enc.Encode(event))
		events = append(events, event)
	}
	check(enc.Close(nil))
	compare := func(name string, n int, ours func(), peer string, theirs func()) {
		if theirs == nil {
			row(name, per(race(ours)[0], n), "", "", "")
			return
		}
		t := race(ours, theirs)
		row(name, per(t[0], n), peer, per(t[1], n), ratio(t[1], t[0]))
	}
	over := func(typ string, f func(*stream.Event)) (n int, run func()) {
		var chosen []stream.Event
		for _, e := range events {
			if typ == "" || e.Type == typ {
				chosen = append(chosen, e)
			}
		}
		return len(chosen), func() {
			for i := range chosen {
				f(&chosen[i])
			}
		}
	}
	accessor := func(name, typ string, ours func(*stream.Event), into func() any) {
		n, run := over(typ, ours)
		_, decode := over(typ, func(e *stream.Event) { check(json.Unmarshal(e.Raw, into())) })
		compare(name, n, run, "`encoding/json`", decode)
	}

	const sends = 500
	compare("`Send`", sends, func() {
		for range sends {
			must(session.Send(ctx, stream.Message("hi")))
		}
	}, "SDK", func() {
		for range sends {
			official.send(session.ID())
		}
	})
	n, cursors := over("", func(e *stream.Event) { expect("cursor", len(e.Cursor()), 96) })
	compare("`Cursor`", n, cursors, "", nil)
	accessor("`Text`", "agent.message", func(e *stream.Event) { _ = e.Text() }, func() any {
		return new(struct{ Content []struct{ Type, Text string } })
	})
	accessor("`ToolCall`", "agent.mcp_tool_use", func(e *stream.Event) { e.ToolCall() }, func() any { return new(stream.ToolCall) })
	accessor("`ToolResult`", "agent.mcp_tool_result", func(e *stream.Event) { e.ToolResult() }, func() any { return new(stream.ToolResult) })
	enc = ndjson.NewEncoder(io.Discard, nil)
	n, encode := over("", func(e *stream.Event) { check(enc.Encode(*e)) })
	compare("`Encoder.Encode`", n, encode, "", nil)
	compare("`Decoder.Next`", bytes.Count(body.Bytes(), []byte{'\n'}), func() {
		for dec := ndjson.NewDecoder(bytes.NewReader(body.Bytes())); must(dec.Next()).Type != ndjson.TypeDone; {
			continue
		}
	}, "`encoding/json`", func() {
		for lines := bufio.NewScanner(bytes.NewReader(body.Bytes())); lines.Scan(); {
			check(json.Unmarshal(lines.Bytes(), new(ndjson.Line)))
		}
	})
}
