package main

import (
	"context"
	"io"
	"iter"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/agentstream/agentstream/ndjson"
	"github.com/agentstream/agentstream/stream"
)

// withThreads passes on a session's events. It prints each subagent's thread from when that first appears
// in them, and ends once all are printed. They are read through one Client, and so within its allowance.
func withThreads(ctx context.Context, session *stream.Session, events iter.Seq2[stream.Event, error], newEncoder func() *ndjson.Encoder) iter.Seq2[stream.Event, error] {
	return func(yield func(stream.Event, error) bool) {
		ctx, abandon := context.WithCancel(ctx)
		sessionRuns, sessionEnds := context.WithCancel(ctx)
		var threads errgroup.Group
		defer func() { sessionEnds(); abandon(); _ = threads.Wait() }()

		opened := map[string]bool{}
		for event, err := range events {
			if err != nil {
				abandon()
				_ = threads.Wait() // so that the closing line is the last
			}
			if !yield(event, err) || err != nil {
				return
			}
			if status, _ := event.ThreadStatus(); status.Subagent && !opened[status.ThreadID] {
				opened[status.ThreadID] = true
				threads.Go(func() error { return printThread(ctx, sessionRuns, session.Thread(status.ThreadID), newEncoder()) })
			}
		}
		sessionEnds()
		if err := threads.Wait(); err != nil {
			yield(stream.Event{}, err)
		}
	}
}

// printThread follows a thread while its session runs, since a follow-up can wake it. Then it reads on until the thread rests.
func printThread(ctx, sessionRuns context.Context, thread *stream.Thread, enc *ndjson.Encoder) error {
	var cursor stream.Cursor
	printAll := func(events iter.Seq2[stream.Event, error]) error {
		for event, err := range events {
			if err == nil {
				cursor, err = event.Cursor(), enc.Encode(event)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	if err := printAll(thread.Events(sessionRuns, stream.Follow())); err == nil || sessionRuns.Err() == nil {
		return err
	}
	return printAll(thread.Events(ctx, stream.After(cursor)))
}

// A lockedWriter lets encoders share an output. Each writes whole lines.
type lockedWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (l *lockedWriter) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.w.Write(p)
}
