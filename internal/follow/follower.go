package follow

import (
	"context"
	"sync"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/pace"
)

// Config sets up a [Follower].
type Config struct {
	Source Source
	Start  backfill.Start
	Pacer  *pace.Pacer
	// Session is the id by which the Pacer knows these reads.
	Session string
	// Notify is told of trouble that the Follower handles. It is called from Next.
	Notify func(Notice)
	// Relayed says that the Source's stream is not the API's, so that it is not checked for
	// silence and its drops are not reported. It may be another Follower's log.
	Relayed bool
}

// A Notice reports a drop, a retry, or events recovered from the list.
type Notice struct {
	Err       error
	Dropped   bool // Err ended a stream that was open
	Delay     time.Duration
	Recovered int
}

// A Follower is a [Log] that reads a [Source].
//
// Each read runs in a goroutine that only reports back. All decisions are made in
// Next, so nothing moves while the reader is busy. Only Ask is safe to call
// concurrently with it.
type Follower struct {
	Config
	merge   *backfill.Merge
	ctx     context.Context // ends with Close
	cancel  context.CancelFunc
	reads   sync.WaitGroup
	reports chan func(now time.Time) // from the lists and the status checks
	asks    asks
	alarm   alarm

	stream    stream
	status    status
	silence   silence
	anchoring bool // the floor is being looked for
	trail     backfill.Trail

	given   []backfill.Event // by the last call of Next
	trouble error            // the last failure, until a read succeeds
	err     error            // ends the Log
}

// New starts to open the stream. Its requests have the values of ctx, and end with it.
func New(ctx context.Context, cfg Config) *Follower {
	f := &Follower{Config: cfg, merge: backfill.NewMerge(cfg.Start), reports: make(chan func(time.Time))}
	f.ctx, f.cancel = context.WithCancel(ctx)
	f.asks.changed = make(chan struct{}, 1)
	f.stream.began = time.Now()
	f.status.News = f.stream.began
	f.connect()
	return f
}

// Next implements [Log].
func (f *Follower) Next(ctx context.Context, until time.Time) ([]backfill.Event, backfill.State, error) {
	clear(f.given) // or a quiet loop would keep them
	if f.given = nil; f.err != nil {
		return nil, f.state(), f.err
	}
	due := backfill.Sooner(until, f.startReads(time.Now()))
	select {
	case m := <-f.incoming():
		f.receive(m, time.Now())
	case report := <-f.reports:
		report(time.Now())
	case <-f.asks.changed:
		need := f.asks.take()
		f.merge.Ask(need.List)
		f.status.ask(need.Status)
	case <-f.alarm.at(due):
		f.alarm.rang()
	case <-ctx.Done():
		return nil, f.state(), ctx.Err()
	}
	events := f.merge.Ready()
	f.given = events
	f.status.see(events)
	if f.Start.Thread && !f.Relayed {
		f.keepUp(events)
	}
	return events, f.state(), nil
}

// startReads starts the reads that are due, and returns when the next one is.
func (f *Follower) startReads(now time.Time) (next time.Time) {
	if f.merge.Over() {
		f.cancel()
		f.stream.messages = nil
		return next
	}
	for _, start := range [...]func(*Follower, time.Time) time.Time{
		(*Follower).watchSilence, (*Follower).reconnect, (*Follower).startPass, (*Follower).startStatus,
	} {
		next = backfill.Sooner(next, start(f, now))
	}
	return next
}

func (f *Follower) state() backfill.State {
	s := f.merge.State()
	s.Unread = len(f.stream.messages) > 0
	s.Live = s.Live && !s.Unread
	s.Status = f.status.Status
	return s
}

// Ask implements [Log].
func (f *Follower) Ask(need backfill.Need) { f.asks.add(need) }

// Trouble implements [Log].
func (f *Follower) Trouble() error { return f.trouble }

// Close implements [Log].
func (f *Follower) Close() {
	f.cancel()
	f.reads.Wait()
	f.alarm.stop()
}

// report has Next run a function for a read's goroutine. It returns false after Close.
func (f *Follower) report(do func(now time.Time)) bool {
	select {
	case f.reports <- do:
		return true
	case <-f.ctx.Done():
		return false
	}
}

// reader returns a Reader that tries for as long as the Follower lasts.
func (f *Follower) reader() Reader {
	return Reader{f.Source, func(failure *Temporary, _ int, delay time.Duration) bool {
		return f.report(func(time.Time) {
			f.trouble = failure.Err
			f.Notify(Notice{Err: failure.Err, Delay: delay})
		})
	}}
}

// fail ends the Log, from a read's goroutine.
func (f *Follower) fail(err error) {
	if f.ctx.Err() == nil {
		f.report(func(time.Time) { f.err = err })
	}
}

// asks gathers the needs of any number of readers.
type asks struct {
	mu      sync.Mutex
	need    backfill.Need
	changed chan struct{}
}

func (a *asks) add(need backfill.Need) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if joined := a.need.Join(need); joined != a.need {
		a.need = joined
		select {
		case a.changed <- struct{}{}:
		default:
		}
	}
}

func (a *asks) take() backfill.Need {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.need
}

// answered lets the same status be asked for again, after news has put its answer out of date.
func (a *asks) answered(asked time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !asked.Before(a.need.Status) {
		a.need.Status = time.Time{}
	}
}

// An alarm is a timer that may ring early. It is set again only to bring it
// forward, which a busy stream seldom does.
type alarm struct {
	timer *time.Timer
	set   time.Time
}

func (a *alarm) at(t time.Time) <-chan time.Time {
	switch {
	case t.IsZero():
		return nil
	case a.timer == nil:
		a.timer, a.set = time.NewTimer(time.Until(t)), t
	case a.set.IsZero() || t.Before(a.set):
		a.timer.Reset(time.Until(t))
		a.set = t
	}
	return a.timer.C
}

func (a *alarm) rang() { a.set = time.Time{} }

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
	}
}
