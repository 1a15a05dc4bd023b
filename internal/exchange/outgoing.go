package exchange

import (
	"context"
	"sync"
	"time"
)

// stopPoll is how often a message that waits looks for a Stop.
const stopPoll = time.Second

// An outgoing is a message on its way to the API, which a Stop can overtake. It compares the
// session's last Stop with the one from when it set out, so it needs no clock. While the store
// cannot be read, there is taken to be none.
//
// Invariant: once posted is set, its context is cancelled only by close.
type outgoing struct {
	records records
	id      string
	ctx     context.Context
	cancel  context.CancelFunc
	before  string
	known   bool // before could be read

	mu              sync.Mutex
	poll            *time.Timer // nil once it is settled
	posted, stopped bool
}

// newOutgoing returns the context for a message's loop, which ends if a Stop comes before its first POST.
func newOutgoing(ctx context.Context, r records, id string) (context.Context, *outgoing) {
	before, err := r.lastStop(ctx)
	o := &outgoing{records: r, id: id, before: before, known: err == nil}
	o.ctx, o.cancel = context.WithCancel(ctx)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.poll = time.AfterFunc(stopPoll, o.look)
	return o.ctx, o
}

func (o *outgoing) overtaken() bool {
	if !o.known {
		return false
	}
	last, _ := o.records.lastStop(o.ctx)
	return last != "" && last != o.before
}

func (o *outgoing) look() {
	overtaken := o.overtaken()
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.posted, o.poll == nil:
	case overtaken:
		o.stopped = true
		o.cancel()
	default:
		o.poll.Reset(stopPoll)
	}
}

// check is made before each POST.
func (o *outgoing) check(context.Context) error {
	// With no Stop lately, no earlier POST of this message can have been stopped.
	overtaken := o.overtaken() || o.before != "" && o.records.wasStopped(o.ctx, o.id)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.stopped = o.stopped || overtaken; o.stopped {
		return stoppedFirst
	}
	o.posted = true
	return nil
}

// settle is called once the send is over. It reports whether a Stop has kept the message from
// being posted, and if not, whether one came while it was in flight.
func (o *outgoing) settle() (stopped, overtaken bool) {
	o.stopPolling()
	return o.stopped, o.posted && !o.stopped && o.overtaken()
}

func (o *outgoing) stopPolling() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.poll != nil {
		o.poll.Stop()
		o.poll = nil
	}
}

func (o *outgoing) close() {
	o.stopPolling()
	o.cancel()
}
