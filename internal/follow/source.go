// Package follow makes all of a loop's reads of the API. A [Follower] reads a
// [Source] through a [backfill.Merge], and is a [Log].
package follow

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/agentstream/agentstream/backfill"
)

// A Log is a session's events, once each and in order, with the drops hidden.
type Log interface {
	// Ask says what the reader needs to know. It does not block.
	Ask(backfill.Need)
	// Next waits until there are events, or the state may have changed, or until a
	// time if that is not zero. The events are valid until the next call, and must
	// not be changed. An error ends the Log, and comes after all of its events.
	Next(ctx context.Context, until time.Time) ([]backfill.Event, backfill.State, error)
	// Trouble returns the last failure that is being retried, if any.
	Trouble() error
	// Close ends every read.
	Close()
}

// A Source is something that has a stream, a list and a status. Each call is one
// attempt, and fails with a [Temporary] if another may succeed.
type Source interface {
	// Open returns once the stream is open.
	Open(ctx context.Context) (Stream, error)
	// List returns one page. Both directions give the oldest event first.
	List(ctx context.Context, q Query) (Page, error)
	// Status asks for the session's status.
	Status(ctx context.Context) (Status, error)
}

// A Stream is an open stream.
type Stream struct {
	// Date is the server's time, if it gave one.
	Date time.Time
	// Read hands over what the stream carries, until it ends, or send fails, or the
	// context of Open ends. It returns why, and must be called once.
	Read func(send func(Chunk) error) error
}

// A Chunk is a few events, which may be decoded only when they are asked for.
type Chunk struct {
	// An event is valid until the next, and an error ends the stream.
	Events iter.Seq2[*backfill.Event, error]
	Size   int // the bytes that they take
}

// A Query names a page.
type Query struct {
	Floor     int64    // servers may return older events too
	Ceiling   int64    // if not 0, the newest stamp that is wanted; servers may return newer events too
	Types     []string // if not nil, those that are wanted; servers may return others too
	Backwards bool     // from the newest event
	Token     string
	Limit     int
}

// A Page is part of the list. Its events may be shared, and must not be changed.
type Page struct {
	Events []backfill.Event
	Next   string
	Asked  time.Time // when the request left
	Date   time.Time // the server's time, if it gave one
}

// A Status is the API's word on a session. It lags the events in both directions.
type Status struct {
	Idle, Terminated bool
	ArchivedAt       time.Time
	UpdatedAt        time.Time // zero if the server shows no change since the creation
	Asked            time.Time
}

// A Temporary is a failure that another attempt may get past.
type Temporary struct {
	Err   error
	After time.Duration // the wait that the server asked for
	// Answered says that the API, or something in front of it, gave a status.
	Answered bool
	// Limited says that the status was 429.
	Limited bool
	// Misdirected says that the address is not the API's, unless the API has answered there.
	Misdirected bool
}

func (t *Temporary) Error() string { return t.Err.Error() }
func (t *Temporary) Unwrap() error { return t.Err }

// A Refusal is the API's refusal to open a stream, which is how some servers treat
// a session that has terminated.
type Refusal struct{ Err error }

func (r *Refusal) Error() string { return r.Err.Error() }
func (r *Refusal) Unwrap() error { return r.Err }

// ErrBadToken wraps the refusal of a page that was asked for by its token.
var ErrBadToken = errors.New("stream: the server refused its own page token")

// ErrUnreachable means that the API never answered.
var ErrUnreachable = errors.New("stream: cannot reach the API")

// UnreachableAfter is how long to keep trying a server that has never answered.
const UnreachableAfter = 5 * time.Second
