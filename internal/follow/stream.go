package follow

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/pace"
)

const (
	// A stream proves healthy by lasting, or by lasting briefly and carrying something.
	healthyAfter, healthyIfUsedAfter = 10 * time.Second, time.Second
	// slowOpen is how long a reconnect may take before the list is read without it.
	slowOpen = time.Second
	// This many chunks may wait for the reader, if they are one or fit in this many bytes.
	aheadChunks, aheadBytes = 8, 1 << 20
)

// stream is the state of the connection. It is down, opening or open.
type stream struct {
	messages <-chan message      // nil while it is down
	room     *semaphore.Weighted // for the bytes of messages
	cancel   context.CancelFunc
	opened   time.Time // zero unless it is open
	used     bool      // it has carried something

	backoff  pace.Backoff
	retryAt  time.Time // while it is down
	began    time.Time // of the first attempt
	answered bool      // the API has answered this Follower
	dropped  time.Time // when a stream was last lost
	slowAt   time.Time // when to list without waiting for the open
	refusal  error     // while the status is asked for an explanation
}

// A message is the next thing that happened to a connection.
type message struct {
	opened *Stream
	chunk  Chunk
	err    error
}

func (m message) weight() int64 { return int64(min(m.chunk.Size, aheadBytes)) }

// connect starts an attempt to open the stream.
func (f *Follower) connect() {
	ctx, cancel := context.WithCancel(f.ctx)
	messages, room := make(chan message, aheadChunks), semaphore.NewWeighted(aheadBytes)
	f.stream.messages, f.stream.room, f.stream.cancel = messages, room, cancel
	again := !f.stream.dropped.IsZero() && !f.Relayed
	send := func(m message) error {
		if err := room.Acquire(ctx, m.weight()); err != nil {
			return err
		}
		select {
		case messages <- m:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	end := func(err error) {
		if ctx.Err() == nil {
			_ = send(message{err: err})
		}
	}
	f.reads.Go(func() {
		if again && f.Pacer.Reconnect(ctx, f.Session) != nil {
			return
		}
		s, err := f.Source.Open(ctx)
		if err != nil {
			end(err)
			return
		}
		_ = send(message{opened: &s}) // if that fails, so does Read
		// The request has grown this goroutine's stack to twice what waiting needs, and it would stay so.
		f.reads.Go(func() { end(s.Read(func(chunk Chunk) error { return send(message{chunk: chunk}) })) })
	})
}

// incoming returns the connection's messages, unless the merge has no room for them.
func (f *Follower) incoming() <-chan message {
	if f.merge.Full() {
		return nil
	}
	return f.stream.messages
}

// drain takes what has arrived, so that a page is judged against all that the stream has.
func (f *Follower) drain(now time.Time) {
	for n := len(f.incoming()); n > 0 && len(f.incoming()) > 0; n-- {
		f.receive(<-f.stream.messages, now)
	}
}

func (f *Follower) receive(m message, now time.Time) {
	s := &f.stream
	s.room.Release(m.weight())
	switch {
	case m.err != nil:
		f.lose(m.err, now)
	case m.opened != nil:
		s.opened, s.answered, s.slowAt, f.trouble = now, true, time.Time{}, nil
		f.merge.Clock(m.opened.Date, now)
		f.merge.Open(now)
		f.status.Status = backfill.Status{News: f.status.News, Terminated: f.status.Terminated}
		f.silence.heard(now)
	default:
		for e, err := range m.chunk.Events {
			if err != nil {
				f.lose(err, now)
				return
			}
			f.merge.Carry(e, now)
			s.used = true
			f.silence.heard(now)
		}
	}
}

// lose deals with the end of a connection, or a failure to open one.
func (f *Follower) lose(err error, now time.Time) {
	s := &f.stream
	s.cancel()
	wasOpen := !s.opened.IsZero()
	if wasOpen {
		if age := now.Sub(s.opened); age >= healthyAfter || s.used && age >= healthyIfUsedAfter {
			s.backoff = pace.Backoff{}
		}
		s.dropped, s.slowAt = now, now.Add(slowOpen)
		f.merge.Drop()
	}
	s.messages, s.opened, s.used, s.retryAt = nil, time.Time{}, false, time.Time{}

	failure, temporary := errors.AsType[*Temporary](err)
	switch refusal, refused := errors.AsType[*Refusal](err); {
	case f.merge.Over():
	case refused:
		s.refusal, s.began = refusal.Err, now
	case !temporary:
		f.err = err
	default:
		f.retryStream(failure, wasOpen, now)
	}
}

func (f *Follower) retryStream(failure *Temporary, wasOpen bool, now time.Time) {
	s := &f.stream
	delay := s.backoff.Fail(failure.After)
	s.answered = s.answered || failure.Answered
	if !s.answered && (failure.Misdirected || s.backoff.Failures > 3 && now.Add(delay).Sub(s.began) > UnreachableAfter) {
		f.err = fmt.Errorf("%w: %w", ErrUnreachable, failure.Err)
		return
	}
	if s.retryAt, f.trouble = now.Add(delay), failure.Err; !f.Relayed {
		f.Notify(Notice{Err: failure.Err, Dropped: wasOpen, Delay: delay})
	}
	if failure.Limited || failure.After > 0 {
		s.slowAt = time.Time{} // the server has asked for a rest
	} else if s.answered && s.backoff.Failures > 2 {
		// Some servers end or fail the stream of a session that has terminated.
		if f.status.ask(now); !wasOpen {
			f.listWithoutStream(now)
		}
	}
}

// listWithoutStream gets from the list what a stream that will not open would bring.
func (f *Follower) listWithoutStream(now time.Time) {
	f.merge.Ask(backfill.Schedule{Since: backfill.Later(f.stream.began, f.stream.dropped), Cover: now})
}

// reconnect opens the stream again once its backoff is over.
func (f *Follower) reconnect(now time.Time) (next time.Time) {
	s := &f.stream
	if s.refusal != nil {
		return f.explainRefusal(now)
	}
	if !s.slowAt.IsZero() && !now.Before(s.slowAt) {
		if s.slowAt = (time.Time{}); !f.Pacer.Scarce() {
			f.listWithoutStream(now)
		}
	}
	if s.retryAt.IsZero() || now.Before(s.retryAt) {
		return backfill.Sooner(s.slowAt, s.retryAt)
	}
	s.retryAt = time.Time{}
	f.connect()
	return s.slowAt
}

// explainRefusal ends the Log with a refusal, unless the session turns out to have
// terminated. The status lags, so it gets a few seconds to say so.
func (f *Follower) explainRefusal(now time.Time) (next time.Time) {
	const patience = 4 * time.Second
	s, asked := &f.stream, f.status.Asked
	switch {
	case f.status.Terminated:
	case asked.Sub(s.began) >= patience:
		f.err = s.refusal
		return now
	default:
		f.status.ask(backfill.Sooner(backfill.Again(s.began, asked), s.began.Add(patience)))
	}
	return next
}
