package calls

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/agentstream/agentstream/backfill"
)

// A Table knows the state of each call in a log. The zero value has seen nothing.
//
// A call is over once it has a result or is denied. It is also over while its thread's
// newest stop comes after both the call and the last idle that lists it; so a later
// idle that lists it shows that it still waits, whatever a wrong stamp has suggested.
//
// Invariants: each record is in open, in missing, in spent, or is a search's result whose
// call is still to come. spent costs at most spentLimit, so only calls that wait add up.
type Table struct {
	records map[backfill.Key]*record
	open    map[backfill.Key]*record // the call has come, and has no result
	missing map[backfill.Key]*record // an idle or a confirmation names it, and it has not come
	spent   []spent                  // oldest first
	cost    int                      // of spent

	stops    stops
	last     place // of the last event in order
	status   place // of the newest status
	statusAt int64 // its stamp
	idle     bool  // it is an idle
}

// A spent record asks nothing more. It is kept a while, for events that come out of order.
type spent struct {
	*record
	cost int
}

const (
	spentLimit = 256 << 10
	recordCost = 256
)

// See takes the log's next event.
func (t *Table) See(e *backfill.Event) {
	if e.Kind == backfill.Work && e.Answers == 0 && !IsCall(e.Type) || e.Kind.Preview() {
		return
	}
	t.last++
	at := t.last
	// The list can give an input, or what came before the log, after its place has passed.
	late := e.Via == backfill.Listed && e.Stamp < t.statusAt && (e.Kind.Input() || e.Kind.Status())
	switch {
	case e.Via == backfill.Ahead: // it will come again, in order
		t.name(e, ahead+at)
	case e.Via > backfill.Listed, late && e.Kind != backfill.Terminated:
		if e.Answers != 0 {
			t.name(e, at)
		}
	default:
		t.see(e, at)
		if e.Kind == backfill.Idle || e.Kind == backfill.Blocked {
			t.retireLapsed()
		}
	}
}

// Sent takes an answer that the API has accepted, and that the log may not show yet.
func (t *Table) Sent(e *backfill.Event) {
	if e.Answers != 0 {
		t.name(e, ahead+searchSpan)
	}
}

// Own is Sent, for an input that the log's reader yields as it was accepted.
func (t *Table) Own(e *backfill.Event) {
	if t.Sent(e); e.Answers != 0 {
		if r := t.records[e.Answers]; r != nil && r.confirmed.by == e.Key {
			r.confirmed.own = true
		}
	}
}

func (t *Table) see(e *backfill.Event, at place) {
	t.name(e, at)
	t.stops.see(e, at)
	if e.Kind.Status() && at.after(t.status) {
		t.status, t.statusAt, t.idle = at, e.Stamp, e.Kind == backfill.Idle || e.Kind == backfill.Blocked
	}
}

// name takes what an event says of the calls that it names.
func (t *Table) name(e *backfill.Event, at place) {
	switch {
	case e.Type == mcpType && t.records[e.Key] == nil && !bytes.Contains(e.Raw, []byte("ask")):
	case e.Type == "agent.mcp_tool_result" && at > 0 && t.records[e.Answers] == nil:
		// Most events are these two, and they never involve the caller.
	case IsCall(e.Type):
		r := t.record(e.Key)
		r.make(e, at)
		t.file(r)
	case e.Type == "user.tool_confirmation":
		r := t.record(e.Answers)
		if r.confirmed.keepFirst(mention{at: at, by: e.Key}) {
			r.denied = field(e, "result") != "allow"
		}
		t.file(r)
	case e.Answers != 0:
		if r := t.record(e.Answers); r.answered == 0 {
			r.answered = at
			t.file(r)
		}
	case e.Kind == backfill.Blocked, e.Kind == backfill.ThreadStopped:
		t.list(e, at)
	}
}

// list takes the calls that an idle waits for.
func (t *Table) list(idle *backfill.Event, at place) {
	var previous *record
	for id := range stopReason(idle).Get("event_ids").Elements() {
		r := t.record(backfill.KeyOf(id.Bytes()))
		if r.listed.keepFirst(mention{at: at, by: idle.Key}) {
			if r.next = 0; previous != nil {
				previous.next = r.key
			}
			previous = r
		}
		if r.lastListed >= ahead { // this idle is that one again, or comes before it
			r.lastListed = 0
		}
		r.lastListed = latest(r.lastListed, at)
		t.file(r)
	}
}

func (t *Table) record(key backfill.Key) *record {
	if t.records == nil {
		t.records, t.open, t.missing = map[backfill.Key]*record{}, map[backfill.Key]*record{}, map[backfill.Key]*record{}
	}
	r := t.records[key]
	if r == nil {
		r = &record{key: key}
		t.records[key] = r
	}
	return r
}

// file puts a record that has changed where it now belongs.
func (t *Table) file(r *record) {
	switch settled := r.answered != 0 || r.denied; {
	case settled && r.typ == "" && latest(r.answered, r.confirmed.at) < 0:
		delete(t.missing, r.key) // a search must still know that when it comes to the call
	case settled:
		t.retire(r)
	case r.typ == "":
		t.missing[r.key] = r
	default:
		t.open[r.key] = r
		delete(t.missing, r.key)
	}
}

