package follow

import (
	"errors"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/wire"
)

// hurriedPasses is the least time between two passes for a turn that is starting, when reads are scarce.
const hurriedPasses = 600 * time.Millisecond

// startPass starts a pass if the merge wants one. One runs at a time.
func (f *Follower) startPass(now time.Time) (next time.Time) {
	if next = f.merge.Due(false); next.IsZero() || f.anchoring {
		return time.Time{}
	}
	if f.Pacer.Scarce() {
		soon := backfill.Later(next, f.merge.State().Listed.Add(hurriedPasses))
		if next = f.merge.Due(true); f.Pacer.Hurried(f.Session) {
			next = backfill.Sooner(next, soon)
		}
	}
	if now.Before(next) {
		return next
	}
	if f.merge.Anchored() {
		q := Query{Floor: f.merge.Begin(now)}
		if f.Start.Thread {
			q.Token, q.Limit = f.trail.Begin(q.Floor)
		}
		f.reads.Go(func() { f.readPass(q) })
	} else {
		f.anchoring = true
		f.reads.Go(f.readAnchor)
	}
	return time.Time{}
}

func (f *Follower) readAnchor() {
	newest, date, err := f.reader().newest(f.ctx)
	if err != nil {
		f.fail(err)
		return
	}
	f.report(func(now time.Time) {
		f.anchoring = false
		f.merge.Clock(date, now)
		f.merge.Anchor(newest, now)
	})
}

// tokenLife is how long a server is expected to take its own page token. An older one may have expired.
const tokenLife = 10 * time.Second

// readPass reads one page ahead of the reader. If a token has expired, it starts again from the top.
func (f *Follower) readPass(q Query) {
	var received time.Time // of the last page, and so of the token
	for page, err := range f.reader().Pages(f.ctx, q) {
		if errors.Is(err, ErrBadToken) && time.Since(received) > tokenLife {
			if f.report(func(time.Time) { f.trail = backfill.Trail{}; f.trail.Begin(q.Floor) }) {
				f.readPass(Query{Floor: q.Floor})
			}
			return
		}
		if err != nil {
			f.fail(err)
			return
		}
		at := time.Now()
		if received = at; !f.report(func(now time.Time) { f.takePage(page, at, now) }) {
			return
		}
	}
}

// keepUp has the list read now and then while the stream does the work, so that the trail is never far behind.
func (f *Follower) keepUp(events []backfill.Event) {
	carried := 0
	for i := range events {
		if events[i].Stamp != 0 && events[i].Via == backfill.Carried {
			carried++
		}
	}
	if carried > 0 && f.trail.Carried(carried, wire.MaxPage) {
		f.merge.Look(time.Now())
	}
}

func (f *Follower) takePage(page Page, received, now time.Time) {
	f.drain(now)
	if !f.stream.opened.IsZero() {
		f.trouble = nil
	}
	f.merge.Clock(page.Date, received)
	if f.merge.Page(page.Events, page.Asked, now); f.Start.Thread {
		f.trail.Page(page.Events, page.Next, f.merge.Floor())
	}
	if page.Next != "" {
		return
	}
	recovered := f.merge.End(now)
	f.silence.listed(recovered > 0, now)
	if recovered > 0 && !f.Relayed && (!f.stream.dropped.IsZero() || f.merge.Missed()) {
		f.Notify(Notice{Recovered: recovered})
	}
	// Only the status shows an archive, and a short loop may never reach a silence check.
	s := f.state()
	quiet := !s.Opened.IsZero() && !s.Live && !s.Behind && !s.Covered.Before(s.Opened)
	if quiet && f.stream.dropped.IsZero() && s.Status.Asked.IsZero() && !f.Start.Now || f.merge.Ending() && !f.status.archived {
		f.status.ask(now)
	}
}
