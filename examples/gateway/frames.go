package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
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
	deleted  bool  // the caller has been told so
	err      error // the loop's, whole: it is this caller's own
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
	_, body := envelope(cmp.Or(f.err, err))
	return f.write("event: error\n", body)
}

func (f *frames) Refuse(w http.ResponseWriter, failure relay.Failure) {
	refuse(w, cmp.Or[error](f.err, failure))
}

func refuse(w http.ResponseWriter, err error) {
	status, body := envelope(err)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(body)
}

// envelope spells an error as the API does, in the API's own words if it has given any.
func envelope(err error) (status int, body []byte) {
	api, ok := errors.AsType[*stream.APIError](err)
	if errors.Is(err, stream.ErrTerminated) {
		api = &stream.APIError{Status: http.StatusBadRequest, Type: "invalid_request_error", Message: err.Error()}
	} else if !ok || api.Status < 400 {
		api = &stream.APIError{Status: http.StatusBadGateway, Message: err.Error()}
	}
	body, _ = json.Marshal(map[string]any{"type": "error", "request_id": api.RequestID, "error": map[string]string{"type": cmp.Or(api.Type, "api_error"), "message": api.Message}})
	return api.Status, body
}
