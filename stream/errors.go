package stream

import (
	"errors"
	"fmt"
	"time"
)

// Errors that end a loop or a call. Test for them with [errors.Is].
var (
	// ErrTimeLimit means that the loop ran for its [TimeLimit]. The agent works
	// on, and the last cursor resumes.
	ErrTimeLimit = errors.New("stream: time limit reached")
	// ErrDeleted means that the session was deleted, or never existed.
	ErrDeleted = errors.New("stream: session deleted or not found")
	// ErrTooLarge means that an event or a request is over 32 MiB, or is nested
	// more than about 10,000 levels deep.
	ErrTooLarge = errors.New("stream: event too large")
	// ErrCursor means that a cursor is damaged or belongs to another session.
	ErrCursor = errors.New("stream: invalid cursor")
	// ErrUnknownOutcome means that a request may or may not have taken effect. It
	// was not repeated. [Session.Events] on the same Client shows whether an input landed.
	ErrUnknownOutcome = errors.New("stream: unknown whether the request took effect")
	// ErrNotProcessed means that the session stopped without taking up a turn's
	// input: it ran out of retries, or is paused at its budget.
	ErrNotProcessed = errors.New("stream: the session did not process the input")
	// ErrUnreachable means that the API gave no answer at all: the base URL, the
	// network or the certificate is wrong. The error names the cause.
	ErrUnreachable = errors.New("stream: cannot reach the API")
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

// transient marks a failure that another attempt may get past.
type transient struct{ error }

func (t transient) Unwrap() error { return t.error }

// final marks a failure that must not be retried, whatever it wraps.
type final struct{ error }

func (f final) Unwrap() error { return f.error }

func retryable(err error) bool {
	if isA[final](err) {
		return false
	}
	if api, ok := errors.AsType[*APIError](err); ok {
		return api.retry
	}
	return isA[transient](err)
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
