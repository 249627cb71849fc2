package main

// The rows on reads that go to Redis.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/herdless/herdless/internal/rig/testserver"
)

func (in instance) read(ctx context.Context, keys []string) error {
	for _, key := range keys {
		if got, err := in.get(ctx, key); err != nil {
			return err
		} else if got != value {
			return errors.New("a read returned the wrong value")
		}
	}
	return nil
}

func share(keys []string, worker, workers int) []string {
	return keys[len(keys)*worker/workers : len(keys)*(worker+1)/workers]
}

func readAll(read reader, keys []string, goroutines int) error {
	var group errgroup.Group
	for worker := range goroutines {
		group.Go(func() error { return read(context.Background(), share(keys, worker, goroutines)) })
	}
	return group.Wait()
}

// stock is one peer's Redis, and the keys that it holds.
type stock struct {
	peer   fleetPeer
	server *testserver.Server
	keys   []string
}

func newStock(tb testing.TB, p fleetPeer, keys int) stock {
	s := stock{p, testserver.Redis(tb), keyRange("product:", keys)}
	scoped(tb, func(tb testing.TB) { check(tb, readAll(p.open(tb, s.server.Addr, new(origin).load).read, s.keys, 16)) })
	return s
}

// readOnce times a new instance as it reads each key once, so that no read is
// a local hit. It checks that the loader ran as often as expected.
func (s stock) readOnce(tb testing.TB, keys []string, goroutines, loads int) (c cost) {
	scoped(tb, func(tb testing.TB) {
		var o origin
		in := s.peer.open(tb, s.server.Addr, o.load)
		check(tb, readAll(in.read, keyRange(warmPrefix, 4*goroutines), goroutines))
		o.loads.Store(0)
		c = costOf(goroutines, len(keys), func(ctx context.Context, worker int) {
			check(tb, in.read(ctx, share(keys, worker, goroutines)))
		})
		if got := o.loads.Load(); got != int64(loads) {
			tb.Fatalf("%s ran %d loads, not %d", s.peer.name, got, loads)
		}
	})
	return c
}

// roundTrips returns how many a lone caller makes for each of the keys.
func (s stock) roundTrips(tb testing.TB, keys []string) (trips float64) {
	scoped(tb, func(tb testing.TB) {
		wire := testserver.NewProxy(tb, s.server)
		in := s.peer.open(tb, wire.Addr, new(origin).load)
		check(tb, readAll(in.read, keyRange(warmPrefix+rand.Text(), 16), 1))
		before := wire.RoundTrips()
		check(tb, readAll(in.read, keys, 1))
		trips = float64(wire.RoundTrips()-before) / float64(len(keys))
	})
	return trips
}

var storePeers = []fleetPeer{herdlessFleet, pooledCache, pipelinedCache, aside}

func newStocks(tb testing.TB, keys int) (stocks []stock) {
	for _, p := range storePeers {
		stocks = append(stocks, newStock(tb, p, keys))
	}
	return stocks
}

func (r *report) storeTable(title string, many, one []samples[cost], trips []float64) {
	r.table(title, "Cache", "64 goroutines, reads a second", "One caller, µs", "Round trips", "Allocations")
	defer r.end()
	for i, p := range storePeers {
		r.line(p.name, whole(many[i].median(perSecond)), tenths(one[i].median(nanos)/1000), tenths(trips[i]), whole(one[i].median(allocs)))
	}
}

func storeHitRow(tb testing.TB, s size, out *report) {
	stocks := newStocks(tb, s.of(50_000))
	many := inTurns(3*s.rounds/2, stocks, func(k stock) cost { return k.readOnce(tb, k.keys, 64, 0) })
	one := inTurns(3*s.rounds/2, stocks, func(k stock) cost { return k.readOnce(tb, k.keys[:s.of(4000)], 1, 0) })
	var trips []float64
	for _, k := range stocks {
		trips = append(trips, k.roundTrips(tb, k.keys[:200]))
	}
	out.storeTable("Store hits", many, one, trips)
	out.atLeast("Store hits, 64 goroutines", many[0].median(perSecond)/many[1].median(perSecond), 1.5, "go-redis/cache's rate")
	out.atLeast("Store hit, one caller", one[0].median(perSecond)/one[1].median(perSecond), 0.8, "go-redis/cache's rate")
	out.target("Store hit, one caller", "one round trip", fmt.Sprintf("%.2f", trips[0]), trips[0] < 1.05)
}

func missRow(tb testing.TB, s size, out *report) {
	stocks := newStocks(tb, 0)
	misses := func(goroutines, n int) []samples[cost] {
		return inTurns(3*s.rounds/2, stocks, func(k stock) cost {
			check(tb, k.server.Client().FlushAll(context.Background()).Err())
			return k.readOnce(tb, keyRange("product:", n), goroutines, n)
		})
	}
	many, one := misses(64, s.of(15_000)), misses(1, s.of(1000))
	var trips []float64
	for _, k := range stocks {
		trips = append(trips, k.roundTrips(tb, keyRange("cold:", 100)))
	}
	out.storeTable("Cold misses", many, one, trips)
	out.atLeast("Cold misses, 64 goroutines", many[0].median(perSecond)/many[3].median(perSecond), 1, "rueidisaside's rate")
}
