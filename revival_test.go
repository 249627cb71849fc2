package herdless_test

// What a step forward of the store's clock hides is not mistaken for anything else.

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/herdless/herdless/store"
)

// interruptedStore calls a function after each read.
type interruptedStore struct {
	*clockedStore
	afterRead func()
}

func (s interruptedStore) Read(ctx context.Context, q store.Query) ([]store.Snapshot, error) {
	defer s.afterRead()
	return s.clockedStore.Read(ctx, q)
}

func TestOldFailureThatTheStoresClockRevivesFailsNobody(t *testing.T) {
	withClocks(t, func(t *testing.T, f *clockedFleet) {
		f.set(0, errOrigin)
		is(t, get(t.Context(), f.join(), "k").err, errOrigin)
		f.set(0, nil)
		time.Sleep(time.Second)

		f.server.step(time.Hour)
		stepBack := sync.OnceFunc(func() { f.server.step(-time.Hour) })
		c := open(t, f.config(interruptedStore{f.view(), stepBack}))
		get(t.Context(), c, "k").is(t, "k#2", 0)
	})
}

func TestOldValueThatTheStoresClockRevivesIsNotTakenForANewOne(t *testing.T) {
	withClocks(t, func(t *testing.T, f *clockedFleet) {
		get(t.Context(), f.join(), "k")
		time.Sleep(2 * time.Hour)

		stepBack := sync.OnceFunc(func() { f.server.step(-2 * time.Hour) })
		c := open(t, f.config(interruptedStore{f.view(), stepBack}))
		get(t.Context(), c, "k").is(t, "k#2", 0)
	})
}
