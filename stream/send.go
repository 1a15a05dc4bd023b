package stream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/follow"
	"github.com/agentstream/agentstream/internal/pace"
	"github.com/agentstream/agentstream/internal/turn"
	"github.com/agentstream/agentstream/internal/wire"
)

// postPatience is how long a POST waits out 429s.
const postPatience = time.Minute

// Send sends inputs in one request, and returns them as accepted, with their ids.
// It is safe to call from inside a loop and from other goroutines.
//
// It retries only where the request provably did not land: no connection, or a
// 429. After an unclear failure the error is [ErrUnknownOutcome].
func (s *Session) Send(ctx context.Context, inputs ...Input) (events []Event, err error) {
	accepted, err := s.send(ctx, Inputs(inputs...))
	for i := range accepted {
		events = append(events, publicEvent(&accepted[i]))
	}
	return events, err
}

func (s *Session) send(ctx context.Context, input Input) ([]backfill.Event, error) {
	body, err := input.encode()
	if err = cmp.Or(err, s.check()); err != nil {
		return nil, err
	}
	accepted, err := s.postEvents(ctx, body)
	if errors.Is(err, ErrUnknownOutcome) {
		s.client.sent.record(s.id, sentInput{Sent: turn.Sent{Kind: backfill.Prompt, Unsure: true}})
	}
	for i := range accepted {
		s.client.sent.record(s.id, sentInputOf(&accepted[i]))
	}
	return accepted, err
}

func (s *Session) postEvents(ctx context.Context, body []byte) ([]backfill.Event, error) {
	reply, err := s.client.post(ctx, s.id, s.url("/events", nil), body)
	if err != nil {
		return nil, gone(err)
	}
	accepted, _, err := wire.Page(reply)
	if err == nil && len(accepted) == 0 {
		err = errors.New("the reply names no event")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnknownOutcome, err)
	}
	return accepted, nil
}

// post makes a request that must not take effect twice.
func (c *Client) post(ctx context.Context, sessionID, url string, body []byte) ([]byte, error) {
	if len(body) > wire.MaxEvent {
		return nil, fmt.Errorf("%w: the request is over %d MiB", ErrTooLarge, wire.MaxEvent>>20)
	}
	backoff, began := pace.Backoff{Failures: 1}, time.Now()
	for last := error(nil); ; {
		if err := cmp.Or(interrupted(ctx), interrupted(c.lifetime)); err != nil {
			return nil, withTrouble(err, last)
		}
		reply, err := c.exchange(ctx, http.MethodPost, url, body)
		var patience, asked time.Duration
		switch api, answered := errors.AsType[*APIError](err); {
		case err == nil:
			c.answered.Store(true)
			return reply.body, nil
		case answered && api.Status == http.StatusTooManyRequests && api.retry:
			patience, asked = postPatience, api.retryAfter
		case neverConnected(err):
			patience = follow.UnreachableAfter
			fallthrough
		case misdirected(err):
			err = fmt.Errorf("%w: %w", ErrUnreachable, err)
		case answered && api.Status < 500 && api.Status != http.StatusRequestTimeout:
		default:
			return nil, fmt.Errorf("%w: %w", ErrUnknownOutcome, err)
		}
		delay := backoff.Fail(asked)
		if last = err; time.Since(began)+delay > patience {
			return nil, err
		}
		c.notify(ctx, Notice{Kind: Retrying, SessionID: sessionID, Err: err, Delay: delay})
		_ = pace.Sleep(ctx, delay) // the next round reports an interruption
	}
}

func neverConnected(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && (op.Op == "dial" || op.Op == "proxyconnect") || isA[*net.DNSError](err)
}

// misdirected reports whether err shows that the address is not the API's.
func misdirected(err error) bool {
	return isA[*tls.CertificateVerificationError](err) || errors.Is(err, http.ErrSchemeMismatch) || errors.Is(err, errNotSSE)
}
