package follow

import "time"

// startPass starts a pass if the merge wants one. One runs at a time.
func (f *Follower) startPass(now time.Time) (next time.Time) {
	if next = f.merge.Due(false); next.IsZero() || f.anchoring {
		return time.Time{}
	}
	if f.Pacer.Scarce() {
		next = f.merge.Due(true)
	}
	if now.Before(next) {
		return next
	}
	if f.merge.Anchored() {
		floor := f.merge.Begin(now)
		f.reads.Go(func() { f.readPass(floor) })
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

// readPass reads one page ahead of the reader.
func (f *Follower) readPass(floor int64) {
	for page, err := range f.reader().Pages(f.ctx, Query{Floor: floor}) {
		if err != nil {
			f.fail(err)
			return
		}
		received := time.Now()
		if !f.report(func(now time.Time) { f.takePage(page, received, now) }) {
			return
		}
	}
}

func (f *Follower) takePage(page Page, received, now time.Time) {
	f.drain(now)
	if !f.stream.opened.IsZero() {
		f.trouble = nil
	}
	f.merge.Clock(page.Date, received)
	if f.merge.Page(page.Events, page.Asked, now); page.Next != "" {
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
