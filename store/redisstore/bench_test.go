package redisstore_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	silence "github.com/herdless/herdless/internal/coord/patience"
	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
)

var payload = strings.Repeat("v", 200)

// measure runs op from one goroutine and from 64, each time with a deadline and
// a number that no other run has.
func measure(b *testing.B, op func(ctx context.Context, n int64) error) {
	var next atomic.Int64
	for _, callers := range []int{1, 64} {
		b.Run(fmt.Sprintf("callers=%d", callers), func(b *testing.B) {
			b.ReportAllocs()
			ctx, last := likeACaches(within(b, time.Minute)), next.Load()+int64(b.N)
			var group sync.WaitGroup
			for range callers {
				group.Go(func() {
					for n := next.Add(1); n <= last; n = next.Add(1) {
						if err := op(ctx, n); err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			group.Wait()
		})
	}
}

// likeACaches returns a context such as a cache gives to calls that are in time.
func likeACaches(ctx context.Context) context.Context {
	return &silence.Context{Context: ctx, Silence: time.Minute, Overdue: make(chan struct{})}
}

// BenchmarkPlainGet is what BenchmarkHit is compared with.
func BenchmarkPlainGet(b *testing.B) {
	client := testserver.Redis(b).Client()
	must(b, client.Set(b.Context(), "k", payload, 0).Err())
	measure(b, func(ctx context.Context, _ int64) error { return client.Get(ctx, "k").Err() })
}

func BenchmarkHit(b *testing.B) {
	h := wrap(b, testserver.Redis(b).Client())
	h.put(payload, "k")
	measure(b, func(ctx context.Context, _ int64) error {
		_, err := h.Read(ctx, store.Query{Cache: cache, Keys: []string{"k"}})
		return err
	})
}

func BenchmarkMiss(b *testing.B) {
	h := wrap(b, testserver.Redis(b).Client())
	measure(b, func(ctx context.Context, n int64) error {
		lease := acquire(strconv.FormatInt(n, 10), 0)
		_, err := h.Read(ctx, store.Query{Cache: cache, Keys: []string{lease.Key}})
		for _, step := range []store.Step{lease, commit(lease, payload)} {
			if err == nil {
				_, err = h.Apply(ctx, store.Batch{Cache: cache, From: "me", Steps: []store.Step{step}})
			}
		}
		return err
	})
}

func BenchmarkRenew(b *testing.B) {
	for _, size := range []int{200, 1 << 20} {
		b.Run(fmt.Sprintf("bytes=%d", size), func(b *testing.B) {
			h := wrap(b, testserver.Redis(b).Client())
			h.put(strings.Repeat("v", size), "k")
			step := acquire("k", h.read("k").Newest())
			h.done(step)
			step.Op = store.Renew
			for b.Loop() {
				h.done(step)
			}
		})
	}
}
