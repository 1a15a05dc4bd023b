// Package backfill decides what is new when a live stream is merged with a
// paginated list. It does no I/O and reads no clock. Start at [Merge].
//
// Stamps are microseconds since the Unix epoch, on the server's clock. The other
// terms are defined in the glossary of docs/how-it-works.md.
//
// Most programs need only package stream, which is built on this one.
package backfill

import "slices"

// A Key is a 64-bit hash of an event's identity.
type Key uint64

// KeyOf hashes an id. Keys are stored in cursors, so the result is the same in
// every process and every release.
func KeyOf[ID string | []byte](id ID) Key {
	h := uint64(14695981039346656037) // FNV-1a
	for i := range len(id) {
		h = (h ^ uint64(id[i])) * 1099511628211
	}
	// Keys are summed with XOR, and FNV alone leaves similar ids with related low bits.
	h = (h ^ h>>32) * 0x9e3779b97f4a7c15
	return Key(h ^ h>>29)
}

// A Window is the set of delivered events stamped at or after a floor. The
// zero value is empty and reaches back to the start of the log. A Window is not
// safe for concurrent use.
type Window struct {
	mark    Mark
	keys    map[Key]struct{}
	entries []entry // entries[head:] is the set, sorted by stamp
	head    int
}

type entry struct {
	key   Key
	stamp int64
}

// Has reports whether key is in the window.
func (w *Window) Has(key Key) bool {
	_, ok := w.keys[key]
	return ok
}

// Add records a delivery. The key must not be in the window already. An event
// stamped before the floor is not recorded.
func (w *Window) Add(key Key, stamp int64) {
	if stamp < w.mark.Floor {
		return
	}
	if w.keys == nil {
		w.keys = make(map[Key]struct{})
	}
	w.keys[key] = struct{}{}
	w.mark.Newest = max(w.mark.Newest, stamp)
	w.mark.Count++
	w.mark.Sum ^= key

	at := len(w.entries)
	for at > w.head && w.entries[at-1].stamp > stamp {
		at--
	}
	w.entries = slices.Insert(w.entries, at, entry{key, stamp})
}

// Raise lifts the floor and forgets the events below it. It never lowers the floor.
func (w *Window) Raise(floor int64) {
	if floor <= w.mark.Floor {
		return
	}
	w.mark.Floor = floor
	for ; w.head < len(w.entries) && w.entries[w.head].stamp < floor; w.head++ {
		key := w.entries[w.head].key
		delete(w.keys, key)
		w.mark.Count--
		w.mark.Sum ^= key
	}
	if w.head > len(w.entries)/4 {
		w.entries = slices.Delete(w.entries, 0, w.head)
		w.head = 0
	}
}

// Mark summarises the window in constant space.
func (w *Window) Mark() Mark { return w.mark }
