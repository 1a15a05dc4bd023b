package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"

	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

// frames is the API's own wire format, as a [relay.Format].
type frames struct {
	previews []string        // the types whose previews the caller has asked for
	hidden   map[string]bool // the events of other types that are being written
	body     io.Writer
	frame    []byte
	deleted  bool // the caller has been told so
	refuse   func()
}

func (f *frames) Begin(header http.Header, body io.Writer) (heartbeat []byte) {
	header.Set("Content-Type", relay.EventStream)
	f.body = body
	return []byte(": waiting\n\n")
}

func (f *frames) Encode(e stream.Event) error {
	if delete(f.hidden, e.ID); e.Type == "event_start" || len(f.hidden) > 0 {
		if p, ok := e.Preview(); ok && (f.hidden[p.EventID] || p.Type != "" && !slices.Contains(f.previews, p.Type)) {
			f.hidden[p.EventID] = true
			return nil
		}
	}
	f.deleted = e.Type == "session.deleted"
	return f.write("event: message\n", e.Raw) // the SDKs skip a frame with no name
}

func (f *frames) write(name string, data []byte) error {
	if bytes.IndexByte(data, '\n') >= 0 || bytes.IndexByte(data, '\r') >= 0 { // a list may be indented
		data = bytes.Join(bytes.FieldsFunc(data, func(r rune) bool { return r == '\n' || r == '\r' }), nil)
	}
	f.frame = relay.AppendFrame(append(f.frame[:0], name...), nil, data)
	_, err := f.body.Write(f.frame)
	return err
}

// End tells of anything but the session's end, since the SDKs take a clean end for success.
func (f *frames) End(err error) error {
	if err == nil || f.deleted {
		return nil
	}
	return f.write("event: error\n", envelope(err))
}

// Refuse has the proxy ask once more, so that the caller gets the API's own refusal, headers and all.
func (f *frames) Refuse(w http.ResponseWriter, _ relay.Failure) {
	clear(w.Header())
	f.refuse()
}

// envelope spells an error as the API does.
func envelope(err error) []byte {
	body, _ := json.Marshal(map[string]any{"type": "error", "error": map[string]string{"type": "api_error", "message": err.Error()}})
	return body
}
