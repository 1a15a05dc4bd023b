package stream

import "slices"

// A queue is what a loop knows of inputs that have no stamp yet, and so no place
// in its window.
type queue struct {
	entries []queueEntry
	slots   slots // what a cursor holds of them: the newest yielded ones, and whether another is owed
}

type queueEntry struct {
	tag     uint32 // of the input's identity; the two low bits are clear. 0 stands for an unknown input
	prompt  bool   // it will start a turn
	yielded bool
	chances int8 // closing idles it may sit through before it counts as abandoned
}

type slots [4]uint32

const (
	slotPrompt = 1 << iota
	slotAlive

	maxQueued = 1024
)

func tagOf(e *Event) uint32 { return uint32(e.identity())&^(slotPrompt|slotAlive) | 1<<31 }

func newEntry(tag uint32, prompt bool) queueEntry {
	if prompt { // it may follow the idle of the turn during which it was sent
		return queueEntry{tag: tag, prompt: true, chances: 2}
	}
	return queueEntry{tag: tag, chances: 1}
}

func (q *queue) restore(saved slots) {
	for _, slot := range slices.Backward(saved[:]) {
		if slot != 0 {
			entry := newEntry(slot&^(slotPrompt|slotAlive), slot&slotPrompt != 0)
			entry.yielded = entry.tag != 0
			if slot&slotAlive == 0 {
				entry.chances = 0
			}
			q.entries = append(q.entries, entry)
		}
	}
	q.slots = saved
}

func (q *queue) save() {
	q.slots = slots{}
	free := q.slots[:]
	if slices.ContainsFunc(q.entries, func(entry queueEntry) bool { return !entry.yielded && entry.chances > 0 }) {
		free[0], free = slotAlive, free[1:]
	}
	for _, entry := range slices.Backward(q.entries) {
		if entry.yielded && len(free) > 0 {
			free[0] = entry.tag
			if entry.prompt {
				free[0] |= slotPrompt
			}
			if entry.chances > 0 {
				free[0] |= slotAlive
			}
			free = free[1:]
		}
	}
}

func (q *queue) find(e *Event) int {
	if len(q.entries) == 0 {
		return -1
	}
	tag := tagOf(e)
	return slices.IndexFunc(q.entries, func(entry queueEntry) bool { return entry.tag == tag })
}

func (q *queue) push(entry queueEntry) {
	if len(q.entries) == maxQueued {
		q.entries = slices.Delete(q.entries, 0, 1)
	}
	q.entries = append(q.entries, entry)
	q.save()
}

// note records an unstamped event, and reports whether it is news.
func (q *queue) note(e *Event) bool {
	if q.find(e) >= 0 {
		return false
	}
	entry := newEntry(tagOf(e), e.kind == kindPrompt)
	if !e.kind.input() {
		entry.chances = 0
	}
	q.push(entry)
	return true
}

// claim reports whether an unstamped event has yet to be yielded, and records that it now is.
func (q *queue) claim(e *Event) bool {
	q.note(e)
	entry := &q.entries[q.find(e)]
	if entry.yielded {
		return false
	}
	entry.yielded = true
	q.save()
	return true
}

// yielded reports whether an unstamped copy of e has been yielded.
func (q *queue) yielded(e *Event) bool {
	i := q.find(e)
	return i >= 0 && q.entries[i].yielded
}

// settle forgets an input that has its stamp.
func (q *queue) settle(e *Event) {
	if i := q.find(e); i >= 0 {
		q.entries = slices.Delete(q.entries, i, i+1)
	}
	if e.origin == fromStream { // this server streams stamps, so nothing will come unseen
		q.unsuspect()
	}
	q.save()
}

// suspect records that an input may be queued which the loop has had no way to see.
func (q *queue) suspect() {
	q.unsuspect()
	q.push(newEntry(0, false))
}

func (q *queue) unsuspect() {
	q.entries = slices.DeleteFunc(q.entries, func(entry queueEntry) bool { return entry.tag == 0 })
}

// age takes a chance, or all of them, from each input. Abandoned inputs are
// remembered, because the list may go on showing them.
func (q *queue) age(all bool) {
	for i := range q.entries {
		if entry := &q.entries[i]; all {
			entry.chances = 0
		} else if entry.chances > 0 {
			entry.chances--
		}
	}
	q.save()
}

// waiting reports whether any input, and any prompt, is expected to be processed.
func (q *queue) waiting() (input, prompt bool) {
	for _, entry := range q.entries {
		if entry.chances > 0 {
			input, prompt = true, prompt || entry.prompt
		}
	}
	return input, prompt
}
