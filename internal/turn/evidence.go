package turn

import (
	"time"

	"github.com/agentstream/agentstream/backfill"
)

// This file has what a judge can know of a session, and what it asks its log for if it does not.

// allowing lengthens a wait if a turn's gap may be in a list that lags by more than usual.
func (j *judge) allowing(wait time.Duration) time.Duration {
	if j.turn.flags.has(inTurn) && !j.state.Live {
		return backfill.LongLag
	}
	return wait
}

// lastNews returns when the loop last had reason to wait afresh.
func (r *Reader) lastNews(state backfill.State) time.Time {
	return backfill.Later(backfill.Later(state.Status.News, r.waitedTill), r.began)
}

// after reports whether a time has come.
func (j *judge) after(t time.Time) bool {
	if j.now.Before(t) {
		j.Wake = backfill.Sooner(j.Wake, t)
		return false
	}
	return true
}

// covered reports whether every commit before an instant has come. If not, passes
// begin at since, and repeat until it is so.
func (j *judge) covered(since, instant time.Time) bool {
	if !j.state.Covered.Before(instant) {
		return true
	}
	if j.after(since) {
		j.Need.List = j.Need.List.Join(backfill.Schedule{Since: since, Cover: instant})
	}
	return false
}

// glance has one pass made every Lag, for as long as there is news.
func (j *judge) glance() {
	last := backfill.Later(j.state.Listed, j.began)
	if j.state.Covered.Before(j.state.Status.News) && j.after(last.Add(backfill.Lag)) {
		j.covered(last, last)
	}
}

// idleAt reports whether the API, asked at a time or later, calls the session idle.
func (j *judge) idleAt(t time.Time) bool {
	status := j.state.Status
	if status.Idle && !status.Asked.Before(t) {
		return true
	}
	if at := backfill.Again(t, status.Asked); j.after(at) {
		j.Need.Status = backfill.Later(j.Need.Status, at)
	}
	return false
}

// silentFor reports whether the list, read a while after the last news, has no more.
func (j *judge) silentFor(news time.Time, wait time.Duration) bool {
	instant := news.Add(wait - backfill.Lag)
	return j.after(news.Add(wait)) && j.covered(instant, instant)
}

// idleFor is silentFor, for a session that the API then calls idle.
func (j *judge) idleFor(news time.Time, wait time.Duration) bool {
	return j.silentFor(news, wait) && j.idleAt(news.Add(wait))
}
