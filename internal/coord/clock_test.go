package coord

import (
	"context"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/coord/patience"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memstore"
)

// distantStore takes 150ms over each step.
type distantStore struct {
	patience.Marker
	store.Store
}

func (s distantStore) Apply(ctx context.Context, b store.Batch) ([]store.Result, error) {
	time.Sleep(150 * time.Millisecond)
	return s.Store.Apply(ctx, b)
}

func TestTheClockOfADistantStoreCanBeAsked(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		l := NewLink(Config{Store: distantStore{Store: memstore.New()}, Cache: "c", Timeout: 250 * time.Millisecond, MaxWait: 5 * time.Second})
		if _, err := l.Apply([]store.Step{{Op: store.Release, Key: "k", Token: NewToken()}}); err != nil {
			t.Fatal(err)
		}
		if _, err := l.askClock(t.Context(), []string{"k"}); err != nil {
			t.Errorf("askClock: %v", err)
		}
	})
}
