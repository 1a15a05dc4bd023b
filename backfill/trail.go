package backfill

// A Trail keeps page tokens of a list that has no time filter, so that a pass can start near
// its floor rather than at the top. The zero value knows no token.
//
// Invariant: each event that is listed before a mark's token is stamped at or before the
// mark's newest. So once that is below the floor, the events have all been given out.
type Trail struct {
	marks    []pageMark // in the list's order. A pass starts at the first
	pageSize int        // as the last full page showed it, or 0
	listed   int        // how many events the last pass showed after the last mark
	carried  int        // how many more a stream has shown
	short    bool       // Begin has limited the next page, so it says nothing of pageSize
}

type pageMark struct {
	token  string
	newest int64
	old    int // how many events at the start of its page were below the floor
}

// minOld is how many old events are worth a read, to get a token from after them.
const minOld = 100

// Begin starts a pass. It returns the token of its first page, which is empty for the top. If limit is not 0, that
// page should have just so many events: they are old, and the passes that follow a drop need not read them again.
func (t *Trail) Begin(floor int64) (token string, limit int) {
	if t.forget(floor); t.marks == nil {
		t.marks = []pageMark{{}}
	}
	first := t.marks[0]
	// If the stream has brought much since, the rest might not fit on one page.
	if t.short = first.old >= minOld && t.carried < minOld; t.short {
		limit = first.old
	}
	t.marks, t.listed, t.carried = t.marks[:1], 0, 0 // the pass finds the others again
	return first.token, limit
}

// forget drops the marks that a pass from floor would not start at.
func (t *Trail) forget(floor int64) {
	for len(t.marks) > 1 && t.marks[1].newest < floor {
		t.marks = t.marks[1:]
	}
}

// Page takes the next page of the pass, and the token that follows it, if any.
func (t *Trail) Page(events []Event, next string, floor int64) {
	start := &t.marks[len(t.marks)-1]
	newest := start.newest
	start.old = 0
	for i := range events {
		if newest = max(newest, events[i].Stamp); events[i].Stamp == 0 && events[i].Kind.Input() {
			newest = NoStamp // it is at the list's tail, where later events come before it
		}
		if newest < floor {
			start.old++
		}
	}
	if t.listed = len(events); next == "" {
		return
	}
	if !t.short {
		t.pageSize = max(t.pageSize, len(events))
	}
	t.marks, t.listed, t.short = append(t.marks, pageMark{token: next, newest: newest}), 0, false
	t.forget(floor)
}

// Carried counts events that only a stream has shown. It reports whether a pass should be made now, for
// a newer token: with half a page more, the next would not fit in two. limit is the size that pages are asked in.
func (t *Trail) Carried(n, limit int) bool {
	if t.pageSize > 0 {
		limit = t.pageSize
	}
	t.carried += n
	return t.listed+t.carried >= limit+limit/2
}
