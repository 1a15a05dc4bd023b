package follow

import (
	"errors"
	"time"

	"github.com/agentstream/agentstream/backfill"
)

const (
	// Healthy turns go 31 s between events, so silence is a reason to check, not to reconnect.
	firstSilence, maxSilence = 20 * time.Second, 2 * time.Minute
	// catchUp is the time that a quiet stream gets to carry an event that the list has shown.
	catchUp = time.Second
)

var errDeadStream = &Temporary{Err: errors.New("stream: the stream went silent while the log moved on")}

// silence is the state of the checks on a stream that carries nothing.
type silence struct {
	since   time.Time
	checkAt time.Time
	pause   time.Duration // before the check at checkAt
	judgeAt time.Time     // the stream is not called dead before then
}

func (s *silence) heard(now time.Time) {
	if s.since != now {
		*s = silence{since: now, checkAt: now.Add(firstSilence), pause: firstSilence}
	}
}

// listed notes the end of a pass. News from it means that the session is at work.
func (s *silence) listed(news bool, now time.Time) {
	if news {
		s.judgeAt, s.pause = now.Add(catchUp), firstSilence/2
		s.checkAt = backfill.Sooner(s.checkAt, now.Add(firstSilence))
	}
}

// watchSilence has a quiet stream checked against the list, and drops it if it has missed anything.
func (f *Follower) watchSilence(now time.Time) (next time.Time) {
	s := &f.silence
	if f.Relayed || s.since.IsZero() {
		return next
	}
	if f.merge.Missed() && len(f.stream.messages) == 0 {
		if next = backfill.Later(s.since.Add(firstSilence), s.judgeAt); !now.Before(next) {
			f.lose(errDeadStream, now)
			return now
		}
	}
	if !now.Before(s.checkAt) && len(f.incoming()) == 0 {
		wait := f.Pacer.Check(!f.merge.Resting(), maxSilence)
		if wait == 0 {
			s.pause = min(2*s.pause, maxSilence)
			wait = s.pause
			f.merge.Look(now)
			f.status.ask(now)
		}
		s.checkAt = now.Add(wait)
	}
	return backfill.Sooner(next, s.checkAt)
}
