package herdless_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memstore"
)

// These tests run under synctest, so time.Sleep moves a fake clock, and
// durations are exact.

type (
	cache  = herdless.Cache[string, string]
	config = herdless.Config[string, string]
)

const ms = time.Millisecond

var errOrigin = errors.New("the origin is down")

// origin answers "key#n" to the nth load of a key.
type origin struct {
	mu            sync.Mutex
	delay         time.Duration
	err           error
	perKey        map[string]int
	calls         int
	running, peak int
}

func newOrigin(delay time.Duration) *origin { return &origin{delay: delay, perKey: map[string]int{}} }

func (o *origin) load(ctx context.Context, key string) (string, error) {
	values, err := o.loadMany(ctx, []string{key})
	return values[key], err
}

func (o *origin) loadMany(ctx context.Context, keys []string) (map[string]string, error) {
	values := map[string]string{}
	o.mu.Lock()
	o.calls++
	o.running++
	o.peak = max(o.peak, o.running)
	for _, key := range keys {
		o.perKey[key]++
		values[key] = fmt.Sprintf("%s#%d", key, o.perKey[key])
	}
	delay, err := o.delay, o.err
	o.mu.Unlock()

	select {
	case <-time.After(delay):
	case <-ctx.Done():
		err = ctx.Err()
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.running--
	if err != nil {
		return nil, err
	}
	return values, nil
}

func (o *origin) set(delay time.Duration, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.delay, o.err = delay, err
}

func (o *origin) count() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.calls
}

// config has the settings that rest on chance turned off.
func (o *origin) config(s store.Store) config {
	return config{Name: "test", Load: o.load, TTL: time.Minute, Jitter: herdless.Off, Beta: herdless.Off, Store: s}
}

func open[K comparable, V any](t testing.TB, cfg herdless.Config[K, V]) *herdless.Cache[K, V] {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	c, err := herdless.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close(t.Context()) }) // which has ended, so loads are cancelled
	return c
}

// withAndWithoutStore runs a test on a local cache, and on one with a store.
func withAndWithoutStore(t *testing.T, test func(*testing.T, store.Store)) {
	t.Run("local", func(t *testing.T) { bubble.Test(t, func(t *testing.T) { test(t, nil) }) })
	t.Run("store", func(t *testing.T) { withStore(t, test) })
}

func withStore(t *testing.T, test func(*testing.T, store.Store)) {
	bubble.Test(t, func(t *testing.T) { test(t, memstore.New()) })
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func is(t testing.TB, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Errorf("error = %v, want one that matches %q", err, target)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// reply is how a Get ended.
type reply struct {
	herdless.Entry[string]
	err  error
	took time.Duration
}

func get(ctx context.Context, c *cache, key string) reply {
	start := time.Now()
	entry, err := c.GetEntry(ctx, key)
	return reply{entry, err, time.Since(start)}
}

// start begins a Get, and returns once that is blocked or done.
func start(ctx context.Context, c *cache, key string) <-chan reply {
	done := make(chan reply, 1)
	go func() { done <- get(ctx, c, key) }()
	synctest.Wait()
	return done
}

func (r reply) is(t testing.TB, value string, took time.Duration) {
	t.Helper()
	if r.err != nil || r.Value != value || r.took != took {
		t.Errorf("got %q, %v after %v; want %q after %v", r.Value, r.err, r.took, value, took)
	}
}

// herd makes n calls on each cache at once.
func herd(ctx context.Context, n int, key string, caches ...*cache) []reply {
	replies := make([]reply, n*len(caches))
	var wg sync.WaitGroup
	for i := range replies {
		wg.Go(func() { replies[i] = get(ctx, caches[i%len(caches)], key) })
	}
	wg.Wait()
	return replies
}

func fleet(t testing.TB, n int, cfg config) []*cache {
	caches := make([]*cache, n)
	for i := range caches {
		caches[i] = open(t, cfg)
	}
	return caches
}

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func numbered(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint(prefix, i)
	}
	return keys
}

// wire is one instance's unreliable way to a store.
type wire struct {
	store.Store
	frozen  atomic.Bool // calls hang until their deadline
	muted   atomic.Bool // notices are dropped without a word
	calls   atomic.Int64
	receive func(store.Notice)

	// apply, if set before use, stands between the cache and Store.Apply.
	apply func(context.Context, store.Batch) ([]store.Result, error)
}

func (w *wire) pass(ctx context.Context) error {
	w.calls.Add(1)
	if w.frozen.Load() {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (w *wire) Read(ctx context.Context, q store.Query) ([]store.Snapshot, error) {
	if err := w.pass(ctx); err != nil {
		return nil, err
	}
	return w.Store.Read(ctx, q)
}

func (w *wire) Apply(ctx context.Context, b store.Batch) ([]store.Result, error) {
	if err := w.pass(ctx); err != nil {
		return nil, err
	}
	if w.apply != nil {
		return w.apply(ctx, b)
	}
	return w.Store.Apply(ctx, b)
}

func (w *wire) Clear(ctx context.Context, s store.Sweep) (string, error) {
	if err := w.pass(ctx); err != nil {
		return "", err
	}
	return w.Store.Clear(ctx, s)
}

func (w *wire) Subscribe(name string, receive func(store.Notice)) func() {
	w.receive = receive
	return w.Store.(store.Notifier).Subscribe(name, func(n store.Notice) {
		if !w.muted.Load() {
			receive(n)
		}
	})
}

func leases(t testing.TB, s store.Store) []store.KeyLease {
	t.Helper()
	all, err := s.(store.LeaseLister).Leases(t.Context(), "test")
	must(t, err)
	return all
}
