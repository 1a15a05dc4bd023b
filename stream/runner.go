package stream

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/calls"
)

// Why a task is cancelled, other than with its loop.
var (
	errAnswered = errors.New("stream: the call has a result")
	errCallOver = errors.New("stream: the call is over")
)

// A runner keeps a task going for each call that a loop's tools must answer. Only the
// loop's goroutine uses it.
type runner struct {
	session *Session
	opts    *options
	ctx     context.Context
	cancel  context.CancelFunc
	bell    *bell
	slots   chan struct{} // one for each tool that is running
	running sync.WaitGroup
	tasks   map[backfill.Key]*task
}

func newRunner(l *loop) *runner {
	r := &runner{session: l.session, opts: &l.opts, bell: &l.bell, slots: make(chan struct{}, l.opts.parallel), tasks: map[backfill.Key]*task{}}
	r.ctx, r.cancel = context.WithCancel(l.ctx)
	return r
}

// answers reports whether one of the tools is for a call as it stands.
func (o *options) answers(c calls.Call) bool {
	return c.State == calls.Runnable && c.Type == calls.CustomType && o.tools[c.Name] != nil
}

// unstarted returns those of some calls that need a task.
func (r *runner) unstarted(waiting []calls.Call) []calls.Call {
	return slices.DeleteFunc(waiting, func(c calls.Call) bool { return !r.opts.answers(c) || r.tasks[backfill.KeyOf(c.ID)] != nil })
}

func (r *runner) start(due []calls.Call) {
	for _, c := range due {
		t := newTask(r, publicCall(c))
		r.tasks[backfill.KeyOf(c.ID)] = t
		r.running.Go(func() {
			t.err = t.do()
			t.done.Store(true)
			r.bell.ring()
		})
	}
}

// review cancels the tasks whose calls are over. current says that the table is up to
// date. It fails if a task cannot be done.
func (r *runner) review(table *calls.Table, current bool) error {
	for key, t := range r.tasks {
		state := table.State(key)
		switch {
		case table.Answered(key):
			t.cancel(errAnswered)
		case state == calls.Over && current:
			t.cancel(errCallOver)
		}
		switch {
		case !t.done.Load():
		case t.ctx.Err() != nil:
			delete(r.tasks, key)
		case t.err != nil:
			return t.err
		} // otherwise it stays until the log shows its result, so that it is not started again
	}
	return nil
}

// heldUp reports whether a task waits for vouch.
func (r *runner) heldUp() bool {
	for _, t := range r.tasks {
		if t.waits.Load() {
			return true
		}
	}
	return false
}

// vouch lets the tasks go ahead whose calls a current table shows waiting.
func (r *runner) vouch(table *calls.Table) {
	for key, t := range r.tasks {
		if t.waits.Load() && table.State(key) == calls.Runnable {
			t.vouched.Store(time.Now().UnixNano())
			select {
			case t.vouch <- struct{}{}:
			default:
			}
		}
	}
}

// busy reports whether a task is at work on a call that still waits.
func (r *runner) busy() bool {
	for _, t := range r.tasks {
		if !t.done.Load() && t.ctx.Err() == nil {
			return true
		}
	}
	return false
}

// stop cancels every task, and waits for them.
func (r *runner) stop() {
	r.cancel()
	r.running.Wait()
}

// A bell lets other goroutines end a loop's wait for its log.
type bell struct {
	mu     sync.Mutex
	ctx    context.Context // ends when it rings
	cancel context.CancelFunc
}

func (b *bell) ring() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cancel()
}

// set readies the bell, unless it is ready. Whatever it rang for must be looked at afterwards.
func (b *bell) set(ctx context.Context) {
	if b.ctx == nil || b.ctx.Err() != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.ctx, b.cancel = context.WithCancel(ctx)
	}
}
