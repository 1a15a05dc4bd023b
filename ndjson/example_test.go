package ndjson_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// fakeSession stands in for the session of the signed-in user.
func fakeSession() (*stream.Session, func()) {
	api := streamtest.NewServer(nil)
	client, _ := stream.NewClient(api.Config())
	return client.Session(api.NewSession().ID), api.Close
}

// serveOnce makes one request of a handler, and prints the lines of its response.
func serveOnce(handler http.Handler, r *http.Request) {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	dec := ndjson.NewDecoder(w.Body)
	for line, err := dec.Next(); err == nil; line, err = dec.Next() {
		fmt.Println(w.Code, strings.TrimSpace(line.Type+" "+line.Text+line.StopReason+line.Code))
	}
}

func ExampleNewHandler() {
	session, stop := fakeSession()
	defer stop()

	handler := ndjson.NewHandler(func(r *http.Request) (*stream.Session, error) {
		if r.Header.Get("Authorization") != "Bearer letmein" {
			return nil, &relay.Refusal{Status: http.StatusUnauthorized}
		}
		return session, nil
	}, nil)

	serveOnce(handler, httptest.NewRequest(http.MethodGet, "/", nil))
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"message":"Hello"}`))
	r.Header.Set("Authorization", "Bearer letmein")
	serveOnce(handler, r)
	// Output:
	// 401 error refused
	// 200 user Hello
	// 200 turn_start
	// 200 text You said: Hello
	// 200 turn_end end_turn
	// 200 done end_turn
}

func ExampleRelay() {
	session, stop := fakeSession()
	defer stop()

	summarise := func(w http.ResponseWriter, r *http.Request) {
		source := func(ctx context.Context) iter.Seq2[stream.Event, error] {
			return session.Turn(ctx, stream.Message("Summarise"))
		}
		if err := ndjson.Relay(w, r, source, nil); err != nil {
			log.Print(err) // the client has had its answer
		}
	}

	serveOnce(http.HandlerFunc(summarise), httptest.NewRequest(http.MethodPost, "/", nil))
	// Output:
	// 200 user Summarise
	// 200 turn_start
	// 200 text You said: Summarise
	// 200 turn_end end_turn
	// 200 done end_turn
}

func ExampleEncoder() {
	enc := ndjson.NewEncoder(os.Stdout, nil)
	err := enc.Encode(stream.Event{ID: "sevt_1", Type: "agent.message", Raw: []byte(`{"content":[{"type":"text","text":"Hi"}]}`)})
	if err := enc.Close(err); err != nil {
		panic(err)
	}
	// Output:
	// {"type":"text","id":"sevt_1","text":"Hi"}
	// {"type":"done"}
}

func ExampleDecoder() {
	dec := ndjson.NewDecoder(strings.NewReader(`{"type":"text","text":"Hi","cursor":"c1"}` + "\n" + `{"type":"te`))
	for {
		line, err := dec.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		if err != nil {
			fmt.Println(err, "after", dec.Cursor())
			return
		}
		fmt.Println(line.Text)
	}
	// Output:
	// Hi
	// ndjson: the response was cut after c1
}
