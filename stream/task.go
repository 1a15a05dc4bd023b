package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/agentstream/agentstream/internal/calls"
	"github.com/agentstream/agentstream/internal/claim"
	"github.com/agentstream/agentstream/internal/pace"
)

const (
	// toolGrace is how long a tool gets to return once its context has ended, and its result to land once its loop has.
	toolGrace = 5 * time.Second
	// refusalPatience is how long to go on offering a short result that the API refuses, while the call seems to wait.
	refusalPatience = time.Minute

	// startedTTL is how long a call may wait for the result of a tool that has been started.
	startedTTL = 30 * 24 * time.Hour
	// answeredTTL is for loops whose log does not show the result: they are cut off, or it is only in a subagent's.
	answeredTTL = 3 * 24 * time.Hour
	// vouchTTL is how long the loop's word holds that a call still waits.
	vouchTTL = time.Second
	// maxKept is the size of the largest result that is left in the store for the next loop to send.
	maxKept = 1 << 20
)

// What the agent is told when a tool gives no result of its own.
const (
	outcomeUnknown = "The tool was started and did not finish, so its outcome is unknown: it may or may not have taken effect. It was not run again."
	toolPanicked   = "The tool failed unexpectedly."
)

// A callRecord is what a Store holds for a call, from just before its tool is started.
type callRecord struct {
	V        int    `json:"v"`
	Owner    string `json:"owner,omitempty"` // tells one claim from another
	Result   Input  `json:"result,omitzero"` // if it was not sent
	Answered bool   `json:"answered,omitempty"`
}

// A task sees one call through: it claims it, runs its tool if nobody has, and sends a result.
type task struct {
	*runner
	call   ToolCall
	ctx    context.Context // ends when the call is over, or the loop ends
	cancel context.CancelCauseFunc
	claims claim.Claims

	vouched atomic.Int64  // when the loop last saw the call waiting in a current table, in Unix nanoseconds
	vouch   chan struct{} // has a value if it has done so since this was last read
	waits   atomic.Bool   // for the loop to do so

	done atomic.Bool
	err  error // set before done
}

func newTask(r *runner, call ToolCall) *task {
	t := &task{runner: r, call: call, claims: r.session.claims(r.ctx, 0), vouch: make(chan struct{}, 1)}
	t.vouched.Store(time.Now().UnixNano())
	t.ctx, t.cancel = context.WithCancelCause(r.ctx)
	return t
}

// over reports whether the call wants no result.
func (t *task) over() bool {
	cause := context.Cause(t.ctx)
	return errors.Is(cause, errAnswered) || errors.Is(cause, errCallOver)
}

// awaitVouch waits, if the task has been held up, until the loop says that the call is still to be run.
func (t *task) awaitVouch() error {
	defer t.waits.Store(false)
	for t.ctx.Err() == nil && time.Since(time.Unix(0, t.vouched.Load())) > vouchTTL {
		t.waits.Store(true)
		t.bell.ring()
		select {
		case <-t.vouch:
		case <-t.ctx.Done():
		}
	}
	return t.ctx.Err()
}

func (t *task) do() error {
	// Whoever gets the lease knows that any earlier holder has finished, or is dead.
	release, err := t.claims.Lease(t.ctx, claim.Key("call-lease", t.session.id, t.call.ID), nil)
	if err != nil {
		return err
	}
	defer release()
	key := claim.Key("call", t.session.id, t.call.ID)
	held, record, err := t.runOnce(key)
	if err != nil || record.Answered {
		return err
	}
	err = t.deliver(record.Result)
	next, ttl := callRecord{V: storeVersion, Answered: true}, answeredTTL
	if err != nil && !errors.Is(context.Cause(t.ctx), errAnswered) {
		if next, ttl = record, startedTTL; record.Result.size() > maxKept {
			return err
		}
	}
	ctx, cancel := claim.Tidy(t.ctx)
	defer cancel()
	_, _ = t.claims.Swap(ctx, key, held, encodeRecord(next), ttl) // the log will show others the same
	return err
}

// runOnce runs the tool unless the store shows that it has been started. It returns what
// the store holds, and that record with the result to send.
func (t *task) runOnce(key string) (held string, record callRecord, err error) {
	select {
	case t.slots <- struct{}{}:
		defer func() { <-t.slots }()
	case <-t.ctx.Done():
		return "", record, t.ctx.Err()
	}
	if err := t.awaitVouch(); err != nil {
		return "", record, err
	}
	mine := encodeRecord(callRecord{V: storeVersion, Owner: claim.Token()})
	if held, err = t.claims.Swap(t.ctx, key, "", mine, startedTTL); err == nil {
		err = t.awaitVouch() // the store may have been down
	}
	if err != nil {
		ctx, cancel := claim.Tidy(t.ctx)
		defer cancel()
		_, _ = t.claims.Swap(ctx, key, mine, "", 0) // the tool has not been started, so another may
		return "", record, err
	}
	switch err = decodeRecord(held, &record); {
	case held == mine:
		record.Result = t.run()
	case record.Result.size() == 0:
		record.Result = CustomToolError(t.call.ID, outcomeUnknown)
	}
	return held, record, err
}

