package stream_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

func (s *sim) fail(who, problem string) {
	s.t.Errorf("seed %d (%s): %s", s.seed, who, problem)
}

func (s *sim) checkNotice(n stream.Notice) {
	s.truth.mu.Lock()
	defer s.truth.mu.Unlock()
	if n.Kind == stream.Dropped {
		s.truth.backoffs = append(s.truth.backoffs, [2]time.Time{time.Now(), time.Now().Add(n.Delay + s.RoundTrip)})
	}
	if n.Kind == stream.Dropped && !s.broken.Load() && !s.mayMistakeDrop() {
		s.fail("notice", fmt.Sprintf("dropped with no drop: %v\nweather: %+v\noptions: %+v", n.Err, s.weather, s.opts))
	}
}

// checkBytesListed makes sure that the old history is listed a few times for each
// reader that wants it, and not for each drop.
func (s *sim) checkBytesListed(readers []*reader) {
	old, recent, wholeReads := 0, 0, int(s.newestPages.Load()) // the newest page can hold all of it
	for i, e := range s.session.Log() {
		if len(e.Raw) > 1000 && i < s.truth.historyTo {
			old += len(e.Raw)
		} else {
			recent += len(e.Raw) + 1
		}
	}
	for _, r := range readers {
		wholeReads += 2 + r.resumes
	}
	stats := s.server.Stats()
	if allowed := wholeReads*old + stats.Lists*(recent+2000); !s.opts.IgnoreTimeFilter && stats.ListBytes > allowed {
		s.fail("bytes", fmt.Sprintf("listed too much: %d bytes in %d lists, with %d allowed", stats.ListBytes, stats.Lists, allowed))
	}
}

// A verdict holds what one reader got against the package's promises.
type verdict struct {
	*reader
	log   []streamtest.Event
	place map[string]int // in log, by name
	// The reader must have log[from:to], and may have log[mayFrom:mayTo].
	mayFrom, from, to, mayTo int
	stored                   []received // without previews, or the termination that stands for an archive
	terminated               bool
}

func (r *reader) check() {
	v := &verdict{reader: r, log: r.session.Log(), place: map[string]int{}}
	r.truth.mu.Lock() // the agent, and a shared stream, may still be at work
	defer r.truth.mu.Unlock()
	for i, e := range v.log {
		v.place[name(e.ID, e.Type, e.ProcessedAt)] = i
	}
	for _, e := range r.got {
		_, logged := v.place[name(e.ID, e.Type, e.ProcessedAt)]
		v.terminated = e.Type == "session.status_terminated"
		if _, preview := e.Preview(); !preview && (logged || !v.terminated) {
			v.stored = append(v.stored, e)
		}
	}
	for _, check := range []func() string{v.ending, v.previews, v.sequence, v.losses, v.waits, v.windows} {
		problem := check()
		if problem == "" {
			if r.err != nil {
				return
			}
			continue
		}
		var log []string
		for i, e := range v.log[r.truth.historyTo:] {
			c := r.truth.commits[r.truth.historyTo+i]
			log = append(log, fmt.Sprint(c.at.UTC().Format("04:05.000 "), e.Type, " ", e.ID, " ", e.ProcessedAt.Format("04:05.000000 "), c.misstamp))
		}
		r.fail(r.mode, fmt.Sprintf("%s\nweather: %+v\noptions: %+v\nreader:\n  %s\nlog:\n  %s", problem, r.weather, r.opts,
			strings.Join(r.trace, "\n  "), strings.Join(log, "\n  ")))
		return
	}
}

func isInput(typ string) bool { return strings.HasPrefix(typ, "user.") || typ == "system.message" }

func isMain(e streamtest.Event) bool {
	return e.Type == "user.message" && strings.Contains(string(e.Raw), `"main"`)
}

// name identifies an event across its copies. A session of the simulation has one interrupt at most.
func name(id, typ string, at time.Time) string {
	switch {
	case id != "":
		return id
	case isInput(typ):
		return typ
	}
	return typ + at.String()
}

