package turn

import (
	"cmp"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
)

// A seeker holds a log back until it shows where a turn's input was taken up.
//
// Invariant: log is in order, but for the bodies that trim has dropped, and for the
// stamps of inputs that only a later pass showed.
type seeker struct {
	key    backfill.Key // the input's identity, or an answer's answerKey
	log    []backfill.Event
	echoes []backfill.Event // carried, and waiting for what the list has from before them
	cost   int
	search
	newest  int64 // stamp
	endedAt int64 // the stamp of the last idle that was carried
	trimmed int64 // the newest stamp of an event whose body is gone

	unbroken   bool      // one stream, open since before the send, has carried all of log
	found      activity  // of the session, when the input was sent
	needsWhole bool      // only a search can tell which turn is the input's
	seen       bool      // it has a copy of the input
	listedAt   time.Time // when the list first gave one
	tail       session
	paused     []pause
	// listAt is when to ask the list for a stamp of the input that the stream may not have carried.
	listAt  time.Time
	opening bool // the session has begun to run, and has done no work yet
}

// A pause is an idle of the log that closed no turn.
type pause struct {
	idle   backfill.Key
	thread backfill.Key // if not 0, all that kept the turn open. It may turn out to be the session's own
}

// pauses returns the idles that closed no turn, by all that is known now.
func (s *seeker) pauses() (idles []backfill.Key) {
	for _, p := range s.paused {
		if p.thread == 0 || p.thread != s.tail.work.primary {
			idles = append(idles, p.idle)
		}
	}
	return idles
}

// An activity is what the first sign from a session says of it.
type activity uint8

const (
	unheard activity = iota
	resting          // an unbroken stream carried the input, and then the start of a turn
	busy             // any other sign
)

// hear takes a sign. Only the first counts.
func (s *seeker) hear(sign activity) {
	if !s.unbroken || !s.seen {
		sign = busy
	}
	s.found = cmp.Or(s.found, sign)
}

// A search is a reading of the log from the session's start, which a time filter cannot hide an input from.
type search struct {
	whole bool
	// overdue, if not 0, says that the input will be given up unless the log has it by this stamp.
	overdue int64
}

// nextTurn is the time that a session gets to begin the next turn, before the list is asked.
const nextTurn = time.Second

func (s *seeker) add(e *backfill.Event, now time.Time) {
	if e.Via == backfill.Earlier && !e.Kind.Input() {
		if e.Kind == backfill.Break {
			s.restart()
		}
		return
	}
	// If the log's first stamp is early, the list can give events from before it, out of place.
	if !e.Kind.Input() && e.Via == backfill.Listed && e.Stamp != 0 && e.Stamp < s.endedAt {
		return
	}
	if e.Kind == backfill.Idle && e.Via == backfill.Carried {
		s.endedAt = e.Stamp
	}
	s.placeEchoes(e)
	s.unbroken = s.unbroken && e.Via != backfill.Listed && e.Kind != backfill.Break
	s.seen, s.newest = s.seen || s.isInput(e), max(s.newest, e.Stamp)
	if s.isInput(e) && e.Via != backfill.Carried && s.listedAt.IsZero() {
		s.listedAt = now
	}
	if e.Kind == backfill.Running {
		s.hear(resting)
	} else if e.Kind == backfill.Answer || e.Stamp != 0 && !e.Kind.Input() {
		s.hear(busy)
	}
	s.log = append(s.log, *e)
	s.watch(e, now)
	if s.cost += e.Cost(); s.cost > backfill.HoldLimit {
		s.trim()
	}
}

// restart forgets what the list gave from before the log's start, as a gap may follow it.
func (s *seeker) restart() {
	s.log = slices.DeleteFunc(s.log, func(e backfill.Event) bool { return !e.Kind.Input() })
	for i := range s.log {
		if e := &s.log[i]; e.Via == backfill.Listed {
			e.Via = backfill.Earlier
		}
	}
	s.tail, s.paused, s.opening, s.found = session{}, nil, false, busy
}

