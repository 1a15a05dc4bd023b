package stream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/agentstream/agentstream/backfill"
	"github.com/agentstream/agentstream/internal/claim"
	"github.com/agentstream/agentstream/internal/scan"
)

// SessionParams describe a new session.
type SessionParams struct {
	Agent         string // the agent's id; required
	AgentVersion  int    // 0 means the latest
	EnvironmentID string // required
	Title         string
	Metadata      map[string]string
	VaultIDs      []string
	// Input, if set, starts the first turn. [Session.FirstTurn] is its cursor.
	Input Input
	// Key, if set, has one session made for it, such as for a job or a conversation. For 3 days, a repeat returns
	// that session, even if it has ended, on any Client that has the same credential and shares the [Config.Store].
	// With other parameters it gives [ErrKeyReused]. A crash can leave a second session that is never used, so Key
	// cannot go with an Input: send that with [Once].
	Key string
	// Extra holds other fields of the request, such as "resources" and "budget".
	// They replace fields of the same name.
	Extra map[string]any
}

func (p SessionParams) encode() ([]byte, error) {
	agent, environment := strings.TrimSpace(p.Agent), strings.TrimSpace(p.EnvironmentID)
	fields := map[string]any{"agent": agent, "environment_id": environment}
	if p.AgentVersion != 0 {
		fields["agent"] = map[string]any{"type": "agent", "id": agent, "version": p.AgentVersion}
	}
	if p.Title != "" {
		fields["title"] = p.Title
	}
	if len(p.Metadata) > 0 {
		fields["metadata"] = p.Metadata
	}
	if len(p.VaultIDs) > 0 {
		fields["vault_ids"] = p.VaultIDs
	}
	if len(p.Input.events) > 0 {
		fields["initial_events"] = p.Input.events
	}
	maps.Copy(fields, p.Extra)
	if fields["agent"] == "" || fields["environment_id"] == "" {
		return nil, errors.New("stream: a new session needs an Agent and an EnvironmentID")
	}
	if p.Key != "" && fields["initial_events"] != nil {
		return nil, errors.New("stream: a new session cannot have both a Key and an Input")
	}
	body, err := json.Marshal(fields)
	if err != nil {
		return nil, fmt.Errorf("stream: SessionParams.Extra: %w", err)
	}
	return body, p.Input.err
}

// CreateSession creates a session. It retries only where the request provably did
// not land. An error is [ErrNotSent], or after an unclear failure [ErrUnknownOutcome].
// With a [SessionParams.Key] it is safe to call again after either.
func (c *Client) CreateSession(ctx context.Context, params SessionParams) (*Session, error) {
	body, err := params.encode()
	if err != nil {
		return nil, notSent(err)
	}
	if params.Key != "" {
		return c.createOnce(ctx, params.Key, body)
	}
	s, err := c.create(ctx, body)
	if err == nil && len(params.Input.events) > 0 {
		c.sent.record(s.id, sentInput{Kind: backfill.Prompt})
	}
	return s, err
}

func (c *Client) create(ctx context.Context, body []byte) (*Session, error) {
	reply, err := c.post(ctx, post{url: c.base + "/v1/sessions?beta=true", body: body})
	if err != nil {
		return nil, notSent(err)
	}
	s := c.Session(scan.Value(reply).Get("id").String())
	if s.check() != nil {
		return nil, fmt.Errorf("%w: the reply has no session id", ErrUnknownOutcome)
	}
	return s, nil
}

// A sessionRecord is what a Store holds for a [SessionParams.Key].
type sessionRecord struct {
	V       int    `json:"v"`
	ID      string `json:"id"`
	Content string `json:"content"` // a hash of the request
}

// createOnce returns the session that the store has for a key, and creates one if it has none.
func (c *Client) createOnce(ctx context.Context, key string, body []byte) (*Session, error) {
	ctx, stop := c.bind(ctx)
	defer stop(nil)
	h, content := c.header(), claim.Hash(string(body))
	held, err := c.recordOf(ctx, []string{h.Get("X-Api-Key"), h.Get("Authorization"), h.Get("Anthropic-Workspace-Id"), key}, func() (string, error) {
		s, err := c.create(ctx, body)
		if err != nil {
			return "", err
		}
		return encodeRecord(sessionRecord{storeVersion, s.id, content}), nil
	})
	var record sessionRecord
	if err == nil {
		err = decodeRecord(held, &record)
	}
	if err == nil && record.Content != content {
		err = ErrKeyReused
	}
	if err != nil {
		return nil, notSent(err)
	}
	return c.Session(record.ID), nil
}

// recordOf returns the session's record of some names, which create makes if there is none. The
// lease saves sessions from being made in vain. It is the swap that makes all callers agree.
func (c *Client) recordOf(ctx context.Context, names []string, create func() (string, error)) (held string, err error) {
	claims, key := c.Session("").claims(ctx, storePatience), claim.Key("session", names...)
	waiting, found := context.WithCancel(ctx)
	defer found()
	release, err := claims.Lease(waiting, claim.Key("session-lease", names...), func() {
		if held, _ = claims.Get(ctx, key); held != "" {
			found()
		}
	})
	if err != nil && held != "" {
		return held, nil
	} else if err != nil {
		return "", cmp.Or(interrupted(ctx), err)
	}
	defer release()
	if held, err = claims.Get(ctx, key); held != "" || err != nil {
		return held, err
	}
	record, err := create()
	if err != nil {
		return "", err
	}
	if held, err = claims.Swap(ctx, key, "", record, onceTTL); err != nil {
		return "", unknown(err)
	}
	return held, nil
}
