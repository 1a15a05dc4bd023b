// Package claim lets processes that share a store take turns: it has leases, and swaps that are retried.
package claim

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/agentstream/agentstream/internal/pace"
)

// A Store is a stream.Store.
type Store interface {
	CompareAndSwap(ctx context.Context, key, old, value string, ttl time.Duration) (found string, err error)
}

// ErrStore wraps a Store's errors.
var ErrStore = errors.New("stream: the Store failed")

const (
	// LeaseTTL is how long a lease outlasts its holder.
	LeaseTTL = 15 * time.Second
	// renewal lets two renewals in a row fail before a lease is lost.
	renewal = LeaseTTL / 5
	// attemptTimeout bounds one call of the store.
	attemptTimeout = renewal
	// TidyTimeout bounds the calls that only save others time, and that nothing waits for.
	TidyTimeout = 2 * time.Second
)

// Hash returns 24 characters that stand for some texts of any length.
func Hash(texts ...string) string {
	h := sha256.New()
	for _, text := range texts {
		fmt.Fprintf(h, "%d:%s", len(text), text)
	}
	return base64.RawURLEncoding.EncodeToString(h.Sum(nil)[:18])
}

// Key makes a store's key of a kind and of some names, which it does not reveal.
func Key(kind string, names ...string) string { return "agentstream:" + kind + ":" + Hash(names...) }

// Token returns a value that nobody else has.
func Token() string { return rand.Text() }

// Claims makes calls of a Store.
type Claims struct {
	Store Store
	// Patience is how long to retry a call that fails. Zero means until the context ends.
	Patience time.Duration
	// Retrying is told of each failure that is retried.
	Retrying func(err error, delay time.Duration)
}

// Attempt is one call of the store's CompareAndSwap, within a time limit. Its error is [ErrStore].
func (c Claims) Attempt(ctx context.Context, key, old, value string, ttl time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	found, err := c.Store.CompareAndSwap(ctx, key, old, value, ttl)
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrStore, err)
	}
	return found, nil
}

// Swap replaces old with value, and returns what the key then holds. That is value if
// it succeeded, even when the reply to an attempt was lost.
func (c Claims) Swap(ctx context.Context, key, old, value string, ttl time.Duration) (string, error) {
	var backoff pace.Backoff
	for began := time.Now(); ; {
		found, err := c.Attempt(ctx, key, old, value, ttl)
		switch delay := backoff.Fail(0); {
		case err == nil && found == old:
			return value, nil
		case err == nil:
			return found, nil
		case ctx.Err() != nil, c.Patience > 0 && time.Since(began)+delay > c.Patience:
			return "", err
		default:
			if c.Retrying(err, delay); pace.Sleep(ctx, delay) != nil {
				return "", err
			}
		}
	}
}

// Get returns what a key holds.
func (c Claims) Get(ctx context.Context, key string) (string, error) {
	return c.Swap(ctx, key, "", "", 0)
}

// Tidy returns a context for calls that are worth a short try even after ctx has ended.
func Tidy(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), TidyTimeout)
}

// Lease waits until nobody else holds a key, and then holds it until release is called
// or the process dies. contended, if not nil, is called whenever it has to wait.
//
// A lease is a sign of life and no more: a process that is paused can lose it unawares.
// What must happen once is guarded by a swap.
func (c Claims) Lease(ctx context.Context, key string, contended func()) (release func(), err error) {
	token := Token()
	for poll := 5 * time.Millisecond; ; poll = min(2*poll, time.Second) {
		holder, err := c.Swap(ctx, key, "", token, LeaseTTL)
		if err != nil {
			return nil, err
		}
		if holder == token {
			break
		}
		if contended != nil {
			contended()
		}
		if err := pace.Sleep(ctx, poll); err != nil {
			return nil, err
		}
	}
	held, end := context.WithCancel(context.WithoutCancel(ctx))
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for pace.Sleep(held, renewal) == nil {
			if found, err := c.Attempt(held, key, token, token, LeaseTTL); err == nil && found == "" {
				_, _ = c.Attempt(held, key, "", token, LeaseTTL) // it ran out while the store was down
			}
		}
	}()
	return func() {
		end()
		<-ended
		ctx, cancel := Tidy(ctx)
		defer cancel()
		_, _ = c.Attempt(ctx, key, token, "", 0) // or else it expires
	}, nil
}
