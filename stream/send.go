package stream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

const (
	// unreachableAfter is how long to keep trying a server that has never answered.
	unreachableAfter = 5 * time.Second
	// postPatience is how long a POST waits out 429s.
	postPatience = time.Minute
)

// Send sends inputs in one request, and returns them as accepted, with their ids.
// It is safe to call from inside a loop and from other goroutines.
//
// It retries only where the request provably did not land: no connection, or a
// 429. After an unclear failure the error is [ErrUnknownOutcome].
func (s *Session) Send(ctx context.Context, inputs ...Input) ([]Event, error) {
	body, err := Inputs(inputs...).encode()
	if err != nil {
		return nil, err
	}
	if err := s.check(); err != nil {
		return nil, err
	}
	var sent []sentInput
	book := s.client.sent.begin(s.id)
	defer func() { s.client.sent.end(book, sent...) }()

	accepted, err := s.postEvents(ctx, body)
	if errors.Is(err, ErrUnknownOutcome) {
		sent = append(sent, sentInput{kind: kindPrompt, unsure: true})
	}
	for i := range accepted {
		sent = append(sent, sentInputOf(&accepted[i]))
	}
	return accepted, err
}

func (s *Session) postEvents(ctx context.Context, body []byte) ([]Event, error) {
	reply, err := s.client.post(ctx, s.id, s.url("/events", nil), body)
	if err != nil {
		return nil, gone(err)
	}
	accepted, _, err := parseEvents(reply)
	if err == nil && len(accepted) == 0 {
		err = errors.New("the reply names no event")
	}
	if err != nil {
		return nil, final{fmt.Errorf("%w: %w", ErrUnknownOutcome, err)}
	}
	return accepted, nil
}

// post makes a request that must not take effect twice.
func (c *Client) post(ctx context.Context, sessionID, url string, body []byte) ([]byte, error) {
	if len(body) > maxEventSize {
		return nil, fmt.Errorf("%w: the request is over %d MiB", ErrTooLarge, maxEventSize>>20)
	}
	retry := retrier{failures: 1}
	began := time.Now()
	for {
		if err := errors.Join(interrupted(ctx), interrupted(c.lifetime)); err != nil {
			return nil, err
		}
		reply, err := c.exchange(ctx, http.MethodPost, url, body)
		var patience time.Duration
		switch status := statusOf(err); {
		case err == nil:
			return reply, nil
		case status == http.StatusTooManyRequests && retryable(err):
			patience = postPatience
		case neverConnected(err):
			patience = unreachableAfter
			fallthrough
		case misconfigured(err):
			err = fmt.Errorf("%w: %w", ErrUnreachable, err)
		case status != 0 && status < 500 && status != http.StatusRequestTimeout:
		default:
			return nil, final{fmt.Errorf("%w: %w", ErrUnknownOutcome, err)}
		}
		delay := retry.delay(err)
		if time.Since(began)+delay > patience {
			return nil, final{err}
		}
		c.notify(ctx, Notice{Kind: Retrying, SessionID: sessionID, Err: err, Delay: delay})
		_ = sleep(ctx, delay) // the next round reports an interruption
	}
}

func neverConnected(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && (op.Op == "dial" || op.Op == "proxyconnect") || isA[*net.DNSError](err)
}

// misconfigured reports whether err shows that the address is not the API's.
func misconfigured(err error) bool {
	return isA[*tls.CertificateVerificationError](err) || errors.Is(err, http.ErrSchemeMismatch) || errors.Is(err, errNotSSE)
}
