package calls

import (
	"bytes"
	"cmp"

	"github.com/agentstream/agentstream/backfill"
)

// A place orders events. A log's count up from 1, and a search's down from -1, so that
// all that a search finds comes before the log. Zero means never.
type place int64

const (
	// ahead is after every event that has come in order.
	ahead place = 1 << 62
	// searchSpan is more places than one search uses.
	searchSpan place = 1 << 40
)

// after reports whether p happened, and other did so sooner or not at all.
func (p place) after(other place) bool { return p != 0 && (other == 0 || p > other) }

func latest(places ...place) (last place) {
	for _, p := range places {
		if p.after(last) {
			last = p
		}
	}
	return last
}

// A mention is an event that names a call.
type mention struct {
	at place
	by backfill.Key
	// own says that by is the reader's own input. The log's copy of that can have another id.
	own bool
}

// keepFirst keeps the earlier of two mentions.
func (m *mention) keepFirst(other mention) bool {
	first := other.at != 0 && (m.at == 0 || other.at < m.at)
	if first && m.own {
		m.at = other.at
	} else if first {
		*m = other
	}
	return first
}

// A record is all that is known of one call. Its events may come in any order: an
// idle can list a call before the call comes, and a result can be stamped before it.
type record struct {
	key     backfill.Key
	id, typ string // typ is empty until the call's own event has come
	raw     []byte
	parsed  *Call
	made    place

	answered   place
	confirmed  mention // the first confirmation, which is the one that counts
	denied     bool
	listed     mention      // the first idle that lists it
	next       backfill.Key // the call after it in that idle
	lastListed place
}

func (r *record) call() *Call {
	if r.parsed == nil {
		r.parsed = new(Parse(r.id, r.typ, r.raw))
	}
	return r.parsed
}

// decided returns the call's state as the events that name it have left it.
func (r *record) decided() State {
	switch {
	case r.denied:
		return Over
	case r.typ == "":
		return Unknown
	}
	c := r.call()
	// An idle that lists a built-in call, with nothing to confirm, shows that it is self-hosted.
	selfHosted := r.typ == builtInType && r.lastListed.after(r.confirmed.at)
	switch {
	case c.State == Over, c.State == Runnable, c.State == Unconfirmed && r.confirmed.at == 0:
		return c.State
	case selfHosted, r.typ == CustomType && (c.State == Unconfirmed || r.lastListed != 0):
		return Runnable
	}
	return Undecided
}

// allowedBy returns the two events that together allow a custom call to be run, in order.
// One is its own, and so is the other if the server allows it.
func (r *record) allowedBy() (first, last mention) {
	own, other := mention{at: r.made, by: r.key}, r.listed
	switch r.call().State {
	case Runnable:
		return own, own
	case Unconfirmed:
		other = r.confirmed
	}
	if own.at > other.at {
		return other, own
	}
	return own, other
}

// make takes the call's own event.
func (r *record) make(e *backfill.Event, at place) {
	if r.made < 0 && at > 0 { // a search has been ahead of the log
		r.forgetAfter(r.made)
	}
	r.id, r.typ, r.raw, r.made = e.ID, e.Type, e.Raw, at
	if bytes.Contains(e.Raw, []byte("deny")) && r.call().State == Over { // most calls need never be parsed
		r.denied = true
	}
}

// forgetAfter drops the mentions that a search found after a place, since the log is going to bring them.
func (r *record) forgetAfter(at place) {
	found := func(p place) bool { return p < 0 && p > at }
	if found(r.confirmed.at) {
		r.confirmed, r.denied = mention{}, false
	}
	if found(r.listed.at) {
		r.listed = mention{}
	}
	if found(r.lastListed) {
		r.lastListed = r.listed.at
	}
}

// adopt adds what a search has found of the same call. The log's places stand.
func (r *record) adopt(found record) {
	if r.made > 0 && found.made != 0 {
		found.forgetAfter(found.made)
	} else if r.made <= 0 && found.typ != "" {
		r.id, r.typ, r.raw, r.parsed, r.made = found.id, found.typ, found.raw, found.parsed, found.made
	}
	// The search may have seen the same confirmation or idle as the log, at a place of its own.
	switch {
	case r.confirmed.own:
		r.denied = r.denied || found.denied
	case found.confirmed.by != r.confirmed.by && r.confirmed.keepFirst(found.confirmed):
		r.denied = found.denied
	}
	if found.listed.by != r.listed.by && r.listed.keepFirst(found.listed) {
		r.next = found.next
	}
	r.lastListed = latest(r.lastListed, found.lastListed)
	if found.answered != 0 {
		r.answered = cmp.Or(r.answered, ahead)
	}
}

// age moves what an earlier search found to before all that the next one will.
func age(places ...*place) {
	for _, p := range places {
		if *p < 0 {
			*p -= searchSpan
		}
	}
}