// placeEchoes sets the echoes aside if they are all that a stream has carried when
// the list is first read, since the list reaches back to before them. They go after
// its events; or, if the stream is lost, the list's own copies stand for them.
func (s *seeker) placeEchoes(next *backfill.Event) {
	if s.newest == 0 && (next.Via == backfill.Listed || next.Kind == backfill.Break) {
		s.log = slices.DeleteFunc(s.log, func(e backfill.Event) bool {
			if e.Via == backfill.Carried {
				s.echoes = append(s.echoes, e)
			}
			return e.Via == backfill.Carried
		})
	}
	switch {
	case next.Kind == backfill.Break:
		s.echoes = nil
	case next.Via == backfill.Carried && next.Stamp != 0:
		s.echoes, s.log = nil, append(s.log, s.echoes...)
	}
}

func (s *seeker) isInput(e *backfill.Event) bool {
	return e.Kind.Input() && (e.Identity() == s.key || e.Answers != 0 && answerKey(e) == s.key)
}

// answerKey is the same for all answers of one type to one call. An answer can land twice, and a
// subagent's can have another id in the log than in the reply. The turn goes on from the first.
func answerKey(e *backfill.Event) backfill.Key { return e.Answers ^ backfill.KeyOf(e.Type) }

// watch keeps the phase, and looks for signs of a turn that may be the input's.
func (s *seeker) watch(e *backfill.Event, now time.Time) {
	if e.Kind.Input() || e.Kind.Preview() || e.Kind == backfill.Break {
		if e.Kind == backfill.Interrupt && e.Via <= backfill.Listed {
			s.tail.seeInput(e)
		}
		if s.opening && e.Kind == backfill.Prompt && e.Stamp != 0 {
			s.opening, s.listAt = false, time.Time{}
		}
		return
	}
	switch {
	case e.Kind == backfill.Running:
		if s.opening = s.tail.phase.resting(); s.opening {
			s.listAt = now.Add(nextTurn)
		}
	case e.Kind == backfill.Idle:
		s.opening, s.listAt = false, now.Add(nextTurn)
	case e.Kind.Works() && s.opening:
		s.opening, s.listAt = false, now
	}
	if e.Kind.Works() && s.tail.phase == phaseEmpty {
		s.tail.phase = phaseRunning
	}
	if s.tail.see(e); s.tail.phase == phasePaused && e.Kind == backfill.Idle {
		s.paused = append(s.paused[max(0, len(s.paused)-maxJobs):], pause{e.Key, s.tail.work.onlyJob()})
	}
}

// trim makes room. It keeps the shape of the turns around the input, or until that has
// come, of the newest, which is all that locate needs.
func (s *seeker) trim() {
	const keep = 4096
	var kept []backfill.Event
	for _, e := range s.log {
		s.trimmed = max(s.trimmed, e.Stamp, 1)
		if e.Kind.Works() && (len(kept) == 0 || !kept[len(kept)-1].Kind.Works()) || e.Kind.Status() || e.Kind.Input() {
			e.Raw = nil
			kept = append(kept, e)
		}
	}
	from := max(0, len(kept)-keep)
	if at := slices.IndexFunc(kept, func(e backfill.Event) bool { return s.isInput(&e) && e.Stamp != 0 && e.ID != "" }); at >= 0 {
		from = min(from, max(0, at-keep/2))
	}
	s.log, s.cost = kept[from:min(from+keep, len(kept))], 0
}

