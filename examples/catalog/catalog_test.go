package main

// Tests to copy. Under synctest the clock is fake, so an hour takes no time;
// with memstore, a fleet fits in one test. Make the caches inside the bubble,
// and close them before it ends.

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memstore"
)

const queryTime = 50 * time.Millisecond

// fakeDB has one product, number 1.
type fakeDB struct {
	origin // the methods that these tests do not call

	price, queries atomic.Int64
	down           atomic.Bool
}

func (db *fakeDB) Product(_ context.Context, id int64) (Product, error) {
	db.queries.Add(1)
	p := Product{ID: id, Category: "books", PriceCents: db.price.Load()}
	time.Sleep(queryTime)
	switch {
	case db.down.Load():
		return Product{}, errors.New("connection refused")
	case id != 1:
		return Product{}, sql.ErrNoRows
	}
	return p, nil
}

func (db *fakeDB) SetPrice(_ context.Context, _, cents int64) error {
	db.price.Store(cents)
	return nil
}

func instance(t *testing.T, db origin, shared store.Store) *catalog {
	t.Helper()
	c, err := newCatalog(db, shared, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.products.Close(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return c
}

func wantPrice(t *testing.T, c *catalog, want int64) {
	t.Helper()
	if p, err := c.products.Get(t.Context(), 1); err != nil || p.PriceCents != want {
		t.Errorf("got the price %d and the error %v, want %d", p.PriceCents, err, want)
	}
}

func TestAHerdOnThreeInstancesMakesOneQuery(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		db, shared := &fakeDB{}, memstore.New()
		db.price.Store(999)
		var callers sync.WaitGroup
		for range 3 {
			c := instance(t, db, shared)
			for range 100 {
				callers.Go(func() { wantPrice(t, c, 999) })
			}
		}
		callers.Wait()
		if n := db.queries.Load(); n != 1 {
			t.Errorf("%d queries, want 1", n)
		}
	})
}

func TestAnUpdateDuringAQueryIsNotLost(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		db, shared := &fakeDB{}, memstore.New()
		db.price.Store(999)
		reader, writer := instance(t, db, shared), instance(t, db, shared)

		go wantPrice(t, reader, 999)
		time.Sleep(queryTime / 2) // the query has read the old price
		if err := writer.setPrice(t.Context(), 1, 500); err != nil {
			t.Fatal(err)
		}
		time.Sleep(queryTime) // and has returned it

		wantPrice(t, reader, 500)
		wantPrice(t, writer, 500)
	})
}

func TestAnOutageIsBridgedForAnHour(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		db := &fakeDB{}
		db.price.Store(999)
		c := instance(t, db, nil)
		wantPrice(t, c, 999)

		db.down.Store(true)
		time.Sleep(time.Hour)
		wantPrice(t, c, 999)

		time.Sleep(10 * time.Minute) // past the TTL and StaleIfError together
		if _, err := c.products.Get(t.Context(), 1); !errors.Is(err, herdless.ErrLoadFailed) {
			t.Errorf("got the error %v, want ErrLoadFailed", err)
		}
	})
}

func TestAMissingProductIsLookedUpOnce(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		db := &fakeDB{}
		c := instance(t, db, nil)
		for range 10 {
			if _, err := c.products.Get(t.Context(), 404); !errors.Is(err, sql.ErrNoRows) {
				t.Errorf("got the error %v, want sql.ErrNoRows", err)
			}
			time.Sleep(time.Second)
		}
		if n := db.queries.Load(); n != 1 {
			t.Errorf("%d queries, want 1", n)
		}
	})
}
