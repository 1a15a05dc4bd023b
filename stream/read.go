package stream

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/calls"
	"github.com/agentstream/agentstream/internal/follow"
	"github.com/agentstream/agentstream/internal/share"
	"github.com/agentstream/agentstream/internal/turn"
)

// errLeft unwinds a loop whose caller has left it.
var errLeft = errors.New("stream: the caller left the loop")

// A loop is one range over a session's events: a log, and a reader that says which
// of its events to yield and when to stop.
type loop struct {
	session *Session
	opts    options
	reader  *turn.Reader
	yield   func(Event, error) bool

	ctx    context.Context
	log    *attendant
	state  backfill.State // as of the last events that the log gave
	runner *runner        // nil without Tools
	health *health        // nil without OnHealth
	outset *outset        // nil without FromNow
	bell   bell

	prompted bool // its input is a prompt
	left     bool
	action   bool // it ended because the session waits for the caller
}

// read yields events until the reader's verdict ends the loop. It begins with
// events that the log has already given.
//
// A loop spends most of its life waiting in here. The work is in functions of their own,
// so that the waiting frames stay under 4 KiB, and the runtime shrinks the stack to 8.
func (l *loop) read(events []backfill.Event) error {
	for {
		verdict := l.step(events)
		if l.left {
			return errLeft
		}
		if verdict.Over {
			l.action = verdict.Action
			return verdict.Err
		}
		l.log.Ask(verdict.Need)

		err := l.ctx.Err()
		if err == nil && !verdict.Reopen {
			events, l.state, err = l.log.Next(l.ctx, verdict.Wake)
		}
		if l.ctx.Err() == nil && (verdict.Reopen || errors.Is(err, share.ErrReopen)) {
			events = nil
			l.reopen()
		} else if err != nil {
			return err
		}
	}
}

// step yields those of some events that are the loop's, and judges what it does next.
func (l *loop) step(events []backfill.Event) turn.Verdict {
	if l.reader.NeedsPast() {
		if err := l.learnPast(); err != nil {
			return turn.Verdict{Over: true, Err: err}
		}
	}
	if l.outset != nil && l.reader.Opening() {
		l.reader.Place(l.outset.place(l.ctx, events))
	}
	if l.reader.Step(events, l.state, time.Now(), l.emit); l.left {
		return turn.Verdict{}
	}
	if l.opts.onCaughtUp != nil && isCurrent(l.state, time.Now()) {
		l.catchUp()
	}
	caller := l.caller()
	verdict := l.reader.Judge(l.state, time.Now(), caller)
	if verdict.Action && l.opts.onAction != nil && !l.opts.onAction(publicCalls(l.log.pending())) {
		caller.Action = 0
		verdict = l.reader.Judge(l.state, time.Now(), caller)
	}
	if verdict.Over && verdict.Err == nil && !verdict.Action && l.reader.AwaitsSubagents() && l.subagentRuns() {
		l.reader.KeepWaiting(time.Now())
		verdict = l.reader.Judge(l.state, time.Now(), caller)
	}
	return verdict
}

// catchUp calls the function of [OnCaughtUp], unless it has been called.
func (l *loop) catchUp() {
	if caughtUp := l.opts.onCaughtUp; caughtUp != nil {
		l.opts.onCaughtUp = nil
		caughtUp()
	}
}

// resume reads on from where the reader stands. One that has ended needs no log to say so.
func (l *loop) resume() error {
	if l.reader.Ended() {
		return l.ending()
	}
	l.reopen()
	return l.read(nil)
}

func (l *loop) ending() error {
	return l.reader.Judge(backfill.State{}, time.Now(), turn.Caller{}).Err
}

// reopen opens the log that the reader needs.
func (l *loop) reopen() { l.open(l.reader.Begin(time.Now())) }

func (l *loop) emit(e *backfill.Event) bool {
	out := publicEvent(e)
	out.after, out.edge, out.repeats = l.reader.Position(), l.reader.Edge(), l.reader.Repeating()
	if e.NamesThread || l.session.thread != nil {
		l.session.place(&out, e)
		out.subagent = l.reader.OfSubagent(e)
	}
	if out.subagent || e.Kind == backfill.RunCreated || e.Type == turn.VerdictType {
		l.noteCourse(&out)
	}
	if e.Kind == backfill.Idle || e.Kind == backfill.Blocked {
		l.session.client.sent.idles.raise(l.session.logName(), e.Stamp)
	}
	if l.session.thread != nil {
		out.release = seenOnly
	} else if e.Kind != backfill.Work || e.Answers != 0 || e.Type == calls.CustomType {
		out.release = l.releaseOf(e)
	}
	l.left = !l.yield(out, nil)
	return !l.left && l.ctx.Err() == nil
}

