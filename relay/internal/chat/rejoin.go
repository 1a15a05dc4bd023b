package chat

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/go-faster/jx"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/stream"
)

// This file has what needs the log from before the client's place.

// promptWait is how long a history waits for the message of a turn that has begun, which comes just after its start.
const promptWait = time.Second

// startOf returns the place so many turns back, or the session's start.
func (out *response) startOf(ctx context.Context, turns int) (stream.Cursor, error) {
	if out.session == nil || turns < 0 {
		return "", nil
	}
	return out.session.TurnsBefore(ctx, "", turns)
}

// history answers with the rounds so far. A reply that is under way is left for the client's resume to tell.
func (out *response) history(w http.ResponseWriter) error {
	ctx, enough := context.WithCancel(out.x.Request().Context())
	defer enough()
	start, err := out.startOf(ctx, out.turns)
	if err != nil {
		return err
	}
	p, caughtUp, working := newReplay(out.narrator, false), false, false
	patience := time.AfterFunc(promptWait, enough)
	patience.Stop()
	defer patience.Stop()
	// At rest the loop ends by itself, and knows better whether the list lags.
	check := func() {
		switch {
		case caughtUp && p.running:
			enough()
		case caughtUp && working:
			patience.Reset(promptWait)
			working = false
		}
	}
	for event, err := range out.x.Events(ctx, start, stream.OnCaughtUp(func() { caughtUp = true; check() })) {
		if ctx.Err() != nil {
			break
		} else if err != nil {
			return err
		}
		p.see(&event)
		working = event.StartsTurn() || working && !event.EndsTurn()
		check()
	}
	if err := out.x.Request().Context().Err(); err != nil {
		return err
	}
	if p.replying() && ctx.Err() != nil {
		p.rounds[len(p.rounds)-1].Parts = nil
	}
	var body jx.Writer
	out.historian.History(&body, p.rounds)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = w.Write(body.Buf) // nobody is left to tell
	return nil
}

var errFurtherBack = errors.New("chat: the reply began before the turns that were read")

// rejoin tells the client all that it needs to have, and goes on with the turn under way, if any.
func (out *response) rejoin(ctx context.Context) error {
	if out.historian == nil {
		return out.rejoinFrom(ctx, out.turns)
	}
	for turns := 1; ; turns *= 4 {
		if err := out.rejoinFrom(ctx, turns); !errors.Is(err, errFurtherBack) {
			return err
		}
	}
}

func (out *response) rejoinFrom(ctx context.Context, turns int) error {
	start, err := out.startOf(ctx, turns)
	if err != nil {
		return err
	}
	loop, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	p, caughtUp := newReplay(out.narrator, out.historian != nil), false
	// goLive ends the replay. It is called from within the loop, which it fails if it cannot.
	goLive := func() bool {
		if p != nil {
			if err := out.adopt(p, start == ""); err != nil {
				fail(err)
			}
			p = nil
		}
		return loop.Err() == nil
	}
	check := func() {
		if p != nil && caughtUp && p.replying() {
			goLive()
		}
	}
	events := out.x.Events(loop, start,
		stream.OnCaughtUp(func() { caughtUp = true; check() }),
		stream.OnAction(func(waiting []stream.ToolCall) bool { return goLive() && out.act(waiting) }),
		stream.OnHealth(out.health))
	return out.follow(ctx, func(yield func(stream.Event, error) bool) {
		for event, err := range events {
			switch {
			case loop.Err() != nil:
			case err == nil && p != nil:
				p.see(&event)
				check()
			case !yield(event, err):
				return
			}
		}
		if loop.Err() == nil && p != nil { // the session rests
			p.rest()
		}
		if loop.Err() != nil || !goLive() {
			yield(stream.Event{}, context.Cause(loop))
		}
	})
}

// adopt tells what a replay has read, and takes its place. whole says that it began at the session's start.
func (out *response) adopt(p *replay, whole bool) error {
	at := p.place
	at.flags |= begun
	switch {
	case out.historian == nil:
		if !out.is(begun) {
			out.flags |= begun | rejoining
			out.tell(Beat{Kind: Begin})
		}
		out.snapshot(p.rounds, func() {
			at.frames = out.frames
			out.place = at
		})
	case !whole && (len(p.rounds) == 0 || !p.rounds[0].Prompted):
		return errFurtherBack
	case len(p.rounds) == 0:
		return nothing
	default:
		out.place, out.unnamed = at, true
		out.retell(&p.rounds[0])
		out.unnamed = false
		out.put(nil)
	}
	for i := range p.previews {
		out.preview(&p.previews[i])
	}
	defer out.release()
	return out.flush()
}

// snapshot replaces the client's messages. A snapshot does not reorder them, so an empty one goes
// first. replaced changes the place to that of a client which has the rounds.
func (out *response) snapshot(rounds []Round, replaced func()) {
	if !out.is(cleared) {
		out.flags |= cleared
		out.tell(Beat{Kind: Snapshot})
	}
	replaced()
	out.tell(Beat{Kind: Snapshot, Rounds: rounds})
}

// correct takes stale text from the client, with a snapshot of the log up to the run's newest event.
func (out *response) correct(ctx context.Context) error {
	if err := out.flush(); err != nil {
		return err
	}
	start, err := out.startOf(ctx, atLeastOne(out.turns))
	if err != nil {
		return err
	}
	p := newReplay(out.narrator, false)
	for event, err := range out.x.Events(ctx, start, stream.Follow()) {
		if err != nil {
			return err
		}
		if p.see(&event); backfill.KeyOf(event.ID) == out.upTo {
			break
		}
	}
	out.snapshot(p.rounds, func() {
		out.flags &^= stale | cleared
		for i := range out.calls {
			if c := &out.calls[i]; c.held() { // a replay holds them too
				c.stage = untold
			}
		}
	})
	return nil
}

// atLeastOne is for a count of turns that must include the one that has just ended.
func atLeastOne(turns int) int {
	if turns == 0 {
		return 1
	}
	return turns
}
