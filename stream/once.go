package stream

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/claim"
	"github.com/agentstream/agentstream/internal/wire"
)

// Once has [Session.Turn] or [Session.Ask] send at most once for a key, such as a job's id.
// A repeat on the same session, from any Client that shares the [Config.Store], sends nothing
// and follows the first one's turn. A key is remembered for 3 days, unless its input was not
// sent. The same key with another input is [ErrKeyReused].
//
// If a POST's reply is lost, or its sender dies, the log is searched for the input. It is sent
// again only once it is sure not to be there, which takes 80 seconds from that POST. While
// the store is down nothing is sent: after 10 seconds the error is [ErrNotSent].
func Once(key string) Option { return func(o *options) { o.once = &key } }

const (
	onceTTL       = 3 * 24 * time.Hour
	storePatience = 10 * time.Second
)

var errOvertaken = errors.New("stream: another sender has taken the key of Once")

// A onceRecord is what a Store holds for a key, from just before its input is posted.
type onceRecord struct {
	V       int    `json:"v"`
	Content string `json:"content"` // a hash of the input
	// At is when the last attempt began, in microseconds, and Skew what the server's clock adds to that.
	At   int64 `json:"at"`
	Skew int64 `json:"skew,omitempty"`

	// Until the input is known to have landed: what tells one attempt from another, and the
	// keys of earlier inputs that could be taken for it.
	Owner string         `json:"owner,omitempty"`
	Twins []backfill.Key `json:"twins,omitempty"`
	// From then on: the id of each of its events, or null where that is not known.
	IDs []*string `json:"ids,omitempty"`
}

// A once is one sender's dealings with the store over one key.
type once struct {
	*loop
	claims claim.Claims
	input  Input
	key    string // the store's
	hash   string

	held   string // what the store was last seen to hold
	record onceRecord
	unsure bool // the input may have been sent, by this sender or another
}

// sendOnce is send, for a loop with a key.
func (l *loop) sendOnce(input Input) ([]backfill.Event, error) {
	if strings.TrimSpace(*l.opts.once) == "" {
		return nil, errors.New("stream: the key of Once is empty")
	}
	body, _ := input.encode() // send has checked it
	o := &once{loop: l, claims: l.session.claims(l.ctx, storePatience), input: input}
	o.key, o.hash = claim.Key("once", l.session.id, *l.opts.once), claim.Hash(string(body))
	sent, fresh, err := o.send()
	if err != nil && o.unsure {
		err = unknown(err)
	}
	if err != nil {
		return nil, err
	}
	if l.reader = l.session.readerOf(sent, l.opts); !fresh {
		l.reopen()
	}
	return l.begin(sent, nil), nil
}

// send returns the input as accepted. fresh says that it was sent just now, with the loop's log open.
func (o *once) send() (sent sending, fresh bool, err error) {
	if err := o.load(); err != nil {
		return sent, false, err
	}
	if o.record.IDs != nil {
		return o.recorded(), false, nil
	}
	// The lease is on the content, so that no input that looks the same is posted while this one is looked for.
	release, err := o.claims.Lease(o.ctx, claim.Key("once-lease", o.session.id, o.hash), func() { o.unsure = true })
	if err != nil {
		return sent, false, err
	}
	defer release()
	for {
		if err := o.load(); err != nil {
			return sent, false, err
		}
		if o.unsure {
			if err := o.search(); err != nil {
				return sent, false, err
			}
		}
		if o.record.IDs != nil {
			return o.recorded(), false, nil
		}
		sent, err = o.post()
		if !errors.Is(err, errOvertaken) && (!o.unsure || o.ctx.Err() != nil) {
			return sent, true, err
		}
		o.closeLog() // nobody reads it during a search
	}
}

// load reads the key's record.
func (o *once) load() error {
	held, err := o.claims.Get(o.ctx, o.key)
	if err != nil {
		return err
	}
	if o.held, o.record, o.unsure = held, (onceRecord{}), false; held == "" {
		return nil
	}
	if err := decodeRecord(held, &o.record); err != nil {
		return err
	}
	switch anchor, _ := o.input.anchor(); {
	case o.record.Content != o.hash:
		return ErrKeyReused
	case o.record.IDs != nil && (len(o.record.IDs) != len(o.input.events) || o.record.IDs[anchor] == nil):
		return errDamaged
	}
	o.unsure = o.record.IDs == nil
	return nil
}

// save replaces the record that was last seen.
func (o *once) save(ctx context.Context, record onceRecord) error {
	text := encodeRecord(record)
	held, err := o.claims.Swap(ctx, o.key, o.held, text, onceTTL)
	if err == nil && held != text {
		return errOvertaken
	}
	if err == nil {
		o.held, o.record = text, record
	}
	return err
}

// post opens the loop's log and sends the input, which is known not to have landed.
func (o *once) post() (sent sending, err error) {
	if err := o.openNow(); err != nil {
		return sent, err
	}
	attempt := onceRecord{V: storeVersion, Content: o.hash, Skew: o.state.Skew.Microseconds(), Owner: claim.Token(), Twins: o.twins()}
	sent = sending{at: time.Now(), live: o.state.Live}
	// Each attempt is recorded first. That fails for a sender that has been given up for dead.
	sent.accepted, err = o.session.send(o.ctx, o.input, func() error {
		if err := o.mayPost(); err != nil {
			return err
		}
		attempt.At = time.Now().UnixMicro()
		return o.save(o.ctx, attempt)
	})
	ctx, cancel := claim.Tidy(o.ctx)
	defer cancel()
	switch o.unsure = errors.Is(err, ErrUnknownOutcome); {
	case err == nil:
		anchor := sent.accepted[anchorOf(sent.accepted)]
		_, _ = o.own(ctx, &anchor)
		o.landed(ctx, sent.accepted)
	case !o.unsure && o.record.Owner == attempt.Owner:
		_, _ = o.claims.Swap(ctx, o.key, o.held, "", 0) // or else a repeat has to search for it
	}
	return sent, err
}

// own claims an input in the log as this key's, so that no other key takes it for its own.
func (o *once) own(ctx context.Context, e *backfill.Event) (bool, error) {
	if e.ID == "" {
		return true, nil
	}
	owner := claim.Hash(o.key)
	held, err := o.claims.Swap(ctx, claim.Key("input", o.session.id, e.ID), "", owner, onceTTL)
	return held == owner, err
}

// landed records that the input has landed, as some or all of its events show.
func (o *once) landed(ctx context.Context, accepted []backfill.Event) {
	record := onceRecord{V: storeVersion, Content: o.hash, At: o.record.At, IDs: make([]*string, len(o.input.events))}
	if anchor, _ := o.input.anchor(); len(accepted) != len(record.IDs) {
		record.IDs[anchor] = &accepted[anchorOf(accepted)].ID
	} else {
		for i := range accepted {
			record.IDs[i] = &accepted[i].ID
		}
	}
	_ = o.save(ctx, record) // or else a repeat has to search for it
	o.record = record
}

// recorded returns the input as it was accepted, with the ids that the record has.
func (o *once) recorded() sending {
	sent := sending{at: time.UnixMicro(o.record.At)}
	var parser wire.Parser
	for i, id := range o.record.IDs {
		var fields map[string]json.RawMessage
		if id == nil || json.Unmarshal(o.input.events[i], &fields) != nil {
			continue
		}
		fields["id"] = json.RawMessage(encodeRecord(id))
		var e backfill.Event
		_ = parser.Event([]byte(encodeRecord(fields)), &e) // the API has accepted it
		e.Via = backfill.Listed
		sent.accepted = append(sent.accepted, e)
	}
	return sent
}