// caller tells the judge what this side of the session is doing.
func (l *loop) caller() turn.Caller {
	c := turn.Caller{Sent: l.recentlySent}
	if l.opts.attends() {
		l.log.describe(&c)
	}
	return c
}

func (l *loop) recentlySent(from time.Time) []turn.Sent {
	return l.session.client.sent.since(l.session.logName(), from)
}

// open replaces the log with one that begins at start.
func (l *loop) open(start turn.Start) {
	if old := l.log; old != nil {
		defer old.Close() // afterwards, so that a shared stream stays in use
	}
	l.state = backfill.State{Behind: true, Partial: true}
	l.log = &attendant{Log: l.health.watch(l.newLog(start)), loop: l}
	if l.session.thread == nil { // a thread's list cannot be read backwards, and its calls are answered from the session's
		l.log.lookout = newLookout(start.Start, l.opts.attends())
	}
}

// closeLog closes the log, if there is one, so that the next is opened afresh.
func (l *loop) closeLog() {
	if l.log != nil {
		l.log.Close()
		l.log = nil
	}
}

func (l *loop) newLog(start turn.Start) follow.Log {
	s, c := l.session, l.session.client
	src := &source{session: s, previews: l.opts.previews, turn: start.Now || start.InTurn}
	cfg := follow.Config{Source: src, Start: start.Start, Pacer: c.pacer, Session: s.id}
	cfg.Start.Thread = s.thread != nil
	if l.opts.before != "" {
		cfg.Source, cfg.Relayed = pastSource{src, l.opts.end.Newest()}, true
	}
	if c.hubs == nil || start.Whole || cfg.Relayed {
		cfg.Notify = s.notifier(l.ctx)
		return follow.New(l.ctx, cfg)
	}
	cfg.Notify = s.notifier(c.lifetime)
	return c.hubs.Open(l.ctx, share.Request{
		Log: s.logName(), Previews: l.opts.previews, Config: cfg, Lifetime: c.lifetime,
		First: start.First, LeadIn: start.LeadIn, OwnClock: c.sent.has(s.id, start.First),
	})
}

// run gives a loop its context and its time limit, and runs body.
func (l *loop) run(ctx context.Context, body func() error) (err error) {
	ctx, stop := l.session.client.bind(ctx)
	defer stop(nil)
	if l.opts.timeLimit > 0 {
		defer time.AfterFunc(l.opts.timeLimit, func() { stop(ErrTimeLimit) }).Stop()
	}
	defer func() {
		if l.log != nil {
			l.log.Close()
		}
	}()
	l.ctx, l.health = ctx, newHealth(l.opts.onHealth)
	if l.bell.set(ctx); len(l.opts.tools) > 0 {
		l.runner = newRunner(l)
		defer l.runner.stop()
	}
	if err = cmp.Or(l.session.check(), ctx.Err()); err == nil {
		err = body()
	}
	if err == nil || ctx.Err() == nil || errors.Is(err, errLeft) {
		return err
	}
	switch cause := interrupted(ctx); {
	case errors.Is(err, ErrUnknownOutcome) && !errors.Is(err, cause):
		return unknown(cause)
	case errors.Is(err, cause) && !errors.Is(ctx.Err(), err):
		return err // it says more
	case l.log != nil && l.log.Trouble() != nil:
		return withTrouble(cause, l.log.Trouble())
	default:
		return cause
	}
}

// report yields the error that ended a loop, unless its caller left.
func report(yield func(Event, error) bool, err error) {
	if err != nil && !errors.Is(err, errLeft) {
		yield(Event{}, err)
	}
}

func (s *Session) newReader(from turn.Position, o options) *turn.Reader {
	taken := func(key backfill.Key, kind backfill.Kind, stamp int64) {
		s.client.sent.settle(s.logName(), key, kind, stamp)
	}
	return turn.NewReader(from, turn.Options{Thread: s.thread != nil, Follow: o.follow, Previews: o.previews, InOrder: o.unread, Until: o.end.Idle(), Taken: taken})
}
