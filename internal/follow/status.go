package follow

import (
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
)

// status is the state of asking for the session's status. One request runs at a time.
type status struct {
	backfill.Status // the answers since the last news
	archived        bool
	wanted          time.Time // an answer is wanted that was asked for then, or later
	asking          bool
	newest          int64 // the stamp of the last news
}

func (s *status) ask(at time.Time) { s.wanted = backfill.Later(s.wanted, at) }

// see forgets the answers that events make out of date.
func (s *status) see(events []backfill.Event) {
	for i := range slices.Backward(events) {
		if e := &events[i]; e.Stamp != 0 && e.Via <= backfill.Listed || e.Kind.Input() && (e.Via == backfill.Carried || e.Via == backfill.Ahead) {
			s.Status = backfill.Status{News: time.Now(), Terminated: s.Terminated}
			s.newest = max(s.newest, e.Stamp)
			return
		}
	}
}

// startStatus asks for the status if an answer is wanted.
func (f *Follower) startStatus(now time.Time) (next time.Time) {
	s := &f.status
	switch {
	case s.asking, s.wanted.IsZero():
		return next
	case now.Before(s.wanted):
		return s.wanted
	}
	s.asking = true
	f.reads.Go(func() {
		answer, err := f.reader().Status(f.ctx)
		if err != nil {
			f.fail(err)
			return
		}
		f.report(func(now time.Time) { f.takeStatus(answer, now) })
	})
	return next
}

func (f *Follower) takeStatus(answer Status, now time.Time) {
	f.drain(now)
	s := &f.status
	if s.asking = false; !answer.Asked.Before(s.wanted) {
		s.wanted = time.Time{}
	}
	if f.asks.answered(answer.Asked); !f.stream.opened.IsZero() && !f.merge.State().Behind {
		f.trouble = nil
	}
	if answer.Terminated {
		s.Terminated, s.archived = true, !answer.ArchivedAt.IsZero()
		f.merge.Terminate(answer.ArchivedAt, now)
	}
	if answer.Asked.Before(s.News) {
		return
	}
	// A thread that has just changed, after the log's newest event, may have had a whole follow-up that the list lacks.
	changed := answer.UpdatedAt.UnixMicro()
	unlisted := f.Start.Thread && changed > s.newest+backfill.Near && answer.Asked.Add(f.merge.State().Skew-backfill.Lag).UnixMicro() < changed
	if s.Asked, s.Idle = answer.Asked, answer.Idle; !answer.Idle || unlisted {
		s.Busy = answer.Asked
	}
}
