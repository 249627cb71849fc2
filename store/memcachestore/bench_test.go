package memcachestore_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memcachestore"
)

var kilobyte = make([]byte, 1024)

// atDistances runs a benchmark on loopback, and with each command a millisecond late.
func atDistances(b *testing.B, run func(b *testing.B, open func() store.Store)) {
	for name, opts := range map[string][]memcachestore.Option{"loopback": nil, "1ms": {tap(func(string) { time.Sleep(time.Millisecond) })}} {
		b.Run(name, func(b *testing.B) {
			server := testserver.Memcached(b)
			run(b, func() store.Store { return open(b, server.URL(), opts...) })
		})
	}
}

func BenchmarkRead(b *testing.B) {
	s := open(b, testserver.Memcached(b).URL())
	put(b, s, "k", "", kilobyte)
	for b.Loop() {
		read(b, s, "k")
	}
}

// BenchmarkFill takes the lease of some new keys and commits a value to each.
func BenchmarkFill(b *testing.B) {
	for _, keys := range []int{1, 500} {
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			atDistances(b, func(b *testing.B, open func() store.Store) {
				s := open()
				for round := 0; b.Loop(); round++ {
					fill(b, s, fmt.Sprint(round, "-"), keys, kilobyte)
				}
			})
		})
	}
}

// BenchmarkOneMark has 4 instances take 64 steps each on one mark, all at once.
func BenchmarkOneMark(b *testing.B) {
	for name, op := range map[string]store.Op{"Pin": store.Pin, "Tick": store.Tick} {
		b.Run(name, func(b *testing.B) {
			atDistances(b, func(b *testing.B, open func() store.Store) {
				fleet := []store.Store{open(), open(), open(), open()}
				for b.Loop() {
					var wg sync.WaitGroup
					for i := range 256 {
						wg.Go(func() {
							if _, err := tryApply(fleet[i%len(fleet)], store.Step{Op: op, Key: "k", Token: token(), TTL: time.Hour}); err != nil {
								b.Error(err)
							}
						})
					}
					wg.Wait()
				}
			})
		})
	}
}
