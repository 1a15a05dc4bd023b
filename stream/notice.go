package stream

import (
	"cmp"
	"context"
	"log/slog"
	"runtime/debug"
	"time"
)

// A NoticeKind says what a [Notice] reports.
type NoticeKind string

// The kinds of [Notice].
const (
	Dropped   NoticeKind = "dropped"   // an open stream ended or went dead
	Retrying  NoticeKind = "retrying"  // a request failed and will be made again
	Recovered NoticeKind = "recovered" // after a drop, events came from the list
)

// A Notice reports trouble that the library handled. See [Config.OnNotice].
type Notice struct {
	Kind      NoticeKind
	SessionID string        // empty while a session is being created, and for trouble that is no one session's
	ThreadID  string        // if it was a thread's log that was being read
	Err       error         // Dropped and Retrying: the cause
	Delay     time.Duration // Dropped and Retrying: the wait before the next attempt
	Events    int           // Recovered: how many
}

func (c *Client) notify(ctx context.Context, n Notice) {
	defer func() {
		// A shared stream's goroutine has no caller to recover for it.
		if p := recover(); p != nil {
			cmp.Or(c.logger, slog.Default()).ErrorContext(ctx, "agentstream: OnNotice panicked", "panic", p, "stack", string(debug.Stack()))
		}
	}()
	if c.onNotice != nil {
		c.onNotice(n)
	}
	if c.logger == nil {
		return
	}
	details := []any{"session", n.SessionID, "cause", n.Err, "delay", n.Delay}
	if n.Kind == Recovered {
		details = []any{"session", n.SessionID, "events", n.Events}
	}
	if n.ThreadID != "" {
		details = append(details, "thread", n.ThreadID)
	}
	c.logger.Log(ctx, slog.LevelInfo, "agentstream: "+string(n.Kind), details...)
}
