// Package redisstore is a stream.Store on Redis, so that replicas never run a tool call
// twice, nor send twice for one key.
//
//	store := redisstore.New(redis.NewClient(&redis.Options{Addr: "localhost:6379"}))
//	client, err := stream.NewClient(stream.Config{Store: store})
//
// What Redis forgets can happen again. Turn appendonly on, and leave maxmemory-policy at
// noeviction. Every key begins with "agentstream:", and expires.
package redisstore

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Store keeps its values in Redis. It is safe for concurrent use.
type Store struct{ client redis.Scripter }

// New returns a Store on a go-redis client of any kind: single, cluster or failover. It
// does no I/O, and closing the client is up to the caller.
func New(client redis.Scripter) *Store { return &Store{client} }

var compareAndSwap = redis.NewScript(`
local found = redis.call('GET', KEYS[1]) or ''
if found == ARGV[1] then
	if ARGV[2] ~= '' then
		redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
	elseif found ~= '' then
		redis.call('DEL', KEYS[1])
	end
end
return found`)

// CompareAndSwap implements stream.Store, in one round trip. It rounds ttl up to a millisecond.
func (s *Store) CompareAndSwap(ctx context.Context, key, old, value string, ttl time.Duration) (found string, err error) {
	millis := max((ttl + time.Millisecond - 1).Milliseconds(), 1)
	if found, err = compareAndSwap.Run(ctx, s.client, []string{key}, old, value, millis).Text(); err != nil {
		return "", fmt.Errorf("redisstore: %w", err)
	}
	return found, nil
}
