package backfill

// A Trail keeps page tokens of a list that has no time filter, so that a pass can start near
// its floor rather than at the top. The zero value knows no token.
//
// Invariant: each event that is listed before a mark's token is stamped at or before the
// mark's newest. So once that is below the floor, the events have all been given out.
type Trail struct {
	marks    []pageMark // in the list's order. A pass starts at the first
	pageSize int        // as the last full page showed it, or 0
	beyond   int        // how many events are known to follow the last mark
}

type pageMark struct {
	token  string
	newest int64
}

// Begin starts a pass, and returns the token of its first page, which is empty for the top.
func (t *Trail) Begin(floor int64) string {
	if t.forget(floor); t.marks == nil {
		t.marks = []pageMark{{}}
	}
	t.marks, t.beyond = t.marks[:1], 0 // the pass finds the others again
	return t.marks[0].token
}

// forget drops the marks that a pass from floor would not start at.
func (t *Trail) forget(floor int64) {
	for len(t.marks) > 1 && t.marks[1].newest < floor {
		t.marks = t.marks[1:]
	}
}

// Page takes the next page of the pass, and the token that follows it, if any.
func (t *Trail) Page(events []Event, next string, floor int64) {
	if t.beyond = len(events); next == "" {
		return
	}
	newest := t.marks[len(t.marks)-1].newest
	for i := range events {
		if newest = max(newest, events[i].Stamp); events[i].Stamp == 0 && events[i].Kind.Input() {
			newest = NoStamp // it is at the list's tail, where later events come before it
		}
	}
	t.marks, t.pageSize, t.beyond = append(t.marks, pageMark{next, newest}), max(t.pageSize, len(events)), 0
	t.forget(floor)
}

// Carried counts events that only a stream has shown. It reports whether a pass should be made now, for
// a newer token: with half a page more, the next would not fit in two. limit is the size that pages are asked in.
func (t *Trail) Carried(n, limit int) bool {
	if t.pageSize > 0 {
		limit = t.pageSize
	}
	if t.beyond += n; t.beyond < limit+limit/2 {
		return false
	}
	t.beyond = 0
	return true
}