func (v *verdict) closes(e streamtest.Event) bool {
	_, paused := v.truth.paused[e.ID]
	return e.Type == "session.status_terminated" || e.Type == "session.status_idle" && !paused && !strings.Contains(string(e.Raw), "requires_action")
}

func (v *verdict) has(i int) bool {
	return slices.ContainsFunc(v.stored, func(e received) bool { return v.index(e) == i })
}

func (v *verdict) index(e received) int {
	if i, ok := v.place[name(e.ID, e.Type, e.ProcessedAt)]; ok {
		return i
	}
	return -1
}

// ending checks that the loop ended where it should, and works out what it had to yield.
func (v *verdict) ending() string {
	if main := slices.IndexFunc(v.log, isMain); main >= 0 && slices.ContainsFunc(v.log[main+1:], isMain) {
		return "the input was sent twice"
	}
	v.to, v.mayTo = len(v.log), len(v.log)
	switch {
	case v.err != nil:
		return v.wrongError()
	case v.isTurn():
		return v.turnEnding()
	case v.terminated:
		return ""
	case v.mode == "follow":
		return "ended early: the session had not terminated"
	}
	v.to = 0
	for i, e := range v.log[:v.atEnd] {
		if v.closes(e) && v.has(i) {
			v.to = i + 1
		}
	}
	began := slices.ContainsFunc(v.stored, func(e received) bool { return e.Type == "session.status_running" && v.index(e) >= v.to })
	if main := v.takenUp(); (began || main >= v.to && main < v.atEnd && !v.mayMissTurn()) && !v.mayMissInterrupt() {
		return "ended early: the session did not rest"
	}
	return ""
}

// takenUp returns where in the log the reader's input took effect, or -1.
func (v *verdict) takenUp() int {
	switch {
	case v.mode == "turn of an interrupt", v.mode == "turn of an answer":
		if len(v.stored) < v.accepted {
			return -1
		}
		if result, ok := v.stored[v.accepted-1].ToolResult(); ok { // it may have landed twice
			return slices.IndexFunc(v.log, func(e streamtest.Event) bool {
				return isInput(e.Type) && strings.Contains(string(e.Raw), result.CallID)
			})
		}
		return v.index(v.stored[v.accepted-1])
	case v.opts.StampAfterTurn:
		return v.truth.main - 1
	}
	return slices.IndexFunc(v.log, isMain)
}

func (v *verdict) turnEnding() string {
	input := v.takenUp()
	if input < 0 {
		anothers := v.mayTakeAnothersTurn(len(v.log))
		if v.from, v.to, v.slow = 0, 0, v.slow || anothers; !v.terminated && !anothers {
			return "ended early: the input was never taken up"
		}
		return ""
	}
	if v.mayTakeAnothersTurn(input) || v.mayMissEnd(input) {
		v.from, v.to, v.slow = 0, 0, true // its waits are another turn's too
		return ""
	}
	for v.mayFrom = input; v.mayFrom > 0 && !v.closes(v.log[v.mayFrom-1]); {
		v.mayFrom--
	}
	start := slices.IndexFunc(v.log[v.mayFrom:input+1], func(e streamtest.Event) bool { return e.Type == "session.status_running" })
	v.from = input
	if start >= 0 && !slices.ContainsFunc(v.log[v.mayFrom+start+1:input], func(e streamtest.Event) bool {
		return !isInput(e.Type) && e.Type != "session.thread_status_running"
	}) && v.mode != "turn of an interrupt" && v.truth.commits[v.mayFrom+start].at.Equal(v.truth.commits[input].at) {
		v.from = v.mayFrom + start
	}
	if v.mode == "turn of an interrupt" {
		v.mayFrom = 0 // it follows whichever turn ran when the stream opened
		if start < 0 {
			v.to = v.from // there was nothing to interrupt
			return ""
		}
	}
	end := slices.IndexFunc(v.log[input:], v.closes)
	if end < 0 && !v.terminated {
		return "ended early: before the turn's end"
	}
	if end >= 0 {
		v.to, v.mayTo = input+end+1, input+end+1
	}
	// A job that began before the reader joined is not its turn's.
	last := v.stored[len(v.stored)-1]
	if began, paused := v.truth.paused[last.ID]; paused && began < v.from {
		v.to = v.index(last) + 1
	}
	if !v.terminated && last.Type != "session.status_idle" && v.has(v.to-1) && !v.mayTrail(v.index(last)) {
		return "out of order: the idle is not last"
	}
	return ""
}