func (t *Table) retire(r *record) {
	delete(t.open, r.key)
	delete(t.missing, r.key)
	if r.typ != "" && r.typ != CustomType && r.answered != 0 {
		if r.listed.at == 0 && r.confirmed.at == 0 && r.made < ahead { // the server ran it
			delete(t.records, r.key)
			return
		}
		r.raw, r.parsed = nil, nil
	}
	s := spent{r, recordCost + len(r.raw)}
	if s.cost > spentLimit/4 { // too large to keep: if an idle lists it again, it is missing
		r.typ, r.raw, r.parsed, r.made, s.cost = "", nil, nil, 0, recordCost
	}
	for t.spent, t.cost = append(t.spent, s), t.cost+s.cost; t.cost > spentLimit; {
		oldest := t.spent[0]
		t.spent[0], t.spent, t.cost = spent{}, t.spent[1:], t.cost-oldest.cost
		if t.open[oldest.key] == nil && t.missing[oldest.key] == nil && t.records[oldest.key] == oldest.record {
			delete(t.records, oldest.key)
		}
	}
}

// retireLapsed retires the calls that a stop has ended.
func (t *Table) retireLapsed() {
	for _, r := range t.open {
		if t.lapsed(r) && len(t.open) > maxLapsed {
			t.retire(r)
		}
	}
	for _, r := range t.missing {
		if !t.wanted(r) {
			t.retire(r)
		}
	}
	if t.stops.crowded() && len(t.Waiting()) == 0 {
		for _, r := range t.open {
			t.retire(r)
		}
		t.stops.trim()
	}
}

// maxLapsed is how many calls that a stop has ended stay whole, in case an idle lists them again.
const maxLapsed = 16

// lapsed reports whether a stop has ended a call that has come.
func (t *Table) lapsed(r *record) bool {
	return t.stops.of(r.call().Thread).after(latest(r.made, r.lastListed))
}

// wanted reports whether a call that has not come may still wait.
func (t *Table) wanted(r *record) bool {
	return !t.stops.of("").after(latest(r.lastListed, r.confirmed.at))
}

func (t *Table) state(r *record) State {
	switch {
	case t.stops.terminated, r != nil && r.answered != 0:
		return Over
	case r == nil:
		return Unknown
	case r.typ != "" && (t.open[r.key] == nil || t.lapsed(r)), r.typ == "" && t.missing[r.key] == nil:
		return Over
	}
	return r.decided()
}

// State returns the state of the call whose id has a key.
func (t *Table) State(call backfill.Key) State { return t.state(t.records[call]) }

// Answered reports whether a call has a result.
func (t *Table) Answered(call backfill.Key) bool {
	r := t.records[call]
	return r != nil && r.answered != 0
}

// Idle reports whether the session's newest status is an idle.
func (t *Table) Idle() bool { return t.idle }

// Waiting returns the calls that wait for the caller, oldest first.
func (t *Table) Waiting() []Call {
	var waiting []*record
	for _, r := range t.open {
		if t.state(r).Waits() {
			waiting = append(waiting, r)
		}
	}
	return describe(waiting)
}

func describe(records []*record) (calls []Call) {
	slices.SortFunc(records, func(a, b *record) int { return cmp.Compare(a.made, b.made) })
	for _, r := range records {
		c := *r.call()
		c.State, c.Earlier = r.decided(), latest(r.made, r.lastListed, r.confirmed.at) < 0
		calls = append(calls, c)
	}
	return calls
}

// Stalled returns the built-in calls that the log shows allowed, if the session's newest status
// still lists them and nothing else waits. If it stays so, they are self-hosted.
func (t *Table) Stalled() (calls []Call) {
	if !t.idle || t.status != t.stops.blocked {
		return nil
	}
	var stalled []*record
	for _, r := range t.open {
		switch state := t.state(r); {
		case state.Waits():
			return nil
		case state == Undecided && r.typ == builtInType && r.lastListed == t.status && r.confirmed.at < ahead:
			stalled = append(stalled, r)
		}
	}
	calls = describe(stalled)
	for i := range calls {
		calls[i].State = Runnable
	}
	return calls
}

// Missing reports whether an event has named a call that may still wait, and whose own event is not known.
func (t *Table) Missing() bool {
	for _, r := range t.missing {
		if t.wanted(r) {
			return true
		}
	}
	return false
}

// GiveUp stops counting the calls that are missing now.
func (t *Table) GiveUp() {
	for _, r := range t.missing {
		t.retire(r)
	}
}

// Adopt adds what a search has found, as having come before the log.
func (t *Table) Adopt(found *Table) {
	t.stops.adopt(&found.stops)
	if t.status <= 0 {
		t.status, t.idle = found.status, found.idle
	}
	for _, r := range t.records {
		age(&r.made, &r.confirmed.at, &r.listed.at, &r.lastListed)
	}
	for key, f := range found.records {
		if t.records[key] != nil || found.open[key] != nil {
			r := t.record(key)
			r.adopt(*f)
			t.file(r)
		}
	}
}
