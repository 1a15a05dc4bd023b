package exchange

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/agentstream/agentstream/internal/claim"
	"github.com/agentstream/agentstream/internal/pace"
	"github.com/agentstream/agentstream/internal/serving"
	"github.com/agentstream/agentstream/stream"
)

const (
	// briefTTL is longer than a message waits between two looks for a Stop, and than a reader repeats a POST.
	briefTTL = 10 * time.Minute
	// turnTTL is longer than a message's id is remembered.
	turnTTL = 4 * 24 * time.Hour
	// storeGlance is how long a message or a Stop waits for a store that is slow.
	storeGlance = time.Second
	// repeatPoll is how often a repeated interrupt or answer looks for the first one's outcome.
	repeatPoll = 250 * time.Millisecond

	bareRecord = `{"v":1}`
)

// records are what this package keeps in a Store for one session. docs/how-it-works.md has their format.
type records struct {
	store   claim.Store
	session string
}

func (x *Exchange) records() records {
	if store := x.session.Store(); store != nil {
		return records{store, x.session.ID()}
	}
	return records{x.endpoint.store, x.session.ID()}
}

// newRecord returns a record that is like no other.
func newRecord() string { return fmt.Sprintf(`{"v":1,"owner":%q}`, claim.Token()) }

// swap is the store's CompareAndSwap, for a record that the work can do without.
func (r records) swap(ctx context.Context, key, old, next string) (string, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeGlance)
	defer cancel()
	return r.store.CompareAndSwap(ctx, key, old, next, briefTTL)
}

// lastStop returns what stands for the session's last Stop, which is empty if there has been none lately.
func (r records) lastStop(ctx context.Context) (string, error) {
	return r.swap(ctx, claim.Key("stop", r.session), "", "")
}

// noteStop changes the last Stop. If it cannot, the interrupt is sent all the same.
func (r records) noteStop(ctx context.Context) {
	if last, err := r.lastStop(ctx); err == nil {
		// This loses only to another Stop, which does as well.
		_, _ = r.swap(ctx, claim.Key("stop", r.session), last, newRecord())
	}
}

// noteStopped records that a Stop has kept a message from being sent, so that a repeat does not send it.
func (r records) noteStopped(ctx context.Context, id string) {
	if id != "" {
		_, _ = r.swap(ctx, claim.Key("stopped", r.session, id), "", bareRecord)
	}
}

func (r records) wasStopped(ctx context.Context, id string) bool {
	held, _ := r.swap(ctx, claim.Key("stopped", r.session, id), "", "")
	return held != ""
}

// once sends an interrupt or an answer, unless a request with the same id has. A repeat waits for the first one's
// outcome. Unlike [stream.Once] this needs no stream, and a store that is down does not hold it up: Stop must work
// when little else does, and the API makes nothing of a second answer.
func (r records) once(ctx context.Context, id string, send func() error) error {
	if id == "" {
		return send()
	}
	key, mine := claim.Key("control", r.session, id), newRecord()
	for began := time.Now(); ; {
		held, err := r.swap(ctx, key, "", mine)
		if err != nil || held == "" {
			break
		}
		if held == bareRecord {
			return nil
		}
		if time.Since(began) > serving.SendGrace || pace.Sleep(ctx, repeatPoll) != nil {
			return stream.ErrUnknownOutcome
		}
	}
	err := send()
	if err == nil {
		_, _ = r.swap(ctx, key, mine, bareRecord)
	} else if !errors.Is(err, stream.ErrUnknownOutcome) {
		_, _ = r.swap(ctx, key, mine, "")
	}
	return err
}

// claimTurn reports whether this is the first claim to the turn that an event starts. It waits for a store that is down.
func (r records) claimTurn(ctx context.Context, eventID string) (bool, error) {
	claims, mine := claim.Claims{Store: r.store, Patience: time.Hour, Retrying: func(error, time.Duration) {}}, newRecord()
	held, err := claims.Swap(ctx, claim.Key("turn", r.session, eventID), "", mine, turnTTL)
	return held == mine, err
}