func (v *verdict) wrongError() string {
	switch {
	case errors.Is(v.err, stream.ErrDeleted) && v.truth.deleted:
	case !v.isTurn():
		return "unexpected error: " + v.err.Error()
	case errors.Is(v.err, stream.ErrUnknownOutcome) && len(v.got) == 0:
	case len(v.got) == 0 && (statusOf(v.err) != 0 || errors.Is(v.err, stream.ErrNotProcessed)):
	case errors.Is(v.err, stream.ErrNotProcessed) && v.answeredNothing():
	case errors.Is(v.err, stream.ErrNotProcessed) && v.mayGiveUp():
	case errors.Is(v.err, stream.ErrTimeLimit) && len(v.stored) > 0 && v.mayWaitForEver():
	default:
		return "unexpected error: " + v.err.Error()
	}
	return ""
}

// answeredNothing reports whether the reader's input led to no work.
func (v *verdict) answeredNothing() bool {
	input := v.takenUp()
	return input < 0 || input >= v.atEnd || v.mode == "turn of an answer" && v.restedAt(input)
}

// restedAt reports whether the newest status before an event closed a turn.
func (v *verdict) restedAt(i int) bool {
	for i > 0 && !strings.HasPrefix(v.log[i].Type, "session.status_") {
		i--
	}
	return v.closes(v.log[i])
}

func (v *verdict) previews() string {
	final, text := map[string]bool{}, map[string]string{}
	for _, e := range v.got {
		preview, ok := e.Preview()
		switch {
		case !ok && final[e.ID] && e.ID != "":
			return "" // a window is being repeated, which sequence checks
		case !ok:
			final[e.ID] = true
		case final[preview.EventID]:
			return "a preview came after its final event: " + string(e.Raw)
		case e.Type == "event_start":
			text[preview.EventID] = ""
		default:
			if text[preview.EventID] += preview.Text; !strings.HasPrefix(spoken, text[preview.EventID]) {
				return "a preview has a hole or a repeat: " + text[preview.EventID]
			}
		}
	}
	return ""
}

// sequence checks for strangers, repeats and disorder, across resumes too.
func (v *verdict) sequence() string {
	seen, last := map[string]received{}, -1
	for n, e := range v.stored {
		i, id := v.index(e), name(e.ID, e.Type, e.ProcessedAt)
		first, repeated := seen[id]
		seen[id] = e
		switch {
		case repeated && (first.resumes == e.resumes || !v.mayRepeat(e)):
			return "yielded twice: " + string(e.Raw)
		case repeated, n < v.accepted, i < 0 && e.ProcessedAt.IsZero() && isInput(e.Type):
		case i < 0:
			return "yielded an event that is not in the log: " + string(e.Raw)
		case (i < v.mayFrom || i >= v.mayTo) && !v.mayStray(i):
			return "yielded an event of another turn: " + string(e.Raw)
		case v.mayMove(i):
		case i < last:
			return "out of order: " + string(e.Raw)
		default:
			last = i
		}
	}
	return ""
}

func (v *verdict) losses() string {
	for i := v.from; i < v.to; i++ {
		if !v.has(i) && !v.mayLose(i) {
			return "lost: " + string(v.log[i].Raw)
		}
	}
	return ""
}

