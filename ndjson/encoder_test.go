package ndjson_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/stream"
)

// encode returns the lines for a log, with each cursor shown as C.
func encode(t *testing.T, opts *ndjson.Options, log ...string) (lines []string) {
	inWorld(t, nil, func(w *world) {
		for _, event := range append(log, `{"id":"end","type":"session.status_idle","stop_reason":{"type":"end_turn"}}`) {
			w.fake.Emit(event)
		}
		var out bytes.Buffer
		enc := ndjson.NewEncoder(&out, opts)
		for event, err := range w.session(false).Events(w.Context()) {
			if err = errors.Join(err, enc.Encode(event)); err != nil {
				t.Fatal(err)
			}
		}
		if err := enc.Close(nil); err != nil || enc.Close(nil) == nil {
			t.Fatalf("Close must work once: %v", err)
		}
		lines = strings.Split(regexp.MustCompile(`"cursor":"[\w-]{96}"`).ReplaceAllString(strings.TrimSuffix(out.String(), "\n"), "C"), "\n")
	})
	return lines
}

const done = `{"type":"done","stop_reason":"end_turn",C}`

func TestDefaultLinesKeepSecretsBack(t *testing.T) {
	equal(t, []string{
		`{"type":"user","id":"1","text":"a\n\"\u003cb\u003e\"\u001b",C}`,
		`{"type":"status","kind":"thinking","id":"3",C}`,
		`{"type":"status","kind":"tool_use","id":"4","name":"find","label":"wiki: find",C}`,
		`{"type":"status","kind":"tool_result","id":"5","tool_use_id":"4","ok":false,C}`,
		`{"type":"action","kind":"confirm","id":"6","name":"bash","label":"bash","input":{"run":"ls"},C}`,
		`{"type":"status","kind":"answered","id":"7","tool_use_id":"6","ok":true,C}`,
		`{"type":"action","kind":"custom_tool","id":"8","name":"mine","label":"mine",C}`,
		`{"type":"status","kind":"session_error","id":"9","message":"The agent hit an error and is retrying.",C}`,
		`{"type":"text","id":"11","text":"",C}`,
		`{"type":"text","id":"12","text":"a\nb",C}`,
		`{"type":"status","kind":"session_error","id":"13","message":"One of the agent's tools is not available.",C}`,
		`{"type":"user","id":"14","text":"","attachments":[{"kind":"image"},{"kind":"document","name":"a.txt","media_type":"text/plain"}],C}`,
		`{"type":"turn_end","id":"end","stop_reason":"end_turn",C}`,
		done,
	}, encode(t, nil,
		`{"id":"1","type":"user.message","content":[{"type":"text","text":"a\n\"<b>\"\u001b"}]}`,
		`{"id":"2","type":"system.message","content":[{"type":"text","text":"SECRET"}]}`,
		`{"id":"3","type":"agent.thinking"}`,
		`{"id":"4","type":"agent.mcp_tool_use","name":"find","mcp_server_name":"wiki","input":{"q":"SECRET"}}`,
		`{"id":"5","type":"agent.mcp_tool_result","mcp_tool_use_id":"4","is_error":true,"content":[{"type":"text","text":"SECRET"}]}`,
		`{"id":"6","type":"agent.tool_use","name":"bash","input":{"run":"ls"},"evaluated_permission":"ask"}`,
		`{"id":"7","type":"user.tool_confirmation","tool_use_id":"6","result":"allow"}`,
		`{"id":"8","type":"agent.custom_tool_use","name":"mine","evaluated_permission":"allow","input":{"q":"SECRET"}}`,
		`{"id":"9","type":"session.error","error":{"message":"SECRET","retry_status":{"type":"retrying"}}}`,
		`{"id":"10","type":"future.thing","text":"SECRET"}`,
		`{"id":"11","type":"agent.message","content":[{"type":"redacted"}]}`,
		`{"id":"12","type":"agent.message","content":[{"text":"a\n","type":"text"},{"type":"other","text":"SECRET"},{"type":"text","text":null},7,{"type":"text","text":"b"}]}`,
		`{"id":"13","type":"session.error","error":{"type":"mcp_connection_failed_error","message":"SECRET","retry_status":{"type":"exhausted"}}}`,
		`{"id":"14","type":"user.message","content":[{"type":"image","source":{"type":"url","url":"SECRET"}},`+
			`{"type":"document","title":"a.txt","source":{"type":"text","media_type":"text/plain","data":"SECRET"}}]}`))
}

