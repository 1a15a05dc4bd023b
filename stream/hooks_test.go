package stream_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

func asksTwice(t *streamtest.Turn) {
	t.Use(0, streamtest.Tool{Name: "first", Ask: true})
	t.Use(0, streamtest.Tool{Name: "second", Ask: true})
}

func TestOnlyATurnsOwnStatusesAreItsEdges(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running, idle("requires_action"), running, idle("end_turn"), running, `{"type":"session.status_terminated"}`)
		edges := each(w.all(w.session.Events(w.Context())), func(e stream.Event) string { return fmt.Sprint(e.StartsTurn(), e.EndsTurn()) })
		equal(t, []string{"true false", "false false", "false false", "false true", "true false", "false true"}, edges)
	})
}

func TestOnActionEndsTheLoopOnlyWhenItSaysSo(t *testing.T) {
	inWorld(t, streamtest.Options{Agent: asksTwice}, func(w *world) {
		var asked []string
		got := w.all(w.session.Turn(w.Context(), stream.Message("hi"), stream.OnAction(func(waiting []stream.ToolCall) bool {
			if asked = append(asked, waiting[0].Name); len(asked) == 1 {
				w.send(stream.Allow(waiting[0].ID))
			}
			return waiting[0].Name == "second"
		})))
		equal(t, []string{"first", "second"}, asked)
		equal(t, "session.status_idle", last(got).Type)
	})
}

func TestOnCaughtUpComesBetweenHistoryAndNews(t *testing.T) {
	for _, adjust := range []func(*stream.Config){nil, share} {
		inWorld(t, streamtest.Options{}, func(w *world) {
			w.emit(running, message("old"))
			w.after(time.Second, func() { w.emit(message("new"), idle("end_turn")) })
			var got []string
			for event, err := range w.connect(adjust).Events(w.Context(), stream.OnCaughtUp(func() { got = append(got, "|") })) {
				equal(t, nil, err)
				got = append(got, event.Text())
			}
			equal(t, "old|new", strings.Join(got, ""))
		})
	}
}

func TestBeforeSendCanKeepAnInputBack(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		no := errors.New("no")
		_, err := w.session.Ask(w.Context(), stream.Message("hi"), stream.BeforeSend(func(context.Context) error { return no }))
		equal(t, []any{true, true, 0}, []any{errors.Is(err, no), errors.Is(err, stream.ErrNotSent), w.server.Stats().Sends})
	})
}

func TestOutageEndsBeforeWhatTheListRecovers(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		var streamDown, listDown atomic.Bool
		session := w.connect(through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			if listDown.Load() || streamDown.Load() && strings.HasSuffix(r.URL.Path, "/stream") {
				return nil, errors.New("reset")
			}
			return next.RoundTrip(r)
		}))
		w.emit(running)
		w.after(time.Second, func() {
			streamDown.Store(true)
			listDown.Store(true)
			w.fake.Drop(streamtest.DropReset)
			w.emit(message("recovered"), idle("end_turn"))
		})
		w.after(10*time.Second, func() { listDown.Store(false) })
		w.after(time.Minute, func() { streamDown.Store(false) })
		var got []string
		for event, err := range session.Events(w.Context(), stream.OnHealth(func(err error) { got = append(got, fmt.Sprint(err == nil, " ")) })) {
			equal(t, nil, err)
			got = append(got, event.Text())
		}
		equal(t, true, strings.HasPrefix(strings.Join(got, ""), "true false true recovered"))
	})
}

func TestTurnsBeforeRefusesOtherCursors(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		w.emit(running, message("a"), idle("end_turn"), running, message("b"), idle("end_turn"))
		start, err := w.session.TurnsBefore(w.Context(), "", 1)
		equal(t, nil, err)
		earlier := w.all(w.session.Events(w.Context(), stream.Before(start)))
		equal(t, [][]string{{"a"}, {"b"}}, [][]string{texts(earlier), texts(w.all(w.session.Events(w.Context(), stream.After(start))))})
		_, err = w.session.TurnsBefore(w.Context(), earlier[1].Cursor(), 1)
		equal(t, true, errors.Is(err, stream.ErrCursor))
	})
}