// locate returns the turn's origin, if the log shows it. quiet says that nothing
// more is on its way, listed is when the last pass began, and sent when the input left.
func (s *seeker) locate(f flags, quiet bool, listed, sent time.Time) (backfill.Origin, bool) {
	// A server that carries no copy of an interrupt gets until the list has been asked.
	if f.has(interrupting) && s.unbroken && (s.seen || quiet || listed.After(sent)) {
		return originAt(s.log, s.interruptedTurn())
	}
	if !s.seen {
		return backfill.Origin{}, false
	}
	log, at := s.log, -1
	for i := range log {
		// Of inputs with no id, only the newest can be the one.
		if s.isInput(&log[i]) && (at < 0 || f.has(anonymous) || placesBetter(&log[i], &log[at])) {
			at = i
		}
	}
	switch {
	case at < 0, f.has(anonymous) && log[at].Via != backfill.Carried && !quiet:
		return backfill.Origin{}, false
	case log[at].Kind == backfill.Prompt:
		return s.locatePrompt(quiet, quiet || !listed.Before(s.listAt))
	case log[at].Via == backfill.Queued:
		return backfill.Origin{}, false
	}
	return originAt(log, at) // any other input takes effect when it arrives
}

// placesBetter reports whether a later copy of an input says more of its place than an earlier one.
// One that is listed in its place with no stamp may get its stamp only after its turn.
func placesBetter(later, earlier *backfill.Event) bool {
	switch {
	case earlier.Stamp != 0, earlier.Via == backfill.Listed:
		return false
	case earlier.Via == backfill.Queued && later.Via == backfill.Listed:
		return true
	}
	return later.Stamp != 0
}

// interruptedTurn returns the index from which the log shows the last turn to begin before the input.
func (s *seeker) interruptedTurn() (at int) {
	ended, pauses := false, s.pauses()
	for i := range max(slices.IndexFunc(s.log, func(e backfill.Event) bool { return s.isInput(&e) }), 0) {
		if e := &s.log[i]; e.Kind == backfill.Running && ended {
			at, ended = i, false
		} else if e.Kind == backfill.Idle && !slices.Contains(pauses, e.Key) {
			ended = true
		}
	}
	return at
}

// originAt returns the first stamped event from log[at] on, as an origin.
func originAt(log []backfill.Event, at int) (backfill.Origin, bool) {
	for i := at; i < len(log); i++ {
		// The list can show another input's stamp long after its place.
		if e := &log[i]; e.Kind == backfill.Answer && e.Via != backfill.Carried && stampedAfter(e, log[i+1:]) {
			continue
		} else if e.Stamp != 0 && (i == at || e.Via == backfill.Carried || !e.Kind.Input()) {
			origin := backfill.Origin{Key: e.Key, Stamp: e.Stamp, LeadIn: e.Kind == backfill.Running}
			if i+1 < len(log) && log[i+1].Via == backfill.Carried {
				origin.Refine(&log[i+1])
			}
			return origin, true
		}
	}
	return backfill.Origin{}, false
}

// stampedAfter reports whether an input is stamped after the status that is listed next, as in insertion order.
func stampedAfter(input *backfill.Event, rest []backfill.Event) bool {
	next := slices.IndexFunc(rest, func(e backfill.Event) bool { return e.Stamp != 0 && !e.Kind.Input() })
	return next >= 0 && rest[next].Via <= backfill.Listed && rest[next].Stamp < input.Stamp && rest[next].Kind.Status()
}

// stuck reports whether the log has the input, and reading more of the list would not show
// where it was taken up. listed is when the last pass began.
func (s *seeker) stuck(listed time.Time) bool {
	return s.seen && (s.whole || !s.needsWhole) && !listed.Before(s.listAt)
}

// mayHaveJoined reports whether work may have followed the input, whose stamp only a new reading of the list can show.
func (s *seeker) mayHaveJoined() bool {
	at := slices.IndexFunc(s.log, func(e backfill.Event) bool { return s.isInput(&e) })
	if at < 0 && s.unbroken { // the stream would have carried it
		return false
	}
	return !s.whole && (s.needsWhole || slices.ContainsFunc(s.log[max(at, 0):], func(e backfill.Event) bool { return e.Kind.Works() }))
}
