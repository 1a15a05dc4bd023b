package stream

import "time"

// An Option adjusts [Session.Events] or [Session.Turn].
type Option func(*options)

type options struct {
	after     Cursor
	follow    bool
	previews  bool
	timeLimit time.Duration // negative until set
}

const defaultTimeLimit = 20 * time.Minute

// After makes [Session.Events] start after the event that gave the cursor. A
// cursor from within a [Session.Turn] ends at that turn's end; one from a turn's
// end yields the turns since, if any. The empty cursor is the session's start.
func After(cursor Cursor) Option { return func(o *options) { o.after = cursor } }

// Follow goes on across turns, until the session terminates. It removes the
// default time limit.
func Follow() Option { return func(o *options) { o.follow = true } }

// Previews also yields event_start and event_delta: see [Event.Preview]. They are
// best effort and never move the cursor. None comes after its final event, unless a
// resume repeats that event.
func Previews() Option { return func(o *options) { o.previews = true } }

// TimeLimit ends the loop with [ErrTimeLimit] after d of wall clock. The default
// is 20 minutes; zero or less means no limit.
func TimeLimit(d time.Duration) Option { return func(o *options) { o.timeLimit = max(d, 0) } }

func applyOptions(opts []Option) options {
	o := options{timeLimit: -1}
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