// waits checks how long each event took, and the end, where nothing but drops stood in the way.
func (v *verdict) waits() string {
	o := &v.opts
	if v.Faults > 0 || v.Proxy != "" || v.silenced.Load() || v.slow || o.ReadLimit > 0 || o.PageLimit > 0 || o.EmptyPages || o.ListLag > 10*time.Second {
		return ""
	}
	// A resume may need a request to find its floor, and a shared stream's viewer waits for the hub.
	limit := 2*(o.ListLag+v.RoundTrip) + 250*time.Millisecond + 5*v.RoundTrip
	if o.Echo == streamtest.EchoUnstamped {
		limit += 2 * time.Second // before it asks the list for an input's stamp
	}
	for n, e := range v.stored {
		i := v.index(e)
		if v.repeatsAfterResume(e.resumes) {
			return "" // it has waited for a cursor that the list could not match
		}
		if n < v.accepted || i < 0 || v.mayWait(i, e.at) {
			continue
		}
		if took := e.at.Sub(v.since(e.at, e.ready, v.truth.commits[i].at)); took > limit {
			return fmt.Sprintf("slow: %v, with %v allowed, for %s", took, limit, e.Raw)
		}
	}
	limit += 2*o.StatusLag + time.Second
	if v.mode == "events" && o.StatusLag > 0 || v.mode == "turn of an interrupt" {
		limit += 11 * time.Second // to be sure that the list has no more
	}
	if took := v.ended.Sub(v.since(v.ended, v.ready)); took > limit && !v.mayLinger() {
		return fmt.Sprintf("slow: %v, with %v allowed, to end", took, limit)
	}
	return ""
}

// repeatsAfterResume reports whether the reader's nth resume yielded an event again.
func (v *verdict) repeatsAfterResume(n int) bool {
	had := map[int]bool{}
	for _, e := range v.stored {
		if e.resumes < n {
			had[v.index(e)] = true
		} else if e.resumes == n && had[v.index(e)] {
			return true
		}
	}
	return false
}

// since returns when a wait that ends now began: at the latest of some times and of the
// stream opens so far. A wait that ends before a stream is due to open again counts as none.
func (v *verdict) since(now time.Time, times ...time.Time) time.Time {
	if slices.ContainsFunc(v.truth.backoffs, func(b [2]time.Time) bool { return b[0].Before(now) && now.Before(b[1]) }) {
		return now
	}
	for _, at := range v.truth.opens {
		if !at.After(now) {
			times = append(times, at)
		}
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

// windows checks that a cursor stands for a window that slides: it has few events that are far behind its newest.
func (v *verdict) windows() string {
	reach := 30*time.Second + 20*time.Second // the overlap, and a stamp that runs backwards
	if v.opts.PageLimit > 0 {
		reach += 3 * time.Minute
	}
	if v.Faults > 0 || v.Proxy != "" || v.opts.ReadLimit > 0 || v.slow {
		return "" // a gap can stay unproven for long, and the floor waits for proof
	}
	for n, e := range v.stored {
		m, old := markOf(e.Cursor()), 0
		for _, before := range v.stored[:n] {
			if stamp := before.ProcessedAt; !isInput(before.Type) && stamp.UnixMicro() >= m.Floor && e.ProcessedAt.Sub(stamp) > reach+2*v.opts.ListLag {
				old++
			}
		}
		// The floor trails by an event, and the first events after a silence may flow on before their proof.
		since := e.ProcessedAt.Sub(v.stored[max(n-4, 0)].ProcessedAt)
		if old > 0 && n >= 4 && since < 15*time.Second && since > 2*(v.opts.ListLag+v.RoundTrip)+2*time.Second && v.honest(n-4, n) {
			if committed := v.truth.commits[v.index(v.stored[n-4])].at; v.since(e.at, committed).After(committed) {
				continue // a newer stream may be unproven
			}
			return fmt.Sprintf("the window does not slide: it has %d old events at %s", old, e.Raw)
		}
	}
	return ""
}

// honest reports whether stored[from:to+1] are work with true stamps, yielded for the first time.
func (v *verdict) honest(from, to int) bool {
	return !slices.ContainsFunc(v.stored[from:to+1], func(e received) bool {
		i := v.index(e)
		return i < 0 || isInput(e.Type) || v.misstamped(i) || e.Cursor() == v.stored[from].Cursor() && e.ID != v.stored[from].ID
	})
}
