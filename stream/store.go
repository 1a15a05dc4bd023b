package stream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/agentstream/agentstream/internal/claim"
)

// A Store is what [Tools] and [Once] remember in. Clients that share one never run a
// call twice, nor send twice for one key. It must be safe for concurrent use, and must
// keep each value until it expires. Package redisstore has one on Redis.
type Store interface {
	// CompareAndSwap returns the value that key held, and if that is old, replaces it
	// with value, which expires after ttl. It does so atomically.
	//
	// The empty string stands for no value, in all three places: so an empty value
	// deletes the key, and with old empty too the call only reads. Otherwise ttl is
	// positive. After an error the swap may or may not have happened.
	CompareAndSwap(ctx context.Context, key, old, value string, ttl time.Duration) (found string, err error)
}

// NewMemoryStore returns a Store for one process. It holds up to 256 MiB, which is about
// 500,000 keys of [Once] or 1,500,000 calls in 3 days. When it is full it fails, rather than forget one.
func NewMemoryStore() Store { return &memoryStore{limit: 256 << 20} }

var errStoreFull = errors.New("the memory store is full")

type memoryStore struct {
	mu          sync.Mutex
	values      map[string]stored
	cost, limit int
	swept       time.Time
}

type stored struct {
	value   string
	expires time.Time
}

func (s stored) cost(key string) int {
	const overhead = 96 // of a map's entry
	if s.value == "" {
		return 0
	}
	return len(key) + len(s.value) + overhead
}

func (m *memoryStore) CompareAndSwap(_ context.Context, key, old, value string, ttl time.Duration) (found string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if now.Sub(m.swept) > time.Minute {
		m.sweep(now)
	}
	was, next := m.values[key], stored{value, now.Add(ttl)}
	if now.Before(was.expires) {
		found = was.value
	}
	switch growth := next.cost(key) - was.cost(key); {
	case found != old:
	case growth > 0 && m.cost+growth > m.limit:
		return "", errStoreFull
	case value == "":
		m.cost += growth
		delete(m.values, key)
	default:
		m.cost, m.values[key] = m.cost+growth, next
	}
	return found, nil
}

func (m *memoryStore) sweep(now time.Time) {
	if m.swept = now; m.values == nil {
		m.values = map[string]stored{}
	}
	maps.DeleteFunc(m.values, func(key string, s stored) bool {
		expired := !now.Before(s.expires)
		if expired {
			m.cost -= s.cost(key)
		}
		return expired
	})
}

// storeVersion is the version of the records in a Store. docs/how-it-works.md has their format.
const storeVersion = 1

var errDamaged = errors.New("stream: the Store has a damaged record")

func encodeRecord(record any) string {
	text, _ := json.Marshal(record) // records hold only strings, numbers and valid JSON
	return string(text)
}

func decodeRecord(text string, record any) error {
	var header struct{ V int }
	err := json.Unmarshal([]byte(text), &header)
	if err == nil && header.V != storeVersion {
		return fmt.Errorf("stream: the Store has a record of version %d, which this release does not know", header.V)
	}
	if err != nil || json.Unmarshal([]byte(text), record) != nil {
		return errDamaged
	}
	return nil
}

// claims returns the Client's store, with failures retried for a time, or for ever if that is 0.
func (s *Session) claims(ctx context.Context, patience time.Duration) claim.Claims {
	return claim.Claims{Store: s.client.store, Patience: patience, Retrying: func(err error, delay time.Duration) {
		s.client.notify(ctx, Notice{Kind: Retrying, SessionID: s.id, Err: err, Delay: delay})
	}}
}
