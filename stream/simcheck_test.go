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

// check holds what a reader got against the package's promises.
func (r *reader) check() {
	problem := r.problem()
	if problem == "" {
		return
	}
	var log []string
	for _, e := range r.session.Log() {
		log = append(log, fmt.Sprintf("%s %s %s late=%v", e.ProcessedAt.Format("04:05.000000"), e.Type, e.ID, e.Late))
	}
	r.t.Errorf("seed %d (%s, share %v): %s\noptions: %+v\nreader:\n  %s\nlog:\n  %s", r.seed, r.mode, r.share, problem,
		r.opts, strings.Join(r.trace, "\n  "), strings.Join(log, "\n  "))
}

func isInput(typ string) bool { return strings.HasPrefix(typ, "user.") }

func isMain(e streamtest.Event) bool {
	return e.Type == "user.message" && strings.Contains(string(e.Raw), `"main"`)
}

func closes(e streamtest.Event) bool {
	return e.Type == "session.status_terminated" || e.Type == "session.status_idle" && !strings.Contains(string(e.Raw), "requires_action")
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

func (r *reader) problem() string {
	log := r.session.Log()
	main := slices.IndexFunc(log, isMain)
	if main >= 0 && slices.ContainsFunc(log[main+1:], isMain) {
		return "the input was sent twice"
	}
	if r.err != nil {
		return r.wrongError(main)
	}
	if problem := previewProblem(r.got); problem != "" {
		return problem
	}
	got := slices.DeleteFunc(slices.Clone(r.got), func(e stream.Event) bool { _, preview := e.Preview(); return preview })
	archived := false
	if n := len(got) - 1; n >= 0 && got[n].Type == "session.status_terminated" {
		if archived = !slices.ContainsFunc(log, func(e streamtest.Event) bool { return e.ID == got[n].ID && e.Type == got[n].Type }); archived {
			got = got[:n]
		}
	}

	// The reader must have log[from:to], and may have log[mayFrom:].
	mayFrom, from, to := 0, 0, len(log)
	switch {
	case r.mode == "turn" && main < 0:
		if !archived && !slices.ContainsFunc(log, func(e streamtest.Event) bool { return e.Type == "session.status_terminated" }) {
			return "success, though the input was never processed"
		}
		return ""
	case r.mode == "turn":
		mayFrom, from = turnStart(log, main)
		if end := slices.IndexFunc(log[main:], closes); end >= 0 {
			to = main + end + 1
		} else if !archived {
			return "success before the turn's end"
		}
		if got[0].ID != log[main].ID {
			return "the turn does not begin with its input"
		}
	case r.mode == "events":
		if rest := r.restingPoint(got, main); rest >= 0 {
			to = rest
		} else if !archived {
			return "success, though the session did not rest"
		}
	}
	return r.compare(got, log, mayFrom, from, to)
}

func (r *reader) wrongError(main int) string {
	switch {
	case r.mode != "turn":
	case errors.Is(r.err, stream.ErrUnknownOutcome) && len(r.got) == 0:
		return ""
	case main < 0 && (errors.Is(r.err, stream.ErrNotProcessed) || len(r.got) == 0 && statusOf(r.err) != 0):
		return ""
	}
	return "unexpected error: " + r.err.Error()
}

// turnStart returns where the turn that took log[input] began, and where that input's part of it does.
func turnStart(log []streamtest.Event, input int) (turn, part int) {
	for turn = input; turn > 0 && !closes(log[turn-1]); {
		turn--
	}
	if input >= 2 && log[input-2].Type == "session.status_running" {
		return turn, input - 2
	}
	return turn, input
}

// restingPoint returns how much of the log Events had to yield, or -1 if it ended too soon.
func (r *reader) restingPoint(got []stream.Event, main int) int {
	to := 0
	for i, e := range r.atEnd {
		if closes(e) && slices.ContainsFunc(got, func(g stream.Event) bool { return g.ID == e.ID }) {
			to = i + 1
		}
	}
	if main >= to {
		return -1
	}
	for _, e := range got {
		if slices.ContainsFunc(r.atEnd[to:], func(l streamtest.Event) bool { return l.ID == e.ID && l.Type == "session.status_running" }) {
			return -1
		}
	}
	return to
}

func (r *reader) compare(got []stream.Event, log []streamtest.Event, mayFrom, from, to int) string {
	place := map[string]int{}
	for i, e := range log {
		place[name(e.ID, e.Type, e.ProcessedAt)] = i
	}
	// In the list, an event stamped before its turn can look just like one of the turn before.
	ambiguous := func(e streamtest.Event) bool {
		return r.mode == "turn" && e.ProcessedAt.Before(log[from].ProcessedAt) &&
			(log[from].Type != "session.status_running" || mayFrom > 0 && e.ProcessedAt.Before(log[mayFrom-1].ProcessedAt))
	}
	// A cursor is sure to match across one late event, not several. Nor is it where a
	// filter compares insertion times, or where inputs are streamed with no stamp.
	late := len(slices.DeleteFunc(slices.Clone(log), func(e streamtest.Event) bool { return !e.Late }))
	mayReplay := r.resumes > 0 && (late > 1 && (len(log) > 24 || slices.ContainsFunc(log[from:], ambiguous)) ||
		r.opts.InsertionOrder || r.opts.Echo == streamtest.EchoUnstamped)
	// On these servers a queued message can leave no trace: see docs/upstream.md.
	traceless := r.opts.Echo == streamtest.EchoUnstamped && r.opts.FilterHidesQueue || r.opts.InsertionOrder
	seen, last := map[int]bool{}, -1
	for n, e := range got {
		i, ok := place[name(e.ID, e.Type, e.ProcessedAt)]
		switch {
		case !ok && e.ProcessedAt.IsZero() && isInput(e.Type): // queued, and never processed
			continue
		case !ok:
			return "yielded an event that is not in the log: " + string(e.Raw)
		case seen[i] && mayReplay:
			continue
		case seen[i]:
			return "yielded twice: " + string(e.Raw)
		case r.mode == "turn" && (i < mayFrom || i >= to) && !log[i].Late && (i < mayFrom || !isInput(e.Type)):
			return "yielded an event of another turn: " + string(e.Raw)
		}
		seen[i] = true
		if log[i].Late || isInput(e.Type) && (r.opts.Echo != streamtest.EchoStamped || r.opts.InsertionOrder || r.mode == "turn" && n == 0) {
			continue
		}
		if i < last {
			return "out of order: " + string(e.Raw)
		}
		last = i
	}
	for i := from; i < to; i++ {
		if !seen[i] && !ambiguous(log[i]) && (!traceless || log[i].Type != "user.message") {
			return "lost: " + string(log[i].Raw)
		}
	}
	return ""
}

func previewProblem(got []stream.Event) string {
	final, text := map[string]bool{}, map[string]string{}
	for _, e := range got {
		preview, ok := e.Preview()
		switch {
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
