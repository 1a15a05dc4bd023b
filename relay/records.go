package relay

import (
	"context"
	"fmt"
	"time"

	"github.com/agentstream/agentstream/internal/claim"
)

const (
	// stopTTL is longer than a message waits between two looks at its session's record of Stop.
	stopTTL = 10 * time.Minute
	// turnTTL is longer than a message's id is remembered.
	turnTTL = 4 * 24 * time.Hour
	// storeGlance is how long a message or a Stop waits for a store that is slow.
	storeGlance = time.Second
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

// lastStop returns what stands for the session's last Stop, which is empty if there has been none lately.
func (r records) lastStop(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeGlance)
	defer cancel()
	return r.store.CompareAndSwap(ctx, claim.Key("stop", r.session), "", "", 0)
}

// noteStop changes the last Stop. If it cannot, the interrupt is sent all the same.
func (r records) noteStop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeGlance)
	defer cancel()
	if last, err := r.lastStop(ctx); err == nil {
		// This loses only to another Stop, which does as well.
		_, _ = r.store.CompareAndSwap(ctx, claim.Key("stop", r.session), last, newRecord(), stopTTL)
	}
}

// claimTurn reports whether this is the first claim to the turn that an event starts. It waits for a store that is down.
func (r records) claimTurn(ctx context.Context, eventID string) (bool, error) {
	claims, mine := claim.Claims{Store: r.store, Patience: time.Hour, Retrying: func(error, time.Duration) {}}, newRecord()
	held, err := claims.Swap(ctx, claim.Key("turn", r.session, eventID), "", mine, turnTTL)
	return held == mine, err
}