func TestRawModeCarriesEventsWhole(t *testing.T) {
	equal(t, `{"type":"event","id":"1","event":{"a":[1],"id":"1","processed_at":"2000-01-01T00:00:00Z","type":"future.thing"},C}`,
		encode(t, &ndjson.Options{Raw: true}, `{"id":"1","type":"future.thing","a":[1]}`)[0])

	var out bytes.Buffer
	err := ndjson.NewEncoder(&out, &ndjson.Options{Raw: true}).Encode(stream.Event{Type: "x", Raw: []byte("{\r\n\"a\":\n\"b\\n\"}")})
	equal(t, []any{`{"type":"event","event":{"a":"b\n"}}` + "\n", true}, []any{out.String(), err == nil})
}

func TestMapAddsAndDropsLines(t *testing.T) {
	opts := &ndjson.Options{Map: func(event stream.Event, lines []ndjson.Line) []ndjson.Line {
		if event.Type == "agent.message" {
			return append(lines, ndjson.Line{Type: "mine", Data: json.RawMessage("[1,\n2]")})
		}
		return nil
	}}
	equal(t, []string{`{"type":"text","id":"2","text":""}`, `{"type":"mine","id":"2","data":[1,2],C}`, done},
		encode(t, opts, `{"type":"agent.thinking"}`, `{"id":"2","type":"agent.message"}`))

	for _, bad := range []ndjson.Line{{}, {Type: ndjson.TypeDone}, {Type: "mine", Data: []byte("{")}} {
		enc := ndjson.NewEncoder(io.Discard, &ndjson.Options{Map: func(stream.Event, []ndjson.Line) []ndjson.Line { return []ndjson.Line{bad} }})
		if enc.Encode(stream.Event{}) == nil {
			t.Errorf("%+v was written", bad)
		}
	}
}

func TestDecoder(t *testing.T) {
	const text = `{"type":"text","text":"é","cursor":"c1","new_field":[1],"id":null}`
	for name, tc := range map[string]struct {
		body string
		want []string
		err  error
	}{
		"whole":                 {text + "\n" + `{"type":"done"}` + "\nignored", []string{"text é", "done"}, io.EOF},
		"CRLF and blank lines":  {text + "\r\n\r\n" + `{"type":"segment_end"}`, []string{"text é", "segment_end"}, io.EOF},
		"an unknown type":       {`{"type":"new","text":7,"cursor":"c1"}` + "\n" + `{"type":"error","code":"x"}` + "\n", []string{"new", "error x"}, io.EOF},
		"no closing line":       {text + "\n", []string{"text é"}, ndjson.ErrCut},
		"cut inside a line":     {text + "\n" + `{"type":"done"`, []string{"text é"}, ndjson.ErrCut},
		"a line past the limit": {text + "\n" + strings.Repeat("a", 34<<20), []string{"text é"}, stream.ErrTooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			dec := ndjson.NewDecoder(iotest.HalfReader(strings.NewReader(tc.body)))
			var lines []ndjson.Line
			line, err := dec.Next()
			for ; err == nil; line, err = dec.Next() {
				lines = append(lines, line)
			}
			if !errors.Is(err, tc.err) || errors.Is(err, io.EOF) != errors.Is(tc.err, io.EOF) {
				t.Errorf("got %v, want %v", err, tc.err)
			}
			equal(t, tc.want, brief(lines))
			equal(t, "c1", dec.Cursor())
		})
	}
	if _, err := ndjson.NewDecoder(strings.NewReader("<html>\n")).Next(); err == nil || !strings.Contains(err.Error(), "line 1") {
		t.Errorf("got %v", err)
	}
}
