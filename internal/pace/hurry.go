package pace

import (
	"context"
	"time"
)

// hurryFor is how long a turn may take to start, with its session's reads ahead of all others.
const hurryFor = 3 * time.Second

// A lane is what is known of a session that has a turn starting, or a stream waiting to reconnect.
type lane struct {
	turns, streams int
	hurried        chan struct{} // closed while turns is not 0
}

// change updates a session's lane, which exists only while it counts something.
func (p *Pacer) change(session string, turns, streams int) (hurried <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.lanes[session]
	was := l.turns > 0
	if l.turns, l.streams = l.turns+turns, l.streams+streams; l.hurried == nil || was && l.turns == 0 {
		l.hurried = make(chan struct{})
	}
	if p.lanes[session] = l; l.turns+l.streams == 0 {
		delete(p.lanes, session)
	}
	if !was && l.turns > 0 {
		close(l.hurried)
		p.admit()
	}
	return l.hurried
}

// Hurry puts a session's reads first, those that already wait too, because a turn is about to be sent to it. That
// lasts until a few seconds after sent is called. A shared stream's reads are for that turn, whoever has asked for them.
func (p *Pacer) Hurry(session string) (sent func()) {
	p.change(session, 1, 0)
	return func() { time.AfterFunc(hurryFor, func() { p.change(session, -1, 0) }) }
}

// Hurried reports whether a session has a turn starting.
func (p *Pacer) Hurried(session string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lanes[session].turns > 0
}

// Reconnect waits until a session's dropped stream may be opened again.
func (p *Pacer) Reconnect(ctx context.Context, session string) error {
	turn := p.reconnects.Reserve()
	if turn.Delay() == 0 {
		return ctx.Err()
	}
	defer p.change(session, 0, -1)
	select {
	case <-p.change(session, 0, 1):
	case <-time.After(turn.Delay()):
	case <-ctx.Done():
		turn.Cancel()
	}
	return ctx.Err()
}
