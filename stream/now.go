package stream

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/pace"
)

// An outset is the instant at which a loop with [FromNow] began. It matters only if the stream is lost
// before its first event, when the list's events have to be placed by their stamps.
type outset struct {
	session *Session
	at      time.Time
	idle    int64 // the stamp of the last idle that this Client had yielded by then
	tested  bool  // see place
}

// readFromNow opens the log, and reads what is committed from then on.
func (l *loop) readFromNow() error {
	err := l.openNow()
	if errors.Is(err, errTerminated) {
		return ErrTerminated
	}
	if err != nil {
		return err
	}
	l.outset = &outset{session: l.session, at: time.Now(), idle: l.session.client.sent.idles.get(l.session.logName())}
	l.reader.FromNow(l.outset.stamp(), l.state.Live)
	l.catchUp()
	return l.read(nil)
}

// stamp returns the earliest that the outset can have been by the server's clock, so that nothing after it is lost.
func (o *outset) stamp() int64 {
	const exact = 5 * time.Millisecond // no input is sent and taken up faster
	least, most := o.session.client.clock.Bounds()
	if least > -exact && most >= 0 {
		least = max(least, 0)
	}
	if o.idle > o.at.Add(most).UnixMicro() { // it is stamped ahead
		o.idle = 0
	}
	return max(o.at.Add(least).UnixMicro(), o.idle+1)
}

// place returns the outset's stamp, given the log's next events. If the local clock has one of them
// before the outset, it is tested once. A response whose Date has the second in which its request left
// shows that clock to be ahead by less than the round trip.
func (o *outset) place(ctx context.Context, events []backfill.Event) int64 {
	from := o.stamp()
	if o.tested || !slices.ContainsFunc(events, func(e backfill.Event) bool {
		return e.Via == backfill.Listed && e.Stamp >= from && e.Stamp < o.at.UnixMicro()
	}) {
		return from
	}
	if o.tested = true; o.session.client.clock.Skew() == 0 && pace.Sleep(ctx, time.Until(time.Now().Truncate(time.Second).Add(time.Second))) == nil {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, _ = (&source{session: o.session, turn: true}).Status(ctx) // without it, the stamp stays as early as it is
	}
	return o.stamp()
}
