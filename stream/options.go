package stream

import (
	"context"
	"time"

	"github.com/agentstream/agentstream/internal/turn"
)

// An Option adjusts [Session.Events], [Session.Turn] or [Session.Ask].
type Option func(*options)

type options struct {
	after     Cursor
	lastTurns *int
	before    Cursor
	end       turn.Position // before, once it has been read
	fromNow   bool
	follow    bool
	previews  bool
	timeLimit time.Duration // negative until set

	onHealth   func(error)
	onCaughtUp func() // nil once it has been called
	onAction   func([]ToolCall) bool

	once       *string
	beforeSend func(context.Context) error

	tools       map[string]ToolFunc
	parallel    int
	toolTimeout time.Duration
	finishTools context.Context
	untilAction bool
	unread      bool // no caller sees the events, so only their order and their end matter
}

// resumes reports whether the options name a place to start.
func (o *options) resumes() bool {
	return o.after != "" || o.lastTurns != nil || o.before != "" || o.fromNow
}

// attends reports whether the loop must know of every call that waits.
func (o *options) attends() bool { return len(o.tools) > 0 || o.untilAction }

const defaultTimeLimit = 20 * time.Minute

// After makes [Session.Events] or [Session.Ask] start after the event that gave the cursor.
// A cursor from within a [Session.Turn] ends at that turn's end; one from a turn's
// end yields the turns since, if any. The empty cursor is the session's start.
func After(cursor Cursor) Option { return func(o *options) { o.after = cursor } }

// Follow goes on across turns, until the session terminates. It removes the
// default time limit.
func Follow() Option { return func(o *options) { o.follow = true } }

// FromNow is [Follow] with no history: it yields what the API's own stream would if that never dropped.
// [OnCaughtUp] says when the stream is open, so that an input which is sent then cannot be missed. If the
// session has terminated, it yields that, or gives [ErrTerminated]. A cursor in [After] comes first.
func FromNow() Option { return func(o *options) { o.fromNow, o.follow = true, true } }

// Previews also yields event_start and event_delta: see [Event.Preview]. They are
// best effort and never move the cursor. None comes after its final event, unless a
// resume repeats that event.
func Previews() Option { return func(o *options) { o.previews = true } }

// UntilAction also ends the loop, with no error, when the session waits for an answer that
// none of the loop's [Tools] gives. That is once it is idle, or, if a call waits while it runs,
// once it has been silent for 5 seconds. [Session.Pending] then has the calls, and the last
// cursor goes on with the turn.
func UntilAction() Option { return func(o *options) { o.untilAction = true } }

// OnAction is [UntilAction] with a say: the loop ends only if f, given the calls that wait, returns true.
// Otherwise it goes on, and may ask again. f runs on the loop's goroutine, between events.
func OnAction(f func(waiting []ToolCall) bool) Option {
	return func(o *options) { o.untilAction, o.onAction = true, f }
}

// OnCaughtUp has f called once, on the loop's goroutine, when the loop has yielded the history that the
// list has so far. A list that lags may have more later. A loop can end before that, with no call.
func OnCaughtUp(f func()) Option { return func(o *options) { o.onCaughtUp = f } }

// BeforeSend has [Session.Turn] or [Session.Ask] call check just before each attempt to POST its
// input, which can be long after it was called. If check fails, so does the call, with its error.
func BeforeSend(check func(context.Context) error) Option {
	return func(o *options) { o.beforeSend = check }
}

// TimeLimit ends the loop with [ErrTimeLimit] after d of wall clock. The default
// is 20 minutes; zero or less means no limit.
func TimeLimit(d time.Duration) Option { return func(o *options) { o.timeLimit = max(d, 0) } }

func applyOptions(opts []Option) options {
	o := options{timeLimit: -1, parallel: defaultParallel, toolTimeout: defaultToolTimeout}
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	if o.timeLimit < 0 && !o.follow {
		o.timeLimit = defaultTimeLimit
	}
	return o
}