// run runs the tool within its timeout, and returns the result to send.
func (t *task) run() Input {
	timedOut := fmt.Errorf("stream: the tool ran for over %v", t.opts.toolTimeout)
	ctx, stop := t.toolContext()
	defer stop()
	ctx = context.WithValue(ctx, calls.SessionKey{}, t.session)
	ctx, cancel := context.WithTimeoutCause(ctx, t.opts.toolTimeout, timedOut)
	defer cancel()
	cutShort := func() Input {
		if errors.Is(context.Cause(ctx), timedOut) {
			return CustomToolError(t.call.ID, fmt.Sprintf("The tool timed out after %v. %s", t.opts.toolTimeout, outcomeUnknown))
		}
		return CustomToolError(t.call.ID, outcomeUnknown)
	}
	results := make(chan Input, 1)
	go func() {
		result := CustomToolError(t.call.ID, toolPanicked)
		defer func() {
			if p := recover(); p != nil {
				cmp.Or(t.session.client.logger, slog.Default()).ErrorContext(ctx, "agentstream: a tool panicked",
					"session", t.session.id, "tool", t.call.Name, "panic", p, "stack", string(debug.Stack()))
			}
			results <- result
		}()
		if value, err := t.opts.tools[t.call.Name](ctx, t.call); err != nil && ctx.Err() != nil {
			result = cutShort()
		} else {
			result = resultOf(t.call.ID, value, err)
		}
	}()
	grace, release := outlasting(ctx, toolGrace)
	defer release()
	select {
	case result := <-results:
		return result
	case <-grace.Done():
		return cutShort()
	}
}

// toolContext returns the task's context, or with [FinishTools] one that can outlast the loop.
func (t *task) toolContext() (context.Context, context.CancelFunc) {
	finish := t.opts.finishTools
	if finish == nil {
		return t.ctx, func() {}
	}
	ctx, cancel := t.session.client.bind(context.WithoutCancel(t.ctx))
	stop := context.AfterFunc(t.ctx, func() {
		if !t.over() {
			select {
			case <-finish.Done():
			case <-ctx.Done():
			}
		}
		cancel(context.Cause(t.ctx))
	})
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// deliver sends a result until it lands or the call is over, and for a short while after the loop's end.
func (t *task) deliver(result Input) error {
	ctx, release := outlasting(t.runner.ctx, toolGrace)
	defer release()
	defer context.AfterFunc(t.runner.ctx, func() {
		if t.over() { // nothing is lost with the reply
			release()
		}
	})()
	stillWanted := func() error {
		if t.over() {
			return context.Cause(t.ctx)
		}
		return nil
	}
	backoff := pace.Backoff{Failures: 1}
	var refused time.Time
	for {
		_, err := t.session.send(ctx, result, stillWanted)
		switch api, _ := errors.AsType[*APIError](err); {
		case err == nil, t.over(), ctx.Err() != nil, errors.Is(err, ErrClosed):
			return err
		case errors.Is(err, ErrTerminated): // no result is wanted, and the log will come to that too
			return nil
		case errors.Is(err, ErrTooLarge), api != nil && (api.Status == http.StatusBadRequest || api.Status == http.StatusRequestEntityTooLarge):
			if refused.IsZero() {
				result, refused = CustomToolError(t.call.ID, "The tool ran, but its result could not be delivered: it is too large, or not valid."), time.Now()
				t.session.client.notify(ctx, Notice{Kind: Retrying, SessionID: t.session.id, Err: err})
				continue
			}
			if time.Since(refused) < refusalPatience {
				break
			}
			fallthrough
		case api != nil && api.Type != "" && !api.retry && !errors.Is(err, ErrUnknownOutcome):
			// It is this error, and not the loop's own input, that was not sent.
			return fmt.Errorf("stream: the result of tool %q was refused: %w", t.call.Name, gone(api))
		}
		delay := backoff.Fail(0)
		t.session.client.notify(ctx, Notice{Kind: Retrying, SessionID: t.session.id, Err: err, Delay: delay})
		_ = pace.Sleep(ctx, delay) // the next round reports that ctx has ended
	}
}

// outlasting returns a context that ends a while after ctx does, or after now if that has ended.
func outlasting(ctx context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = pace.Sleep(lasting, by)
		cancel()
	})
	return lasting, func() {
		stop()
		cancel()
	}
}
