package turn

import (
	"slices"

	"github.com/agentstream/agentstream/backfill"
)

// A queue is what a Reader knows of inputs, and of any other event that has no
// stamp and so no place in the window.
//
// Invariants: inputs is in order of arrival, and slots has the newest of those that
// were yielded with no stamp and have not had one since.
type queue struct {
	inputs []input
	slots  slots
}

type input struct {
	key     backfill.Key // its identity, or 0 if only a cursor has told of it
	tag     uint32
	prompt  bool
	yielded bool // with no stamp, so that its stamped copy is not
	stamped bool
	echoed  bool  // a stream has carried it
	placed  bool  // the log has reached its place
	waiting bool  // it is a prompt, and its turn is still to come
	due     bool  // it arrived before the session last began to run
	stamp   int64 // of a prompt. One that is listed before its turn can be stamped after it
	// queued is the list's copy of it, to be yielded if it is taken up unseen.
	queued *backfill.Event
}

// slots are what a cursor holds of a queue: tags, with flags in the two low bits.
type slots [4]uint32

const (
	slotPrompt = 1 << iota
	slotWaiting
	slotFlags = slotPrompt | slotWaiting

	maxInputs = 1024
)

func tagOf(key backfill.Key) uint32 { return uint32(key)&^slotFlags | 1<<31 }

func (q *queue) restore(saved slots) {
	for _, slot := range slices.Backward(saved[:]) {
		if tag := slot &^ slotFlags; tag != 0 {
			q.inputs = append(q.inputs, input{tag: tag, prompt: slot&slotPrompt != 0, yielded: true, waiting: slot&slotFlags == slotFlags})
		}
	}
	q.save()
}

func (q *queue) save() {
	q.slots = slots{}
	free := q.slots[:]
	for i := len(q.inputs) - 1; i >= 0 && len(free) > 0; i-- {
		in := &q.inputs[i]
		if !in.yielded || in.stamped {
			continue
		}
		if free[0] = in.tag; in.prompt {
			free[0] |= slotPrompt
		}
		if in.waiting {
			free[0] |= slotWaiting
		}
		free = free[1:]
	}
}

// find returns what is known of an input, or nil.
func (q *queue) find(key backfill.Key) *input {
	for i := len(q.inputs) - 1; i >= 0 && key != 0; i-- {
		if in := &q.inputs[i]; in.key == key || in.key == 0 && in.tag == tagOf(key) {
			return in
		}
	}
	return nil
}

// entry is find for an event that may be new. Inputs with no id look alike, so one
// that has had its stamp, or its echo, does not stand for another.
func (q *queue) entry(e *backfill.Event) *input {
	key := e.Identity()
	in := q.find(key)
	if in == nil || e.ID == "" && (in.stamped || in.echoed && e.Stamp == 0 && e.Via == backfill.Carried) {
		prompt := e.Kind == backfill.Prompt
		q.inputs = append(q.inputs[max(0, len(q.inputs)-maxInputs):], input{tag: tagOf(key), prompt: prompt, waiting: prompt})
		in = &q.inputs[len(q.inputs)-1]
	}
	in.key, in.echoed = key, in.echoed || e.Via == backfill.Carried
	return in
}

// yielded reports whether e was yielded before it had its stamp.
func (q *queue) yielded(e *backfill.Event) bool {
	in := q.find(e.Identity())
	return in != nil && in.yielded && !in.stamped
}

// open notes that the session has begun to run.
func (q *queue) open() {
	for i := range q.inputs {
		q.inputs[i].due = true
	}
}

// takeUp settles the oldest prompt that was waiting when the session began to run,
// and returns it, or nil. A turn may take more, and then their stamps say so.
func (q *queue) takeUp(firstWork int64) *input {
	i := slices.IndexFunc(q.inputs, func(in input) bool { return in.due && (in.waiting || in.stamp >= firstWork) })
	if i < 0 {
		return nil
	}
	q.inputs[i].waiting, q.inputs[i].placed = false, true
	q.save()
	return &q.inputs[i]
}

// unyielded returns the oldest due input that only the list's queue has shown, or nil.
func (q *queue) unyielded() *backfill.Event {
	for i := range q.inputs {
		if in := &q.inputs[i]; in.due && in.queued != nil {
			return in.queued
		}
	}
	return nil
}

// stopWaiting gives up on every prompt so far, or only on those that were yielded.
func (q *queue) stopWaiting(all bool) {
	for i := range q.inputs {
		in := &q.inputs[i]
		in.waiting, in.placed = in.waiting && !all && !in.yielded, in.placed || !all && in.yielded
	}
	q.save()
}

// waiting reports whether a prompt waits for its turn, and whether such a one has yet to be yielded.
func (q *queue) waiting() (prompt, unyielded bool) {
	for i := range q.inputs {
		if in := &q.inputs[i]; in.waiting {
			prompt, unyielded = true, unyielded || in.queued != nil
		}
	}
	return prompt, unyielded
}
