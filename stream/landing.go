package stream

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/claim"
	"github.com/agentstream/agentstream/internal/follow"
	"github.com/agentstream/agentstream/internal/pace"
)

// This file finds out whether a POST landed, when its sender never learnt that.

const (
	// inFlight is how long after it began a POST can still land.
	inFlight = postStall + 10*time.Second
	// restAfter is how long an idle session takes, at most, to start on a prompt that it has.
	restAfter = time.Minute
)

// A landing looks through the list, from its newest event back, for the input of one POST.
//
// Invariant: matches has the inputs so far that look like it and can be it, newest first.
type landing struct {
	sent  json.RawMessage
	typ   string
	twins []backfill.Key // earlier inputs that look like it
	began int64          // the POST's start, as a stamp

	matches []backfill.Event
	woke    int64 // the stamp of the oldest match or turn's start so far
	newest  int64 // the second newest stamp, which one that is ahead does not move
	top     int64
}

func (s *landing) looksLike(e *backfill.Event) bool {
	return e.Type == s.typ && !slices.Contains(s.twins, e.Key) && isEcho(s.sent, e.Raw)
}

// earliest is the earliest stamp that the input can have.
func (s *landing) earliest() int64 { return s.began - backfill.MaxEarly }

// add takes the event before the last one, and reports whether older ones matter.
func (s *landing) add(e *backfill.Event) (more bool) {
	s.newest, s.top = max(s.newest, min(s.top, e.Stamp)), max(s.top, e.Stamp)
	switch {
	case e.Kind.Input():
		if (e.Stamp == 0 || e.Stamp >= s.earliest()) && s.looksLike(e) {
			if s.matches = append(s.matches, *e); s.woke == 0 {
				s.woke = e.Stamp
			}
		}
		return true
	case e.Kind == backfill.Running:
		s.woke = e.Stamp
	case e.Kind == backfill.Idle:
		if reason, _ := publicEvent(e).StopReason(); reason.Type == "end_turn" {
			s.rested(e.Stamp)
		}
	}
	return e.Stamp == 0 || e.Stamp >= s.earliest() || len(s.matches) > 0 && !e.Kind.Status()
}

// rested takes the start of a rest. A session that rested once the POST could no longer land
// did not have the input queued, so what it took up afterwards is another's.
func (s *landing) rested(since int64) {
	if s.woke > max(since, s.began+inFlight.Microseconds())+restAfter.Microseconds() {
		s.matches = slices.DeleteFunc(s.matches, func(e backfill.Event) bool { return e.Stamp != 0 })
	}
}

// lags reports whether the session has done something that the list does not show yet.
func (s *landing) lags(status follow.Status) bool {
	const slack = 100_000 // µs, between an event's stamp and the update that it causes
	updated, listed := status.UpdatedAt.UnixMicro(), min(s.top, s.newest+backfill.Near)
	if updated >= s.began-backfill.Near && updated > listed+slack {
		return true
	}
	return !status.Idle && !status.Terminated && listed < s.began
}

func (o *once) newLanding(began int64, twins []backfill.Key) *landing {
	anchor, _ := o.input.anchor()
	return &landing{sent: o.input.events[anchor], typ: o.input.typeOf(anchor), twins: twins, began: began}
}

// search lists until it has found the input of the recorded attempt, or that is sure not to have landed.
func (o *once) search() error {
	reads := o.session.reader(o.ctx, 0)
	schedule := backfill.Schedule{Since: time.Now()}
	for {
		began := time.Now()
		s := o.newLanding(o.record.At+o.record.Skew, o.record.Twins)
		age, err := o.scan(reads, s)
		if err != nil {
			return err
		}
		for _, e := range slices.Backward(s.matches) {
			if owned, err := o.own(o.ctx, &e); err != nil {
				return err
			} else if owned {
				ctx, cancel := claim.Tidy(o.ctx)
				defer cancel()
				o.landed(ctx, []backfill.Event{e})
				return nil
			}
		}
		if absent, err := o.absent(reads, s, age); absent || err != nil {
			o.unsure = err != nil
			return err
		}
		schedule.Cover = began.Add(inFlight - age + time.Second)
		if err := pace.Sleep(o.ctx, time.Until(schedule.Next(began, o.session.client.pacer.Scarce()))); err != nil {
			return err
		}
	}
}

// scan makes one pass for a landing. It returns how long after the POST the pass began, by the server's clock.
func (o *once) scan(reads follow.Reader, s *landing) (age time.Duration, err error) {
	first := true
	for page, err := range reads.Pages(o.ctx, follow.Query{Backwards: true}) { // a time filter could hide a queued input
		if err != nil {
			return 0, err
		}
		if first {
			if first, age = false, page.Asked.Sub(time.UnixMicro(o.record.At)); !page.Date.IsZero() {
				age = page.Date.Sub(time.UnixMicro(s.began)) - time.Since(page.Asked)
			}
		}
		for i := range slices.Backward(page.Events) {
			if !s.add(&page.Events[i]) {
				return age, nil
			}
		}
	}
	s.rested(0)
	return age, nil
}

// absent reports whether a pass that has not found the input would have, had it landed.
func (o *once) absent(reads follow.Reader, s *landing, age time.Duration) (bool, error) {
	switch {
	case s.newest > s.began+inFlight.Microseconds(), age >= inFlight+backfill.LongLag:
		return true, nil
	case age < inFlight+backfill.Lag:
		return false, nil
	}
	status, err := reads.Status(o.ctx)
	return err == nil && !s.lags(status), err
}

// twins returns the keys of the inputs from just before now that a search could take for this one.
func (o *once) twins() (keys []backfill.Key) {
	const maxOwn = 16
	_, kind := o.input.anchor()
	for _, in := range slices.Backward(o.recentlySent(time.Now().Add(-time.Minute))) { // the list may not show these yet
		if in.Kind == kind && in.Key != 0 && len(keys) < maxOwn {
			keys = append(keys, in.Key)
		}
	}
	s := o.newLanding(time.Now().Add(o.state.Skew).UnixMicro(), keys)
	for _, e := range o.glance(follow.Query{Floor: s.earliest(), Types: []string{s.typ}}) {
		if s.looksLike(&e) {
			keys = append(keys, e.Key)
		}
	}
	return keys
}
