package chat

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/go-faster/jx"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/turn"
	"github.com/agentstream/agentstream/stream"
)

// This file has what needs the log from before the client's place.

// promptWait is how long a history waits for the message of a turn that has begun, which comes just after its start.
const promptWait = time.Second

// replayFrom returns the place so many turns back, or the session's start, and a replay for the log from there.
func (out *response) replayFrom(ctx context.Context, turns int) (start stream.Cursor, _ *replay, err error) {
	var idle time.Time
	if out.session != nil && turns >= 0 {
		start, err = out.session.TurnsBefore(ctx, "", turns)
	}
	if start != "" {
		position, _ := turn.Open(string(start), out.session.ID()) // the session has just made it
		idle = time.UnixMicro(position.Newest())
	}
	return start, newReplay(out.narrator, idle), err
}

// roundsSoFar leaves out a reply that is under way.
func (out *response) roundsSoFar(request context.Context, turns int) ([]Round, error) {
	ctx, enough := context.WithCancel(request)
	defer enough()
	start, p, err := out.replayFrom(ctx, turns)
	if err != nil {
		return nil, err
	}
	caughtUp, soon := false, sync.OnceFunc(func() { time.AfterFunc(promptWait, enough) })
	// At rest the loop ends by itself, and knows better whether the list lags.
	check := func() {
		switch {
		case caughtUp && p.replying():
			enough()
		case caughtUp && p.running:
			soon()
		}
	}
	for event, err := range out.x.Events(ctx, start, stream.OnCaughtUp(func() { caughtUp = true; check() })) {
		if ctx.Err() != nil {
			break
		} else if err != nil {
			return nil, err
		}
		p.see(&event)
		check()
	}
	if p.replying() && ctx.Err() != nil {
		p.last().Parts = nil
	}
	return p.rounds, request.Err()
}

// history leaves a reply that is under way for the client's resume to tell.
func (out *response) history(w http.ResponseWriter) error {
	rounds, err := out.roundsSoFar(out.x.Request().Context(), out.turns)
	if err != nil {
		return err
	}
	var body jx.Writer
	out.historian.History(&body, rounds)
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
	start, p, err := out.replayFrom(ctx, turns)
	if err != nil {
		return err
	}
	loop, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	p.lastOnly = out.historian != nil
	caughtUp := false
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
	for i := range at.subagents { // a snapshot cannot say that they are at work
		at.subagents[i].stage = untold
	}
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
	case !whole && (len(p.rounds) == 0 || len(p.rounds) == 1 && !p.last().Prompted):
		return errFurtherBack
	case len(p.rounds) == 0:
		return nothing
	default:
		out.place, out.unnamed = at, true
		out.retell(p.last())
		out.unnamed = false
		out.put(nil)
	}
	out.settleSubagents("")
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
	start, p, err := out.replayFrom(ctx, cmp.Or(out.turns, 1)) // it must have the turn that has just ended
	if err != nil {
		return err
	}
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
