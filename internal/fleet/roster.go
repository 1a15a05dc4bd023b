package fleet

import (
	"encoding/json"
	"errors"
	"maps"
	"time"

	"github.com/agentstream/agentstream/internal/pace"
)

// A roster is what a Store holds for a fleet. Its times are the API's, in Unix milliseconds.
// docs/how-it-works.md has the format.
type roster struct {
	V       int             `json:"v"`
	Members map[string]load `json:"members"`
}

// A load is one member's last report.
type load struct {
	At     int64 `json:"at"`
	Used   int   `json:"used"` // reads in the minute before
	Queued int   `json:"queued,omitempty"`
	// Resume is the end of the last pause that the API has asked of it, if that is recent.
	Resume int64 `json:"resume,omitempty"`
	// Starting has the sessions to which it has just sent a turn.
	Starting []string `json:"starting,omitempty"`
}

const rosterVersion = 1

var errRoster = errors.New("stream: the Store's record of the fleet is damaged, or of a version that this release does not know")

// parseRoster reads what a Store holds, which may be nothing.
func parseRoster(text string) (r roster, err error) {
	if text != "" && (json.Unmarshal([]byte(text), &r) != nil || r.V != rosterVersion) {
		return r, errRoster
	}
	if r.V = rosterVersion; r.Members == nil {
		r.Members = map[string]load{}
	}
	return r, nil
}

func (r roster) String() string {
	text, _ := json.Marshal(r) // it holds only strings and numbers
	return string(text)
}

// enter records a member's report. A member that has left stays until its reads no longer count.
func (r roster) enter(name string, l load) {
	maps.DeleteFunc(r.Members, func(_ string, other load) bool {
		return max(l.At-other.At, other.At-l.At) > time.Minute.Milliseconds()
	})
	r.Members[name] = l
}

// news returns what the others have to tell a member that has just reported: the end of
// the last pause, and the sessions to which they have just sent turns.
func (r roster) news(name string) (resume int64, starting []string) {
	for other, l := range r.Members {
		if other == name {
			continue
		}
		resume = max(resume, min(l.Resume, l.At+pace.MaxPause.Milliseconds()))
		if r.Members[name].At-l.At <= 2*r.beat().Milliseconds() {
			starting = append(starting, l.Starting...)
		}
	}
	return resume, starting
}

// beat returns the time between a member's reports. They share one key, so a large fleet reports less often.
func (r roster) beat() time.Duration {
	return min(max(time.Second, time.Duration(len(r.Members))*25*time.Millisecond), 10*time.Second)
}

// portion returns the part of a limit that is for a member that has just reported.
//
// Each member wants twice what it has read or has waiting, and at least a quarter of an equal part. What
// nobody wants is divided equally. If there is too little, all get what they want up to one level.
// Reads that have been made stay spent, so the level rises only as they age.
func (r roster) portion(name string, limit int) pace.Portion {
	p, own := pace.Portion{Reads: float64(limit)}, r.Members[name]
	if len(r.Members) == 1 {
		return p
	}
	const missedBeats = 5
	present := func(l load) bool { return own.At-l.At <= missedBeats*r.beat().Milliseconds() }
	for _, l := range r.Members {
		if p.Others += l.Used; present(l) {
			p.Members++
		}
	}
	p.Others -= own.Used

	least := p.Reads / float64(4*p.Members)
	want := func(l load) float64 {
		if !present(l) {
			return 0
		}
		return max(2*float64(l.Used+l.Queued), least)
	}
	spare := func(level float64) float64 {
		left := float64(limit)
		for _, l := range r.Members {
			left -= max(float64(l.Used), min(want(l), level))
		}
		return left
	}
	level := least
	for step := p.Reads / 2; step > least/16; step /= 2 {
		if spare(level+step) >= 0 {
			level += step
		}
	}
	p.Reads = min(want(own), level) + max(spare(level), 0)/float64(p.Members)
	return p
}
