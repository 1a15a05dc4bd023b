package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/agentstream/agentstream/internal/follow"
	"github.com/agentstream/agentstream/internal/turn"
	"github.com/agentstream/agentstream/internal/wire"
)

// Errors that end a loop or a call. Test for them with [errors.Is].
var (
	// ErrTimeLimit means that the loop ran for its [TimeLimit]. The agent works
	// on, and the last cursor resumes. If reads were failing, it wraps the last failure.
	ErrTimeLimit = errors.New("stream: time limit reached")
	// ErrDeleted means that the session was deleted, or that it or the thread never existed.
	ErrDeleted = turn.ErrDeleted
	// ErrTooLarge means that an event or a request is over 32 MiB, or is nested
	// more than about 10,000 levels deep.
	ErrTooLarge = wire.ErrTooLarge
	// ErrCursor means that a cursor is damaged or belongs to another session or thread.
	ErrCursor = turn.ErrCursor
	// ErrNotSent means that this call has not sent its input, or created its session, so
	// it is safe to make again. It wraps the cause.
	ErrNotSent = errors.New("stream: not sent")
	// ErrUnknownOutcome means that a request may or may not have taken effect. It was not
	// repeated. With [Once] it is safe to make the call again. Without, [Session.Events] on
	// the same Client shows whether an input landed.
	ErrUnknownOutcome = errors.New("stream: unknown whether the request took effect")
	// ErrNotProcessed means that the session stopped without taking up a turn's
	// input: it ran out of retries, is paused at its budget, or stayed idle for a
	// minute. Unless the error is also [ErrNotSent], the input is still queued: do not
	// send it again, but resume from its cursor.
	ErrNotProcessed = turn.ErrNotProcessed
	// ErrTerminated means that the session has terminated, or been archived, and takes no more
	// inputs. From a send it comes with [ErrNotSent] and [ErrNotProcessed].
	ErrTerminated = errors.New("stream: the session is terminated")
	// ErrStopped means that the turn of a [Session.Ask] ended without an answer: in a refusal,
	// exhausted retries, the budget, termination, an [Outcome] that was not met, or for a reason
	// that this package does not know. It wraps the turn's last [SessionError], if there was one.
	ErrStopped = errors.New("stream: the turn stopped without an answer")
	// ErrKeyReused means that a key of [Once] has been used with another input, or a [SessionParams.Key] with other parameters. It comes with [ErrNotSent].
	ErrKeyReused = errors.New("stream: the key has been used for another request")
	// ErrUnreachable means that the API gave no answer at all: the base URL, the
	// network or the certificate is wrong. The error names the cause.
	ErrUnreachable = follow.ErrUnreachable
	// ErrClosed means that [Client.Close] was called.
	ErrClosed = errors.New("stream: client closed")
)

// An APIError is a response with an error status, or an error frame on the stream.
type APIError struct {
	Status    int    // the HTTP status; 0 for an error frame
	Type      string // such as "authentication_error"; empty if the body was not the API's
	Message   string
	RequestID string

	retry      bool
	retryAfter time.Duration
}

// Error names the status, the type, the message and the request id.
func (e *APIError) Error() string {
	text := "stream: API error"
	if e.Status != 0 {
		text += fmt.Sprintf(" %d", e.Status)
	}
	if e.Type != "" {
		text += fmt.Sprintf(" %q", e.Type)
	}
	text += fmt.Sprintf(": %q", e.Message)
	if e.RequestID != "" {
		text += fmt.Sprintf(" (request %q)", e.RequestID)
	}
	return text
}

// errTerminated is the failure of a send to a session that has terminated.
var errTerminated = fmt.Errorf("%w: %w", ErrNotProcessed, ErrTerminated)

// notSent marks the failure of a send that is not known to have had a chance of taking effect.
func notSent(err error) error {
	if err == nil || errors.Is(err, ErrUnknownOutcome) || errors.Is(err, ErrNotSent) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrNotSent, err)
}

// unknown marks the failure of a send that may have taken effect.
func unknown(err error) error {
	if errors.Is(err, ErrUnknownOutcome) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnknownOutcome, err)
}

// interrupted returns why ctx ended, or nil if it has not.
func interrupted(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	cause := context.Cause(ctx)
	if errors.Is(cause, err) || errors.Is(cause, ErrTimeLimit) || errors.Is(cause, ErrClosed) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// withTrouble adds to an interruption the failure that was being retried, if any.
func withTrouble(cause, trouble error) error {
	if trouble == nil {
		return cause
	}
	return fmt.Errorf("%w; the last failure was: %w", cause, trouble)
}

func isA[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// statusOf returns the HTTP status behind err, or 0.
func statusOf(err error) int {
	if api, ok := errors.AsType[*APIError](err); ok {
		return api.Status
	}
	return 0
}
