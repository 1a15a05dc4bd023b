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

const (
	// postPatience is how long a POST is retried while the API refuses it for now.
	postPatience = time.Minute
	// statusCancelled is the API's answer to a request that was cut short, and may have landed.
	statusCancelled = 499
)

// Send sends inputs in one request, and returns them as accepted, with their ids. The
// cursor of each follows their turn, in any process. It is safe to call from inside a
// loop and from other goroutines.
//
// It retries only where the request provably did not land (no connection, a 409 or a 429),
// or where landing twice does no harm: for custom tool results. An error is [ErrNotSent],
// or after an unclear failure [ErrUnknownOutcome].
func (s *Session) Send(ctx context.Context, inputs ...Input) (events []Event, err error) {
	sent := sending{at: time.Now()}
	if sent.accepted, err = s.send(ctx, Inputs(inputs...), nil); err != nil {
		return nil, notSent(err)
	}
	reader := s.readerOf(sent, options{})
	reader.Step(nil, backfill.State{Partial: true, Behind: true}, sent.at, func(e *backfill.Event) bool {
		events = append(events, publicEvent(e))
		events[len(events)-1].after = reader.Position()
		return true
	})
	return events, nil
}

// A sending is a request that the API has accepted.
type sending struct {
	accepted []backfill.Event
	at       time.Time // just before it left
	live     bool      // the loop's log had then given out all that was committed
}

// anchorOf returns the index of the accepted event whose turn is followed.
func anchorOf(accepted []backfill.Event) int {
	return turn.Anchor(len(accepted), func(i int) backfill.Kind { return accepted[i].Kind })
}

// readerOf returns a reader for the turn of a request.
func (s *Session) readerOf(sent sending, o options) *turn.Reader {
	start, _ := turn.Open("", s.id)
	reader := s.newReader(start, o)
	reader.Sent(sent.accepted, sent.at, sent.live)
	return reader
}

// send posts an input, and records it in the ledger. For before, see [post].
func (s *Session) send(ctx context.Context, input Input, before func() error) ([]backfill.Event, error) {
	body, err := input.encode()
	if err = cmp.Or(err, s.check()); err != nil {
		return nil, err
	}
	accepted, err := s.postEvents(ctx, post{s.id, s.url("/events", nil), body, input.repeatable, before})
	if errors.Is(err, ErrUnknownOutcome) {
		_, kind := input.anchor()
		s.client.sent.record(s.id, sentInput{Kind: kind, Unsure: true})
	}
	for i := range accepted {
		s.client.sent.record(s.id, sentInputOf(&accepted[i]))
	}
	return accepted, err
}

func (s *Session) postEvents(ctx context.Context, p post) ([]backfill.Event, error) {
	reply, err := s.client.post(ctx, p)
	if statusOf(err) == http.StatusBadRequest && !errors.Is(err, ErrUnknownOutcome) && s.isTerminated(ctx) {
		return nil, fmt.Errorf("%w: %w", errTerminated, err)
	}
	if err != nil {
		return nil, gone(err)
	}
	accepted, _, err := wire.Page(reply)
	if err == nil && len(accepted) == 0 {
		err = errors.New("the reply names no event")
	}
	if err != nil {
		return nil, unknown(err)
	}
	return accepted, nil
}

// isTerminated asks why a send was refused: the API's 400 has no code that says so.
func (s *Session) isTerminated(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, follow.UnreachableAfter)
	defer cancel()
	status, err := s.reader(ctx, fewAttempts).Status(ctx)
	return err == nil && status.Terminated
}

// A post is a request that changes something.
type post struct {
	sessionID, url string
	body           []byte
	// repeatable, if not nil, says whether it may take effect twice.
	repeatable func() bool
	// before, if not nil, runs before each attempt. An error from it is the request's.
	before func() error
}

// post makes a request. Its error is ErrUnknownOutcome if any attempt may have landed.
func (c *Client) post(ctx context.Context, p post) (body []byte, err error) {
	if len(p.body) > wire.MaxEvent {
		return nil, fmt.Errorf("%w: the request is over %d MiB", ErrTooLarge, wire.MaxEvent>>20)
	}
	backoff, began, unclear := pace.Backoff{Failures: 1}, time.Now(), false
	defer func() {
		if err != nil && unclear {
			err = unknown(err)
		}
	}()
	for last := error(nil); ; {
		if err = cmp.Or(interrupted(ctx), interrupted(c.lifetime)); err == nil && p.before != nil {
			err = p.before()
		}
		if err != nil {
			return nil, withTrouble(err, last)
		}
		reply, err := c.exchange(ctx, http.MethodPost, p.url, p.body)
		if err == nil {
			c.answered.Store(true)
			return reply.body, nil
		}
		failure := judgePost(err)
		if unclear = unclear || failure.unclear; failure.unclear && p.repeatable != nil && p.repeatable() {
			failure.patience = postPatience
		}
		delay := backoff.Fail(failure.asked)
		if last = failure.err; time.Since(began)+delay > failure.patience {
			return nil, last
		}
		c.notify(ctx, Notice{Kind: Retrying, SessionID: p.sessionID, Err: last, Delay: delay})
		_ = pace.Sleep(ctx, delay) // the next round reports an interruption
	}
}

// A postFailure is what the failure of one attempt means for the next.
type postFailure struct {
	err      error
	unclear  bool          // it may have landed
	patience time.Duration // how long to go on trying
	asked    time.Duration // the wait that the server asked for
}

func judgePost(err error) postFailure {
	api, answered := errors.AsType[*APIError](err)
	switch {
	case neverConnected(err):
		return postFailure{err: fmt.Errorf("%w: %w", ErrUnreachable, err), patience: follow.UnreachableAfter}
	case misdirected(err):
		return postFailure{err: fmt.Errorf("%w: %w", ErrUnreachable, err)}
	case !answered:
		return postFailure{err: err, unclear: true}
	case api.Status >= 500, api.Status == http.StatusRequestTimeout, api.Status == statusCancelled:
		return postFailure{err: err, unclear: true, asked: api.retryAfter}
	case api.retry && (api.Status == http.StatusTooManyRequests || api.Status == http.StatusConflict):
		return postFailure{err: err, patience: postPatience, asked: api.retryAfter}
	}
	return postFailure{err: err}
}

func neverConnected(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && (op.Op == "dial" || op.Op == "proxyconnect") || isA[*net.DNSError](err)
}

// misdirected reports whether err shows that the address is not the API's.
func misdirected(err error) bool {
	return isA[*tls.CertificateVerificationError](err) || errors.Is(err, http.ErrSchemeMismatch) || errors.Is(err, errNotSSE)
}
