package sqlitestore_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/sqlitestore"
)

var kilobyte = make([]byte, 1024)

func BenchmarkRead(b *testing.B) {
	s := open(b, tempPath(b))
	put(b, s, "k", kilobyte)
	for b.Loop() {
		read(b, s, "k")
	}
}

// BenchmarkFill takes the lease of some new keys and commits a value to each.
func BenchmarkFill(b *testing.B) {
	for _, keys := range []int{1, 500} {
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			s := open(b, tempPath(b))
			for round := 0; b.Loop(); round++ {
				fill(b, s, round, keys)
			}
		})
	}
}

// BenchmarkFillAtBudget has to evict for each new key.
func BenchmarkFillAtBudget(b *testing.B) {
	s := open(b, tempPath(b), sqlitestore.WithMaxBytes(16<<20))
	for round := range 30 {
		fill(b, s, -1-round, 500)
	}
	for round := 0; b.Loop(); round++ {
		fill(b, s, round, 1)
	}
}

func fill(b *testing.B, s store.Store, round, keys int) {
	steps := make([]store.Step, keys)
	for i := range steps {
		steps[i] = seize(fmt.Sprint(i, "-", round))
		steps[i].Op = store.Acquire
	}
	for i, result := range apply(b, s, steps...) {
		steps[i] = commit(steps[i].Key, result.Lease, kilobyte)
	}
	apply(b, s, steps...)
}

// BenchmarkNotice times the worst case: a change right after another store's poll.
func BenchmarkNotice(b *testing.B) {
	path := tempPath(b)
	s, heard := open(b, path), listen(b, open(b, path))
	var delays []time.Duration
	for b.Loop() {
		start := time.Now()
		apply(b, s, store.Step{Op: store.Delete, Key: "k"})
		await(b, heard, store.Notice{Event: store.Deleted, Key: "k", From: "test"})
		delays = append(delays, time.Since(start))
	}
	b.ReportMetric(slices.Max(delays).Seconds()*1000, "max-ms")
}

// BenchmarkCrowd has 256 callers fill one new key each, all at once.
func BenchmarkCrowd(b *testing.B) {
	s := open(b, tempPath(b))
	for round := 0; b.Loop(); round++ {
		var wg sync.WaitGroup
		for i := range 256 {
			wg.Go(func() {
				if err := tryPut(s, fmt.Sprint(i, "-", round), kilobyte); err != nil {
					b.Error(err)
				}
			})
		}
		wg.Wait()
	}
}
