package stream_test

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/agentstream/agentstream/stream"
	"github.com/agentstream/agentstream/stream/streamtest"
)

func TestSessionIsCreatedOnceForAKey(t *testing.T) {
	inWorld(t, streamtest.Options{}, func(w *world) {
		store := newRemoteStore()
		create := func(params stream.SessionParams) (string, error) {
			session, err := w.member(store, "org").CreateSession(w.Context(), params)
			if err != nil {
				return "", err
			}
			return session.ID(), nil
		}
		params := stream.SessionParams{Agent: "agent", EnvironmentID: "env", Key: "job 1"}
		w.server.Inject(streamtest.OpCreate, streamtest.Fault{Reset: true, Landed: true}, streamtest.Fault{Delay: 30 * time.Second})
		_, err := create(params)
		equal(t, true, errors.Is(err, stream.ErrUnknownOutcome))

		got := make([]string, 5)
		var creating sync.WaitGroup
		for i := range got {
			creating.Go(func() { got[i], _ = create(params) })
		}
		creating.Wait()
		w.wantWithin(32 * time.Second)
		equal(t, []int{1, 2}, []int{len(slices.Compact(slices.Clone(got))), w.server.Stats().Creates})
		equal(t, true, w.server.Session(got[0]) != nil)

		id, err := create(stream.SessionParams{Agent: "agent", EnvironmentID: "env", Key: "job 2"})
		equal(t, true, err == nil && id != got[0])
		tenants, err := w.client(func(cfg *stream.Config) { cfg.Store, cfg.APIKey = store, "another tenant's" }).CreateSession(w.Context(), params)
		equal(t, true, err == nil && tenants.ID() != got[0])
		params.VaultIDs = []string{"another user's"}
		_, err = create(params)
		equal(t, true, errors.Is(err, stream.ErrKeyReused) && errors.Is(err, stream.ErrNotSent))

		_, withInput := create(stream.SessionParams{Agent: "agent", EnvironmentID: "env", Key: "job 3", Input: stream.Message("hi")})
		store.down.Store(true)
		_, withNoStore := create(stream.SessionParams{Agent: "agent", EnvironmentID: "env", Key: "job 3"})
		equal(t, []any{true, true, 4}, []any{errors.Is(withInput, stream.ErrNotSent), errors.Is(withNoStore, stream.ErrNotSent), w.server.Stats().Creates})
	})
}
