// Package fleet divides an organisation's read allowance among the Clients that share a Store. Each
// reports its load to a roster there about once a second, and works out its own portion from the others'.
package fleet

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/agentstream/agentstream/internal/claim"
	"github.com/agentstream/agentstream/internal/pace"
	"github.com/agentstream/agentstream/internal/skew"
)

const (
	// joinWait is how long a read after a rest waits for the roster, which may have a pause.
	joinWait = 250 * time.Millisecond
	// A turn is in the reports of this long, and a report has up to so many.
	turnNews, maxTurns = 1500 * time.Millisecond, 32
	// maxSwaps is how often one report is tried while others change the roster.
	maxSwaps = 8
	// reportTimeout bounds them together.
	reportTimeout = 3 * time.Second
)

// Config sets up a [Member].
type Config struct {
	Store claim.Store
	Pacer *pace.Pacer
	Clock *skew.Clock
	Limit int
	// Failing is told when reports begin to fail.
	Failing func(err error, delay time.Duration)
}

// A Member keeps a Pacer's portion up to date, for as long as that has read in the last
// minute. It is safe for concurrent use, and a nil Member does nothing.
//
// Invariant: one report runs at a time, and only it uses view.
type Member struct {
	Config
	ctx  context.Context
	name string
	view view

	mu           sync.Mutex
	organisation string
	named        bool      // the API has answered, so organisation is known
	read         time.Time // when the last read was asked for
	news         news
	joined       chan struct{} // nil at rest; closed after the first report since
	joinBy       time.Time
	timer        *time.Timer // nil unless the next report waits
	urged        bool        // the next report is due at once
}

// news is what a Member has to tell, besides its load.
type news struct {
	resume time.Time // the end of the last pause that it was asked for
	turns  []turn    // that are starting
}

type turn struct {
	session string
	at      time.Time
}

// A view is what a Member has learnt from its reports.
type view struct {
	key, held string // what the store held at the end of the last report
	failing   bool
	portions  portions
}

// New returns a Member that reports until ctx ends. It does no I/O.
func New(ctx context.Context, cfg Config) *Member {
	m := &Member{Config: cfg, ctx: ctx, name: claim.Token()[:10]}
	m.view.portions = portions{limit: cfg.Limit, kept: pace.Portion{Reads: float64(cfg.Limit)}}
	m.Pacer.SetPortion(m.view.portions.newcomers())
	return m
}

// Join is called before each read. It waits only after a rest, and then briefly.
func (m *Member) Join(ctx context.Context) {
	if m == nil {
		return
	}
	m.mu.Lock()
	if m.read = time.Now(); m.joined == nil {
		m.joined, m.joinBy = make(chan struct{}), m.read.Add(joinWait)
		go m.beat()
	}
	joined, wait := m.joined, time.Until(m.joinBy)
	m.mu.Unlock()
	if wait > 0 {
		select {
		case <-joined:
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

// Answered takes the organisation that a successful response names, which may be none.
func (m *Member) Answered(organisation string) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.named || organisation != "" && m.organisation == "" {
		m.organisation, m.named = organisation, true
		m.urge()
	}
}

// Refused has the others told at once of a pause that the API has asked for.
func (m *Member) Refused(resume time.Time) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if resume.After(m.news.resume) {
		m.news.resume = resume
		m.urge()
	}
}

// Starting has the others told of a turn, if reads are scarce. They may have its session's viewers.
func (m *Member) Starting(session string) {
	const longestID = 64
	if m == nil || len(session) > longestID || !m.Pacer.Scarce() {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.news.turns) < maxTurns {
		m.news.turns = append(m.news.turns, turn{session, time.Now()})
		m.urge()
	}
}

func (m *Member) urge() {
	if m.urged = true; m.timer != nil && m.timer.Stop() {
		m.timer.Reset(0)
	}
}

// beat makes a report, and sets the timer for the next unless the Member is at rest.
func (m *Member) beat() {
	m.mu.Lock()
	m.news.turns = slices.DeleteFunc(slices.Clone(m.news.turns), func(t turn) bool { return time.Since(t.at) > turnNews })
	key, news, isNew := claim.Key("fleet", m.organisation), m.news, !m.named || !m.joinBy.IsZero()
	m.timer, m.urged = nil, false
	m.mu.Unlock()

	if m.ctx.Err() != nil {
		return
	}
	if ps := &m.view.portions; isNew || key != m.view.key {
		ps.add(ps.newcomers(), time.Now(), time.Second)
	}
	next := m.update(key, news)

	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.joinBy.IsZero() {
		close(m.joined)
		m.joinBy = time.Time{}
	}
	used, queued := m.Pacer.Load()
	if used+queued == 0 && time.Since(m.read) > time.Minute {
		m.joined = nil
		m.Pacer.SetPortion(m.view.portions.newcomers())
		return
	}
	if m.urged {
		next = 0
	}
	m.timer = time.AfterFunc(next, m.beat)
}

// update makes a report, acts on the others', and returns the wait until the next.
func (m *Member) update(key string, news news) (next time.Duration) {
	v, skew := &m.view, m.Clock.Skew()
	if key != v.key {
		v.key, v.held = key, ""
	}
	r, err := m.report(m.load(news, skew))
	next = r.beat() - rand.N(r.beat()/5)
	if err != nil && !v.failing && m.ctx.Err() == nil {
		m.Failing(err, next)
	}
	if v.failing = err != nil; v.failing {
		m.Pacer.SetPortion(v.portions.add(v.portions.kept, time.Now(), 2*r.beat())) // the others may be slower to come back
		return next
	}
	resume, starting := r.news(m.name)
	m.Pacer.Pause(time.UnixMilli(resume).Add(-skew))
	for _, session := range starting {
		m.Pacer.Hurry(session)()
	}
	m.Pacer.SetPortion(v.portions.learn(r.portion(m.name, m.Limit), time.Now(), r.beat()))
	return next
}

func (m *Member) load(news news, skew time.Duration) load {
	l := load{At: time.Now().Add(skew).UnixMilli()}
	if l.Used, l.Queued = m.Pacer.Load(); time.Since(news.resume) < time.Minute {
		l.Resume = news.resume.Add(skew).UnixMilli()
	}
	for _, t := range news.turns {
		l.Starting = append(l.Starting, t.session)
	}
	return l
}

// report enters a load in the roster, and returns that.
func (m *Member) report(own load) (r roster, err error) {
	ctx, cancel := context.WithTimeout(m.ctx, reportTimeout)
	defer cancel()
	v := &m.view
	for range maxSwaps {
		if r, err = parseRoster(v.held); err != nil {
			v.held = ""
			return r, err
		}
		r.enter(m.name, own)

		next := r.String()
		found, err := claim.Claims{Store: m.Store}.Attempt(ctx, v.key, v.held, next, time.Minute)
		if err != nil {
			return r, err
		}
		if found == v.held {
			v.held = next
			break
		}
		v.held = found
	}
	return r, nil
}
