package exchange

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/pace"
	"github.com/agentstream/agentstream/internal/turn"
	"github.com/agentstream/agentstream/stream"
)

// An Answer is what a client says to a call that waits: a confirmation, or a custom tool's result.
type Answer struct {
	CallID string
	Result bool   // it is a result
	OK     bool   // the call is allowed, or the result is not an error
	Text   string // the result, or the reason for a denial, which the agent sees
}

func (a Answer) input() stream.Input {
	switch {
	case a.Result && a.OK:
		return stream.CustomToolResult(a.CallID, a.Text)
	case a.Result:
		return stream.CustomToolError(a.CallID, a.Text)
	case a.OK:
		return stream.Allow(a.CallID)
	}
	return stream.Deny(a.CallID, a.Text)
}

var notYours = Refuse(http.StatusForbidden, "This call is not the client's to answer.")

// Due returns those of some answers that the session waits for. It refuses a result for a call of
// [relay.Options.Tools], and any without [relay.Options.ToolResults].
//
// Only the list can say, and it may lag. seen is a cursor from after the calls, if any. Without one, an
// answer is taken not to be due at once, or if patient is set, once the list has had its time.
func (x *Exchange) Due(answers []Answer, seen stream.Cursor, patient bool) ([]Answer, error) {
	if x.session == nil {
		return nil, stream.ErrDeleted
	}
	if at, _ := turn.Open(string(seen), x.session.ID()); at.Newest() != 0 { // Pending refuses a bad one
		patient = false
	}
	ctx, schedule := x.r.Context(), backfill.Schedule{Since: time.Now(), Cover: time.Now()}
	for {
		began := time.Now()
		waiting, err := x.session.Pending(ctx, seen)
		if err != nil {
			return nil, err
		}
		var due []Answer
		for _, a := range answers {
			switch i := slices.IndexFunc(waiting, func(c stream.ToolCall) bool { return c.ID == a.CallID }); {
			case i < 0:
			case a.Result && (!x.endpoint.opts.ToolResults || x.isServers(waiting[i])):
				return nil, notYours
			case a.Result && waiting[i].Custom, !a.Result && waiting[i].NeedsConfirmation:
				due = append(due, a)
			}
		}
		if len(due) == len(answers) || !patient || began.Sub(schedule.Cover) >= backfill.Lag {
			x.due = due
			return due, nil
		}
		if err := pace.Sleep(ctx, time.Until(schedule.Next(began, false))); err != nil {
			return nil, err
		}
	}
}

// Answer sends an answer, once for an id that is not empty. It returns a cursor that follows the rest of
// the turn, unless an earlier request has sent it. A result that [Exchange.Due] has not returned is
// refused as it would be there.
func (x *Exchange) Answer(id string, a Answer) (cursor stream.Cursor, err error) {
	if x.session == nil {
		return "", stream.ErrDeleted
	}
	err = x.records().once(x.r.Context(), id, func() (err error) {
		if err = x.vet(a); err == nil {
			cursor, err = x.send(a.input())
		}
		return err
	})
	if err == nil || errors.Is(err, stream.ErrUnknownOutcome) {
		x.wakeTools("")
	}
	return cursor, err
}

// vet makes sure that a call is the client's to answer.
func (x *Exchange) vet(a Answer) error {
	switch o := &x.endpoint.opts; {
	case !a.Result, slices.Contains(x.due, a):
		return nil
	case !o.ToolResults:
		return notYours
	case len(o.Tools) == 0:
		return nil
	}
	due, err := x.Due([]Answer{a}, "", true)
	if err == nil && len(due) == 0 {
		return rejected
	}
	return err
}
