package fleettest

// A Redis that loses its data causes no burst, and loses no invalidation.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
)

// watchful returns an instance that listens, and whose store has seen its servers.
func (b backend) watchful(t *testing.T, cfg config) (*cache, store.LossReporter) {
	t.Helper()
	cfg.Store = b.open(t)
	s := cfg.Store.(store.LossReporter)
	c := newCache(t, cfg)
	eventually(t, "the instance listens", func() bool { return c.Stats().Listening })
	_, err := s.Losses(t.Context(), store.Query{Cache: cfg.Name, Keys: numbered("k", 50)})
	must(t, err)
	return c, s
}

// hotFleet is a fleet whose instances all hold the same keys.
type hotFleet struct {
	caches []*cache
	stores []store.Notifier
	keys   []string

	reads, failed atomic.Int64
}

func (b backend) hotFleet(t *testing.T, instances, keys int, cfg config) *hotFleet {
	t.Helper()
	f := &hotFleet{keys: numbered("k", keys)}
	for range instances {
		c, s := b.watchful(t, cfg)
		f.caches, f.stores = append(f.caches, c), append(f.stores, s)
		for i := 0; i < keys; i += 100 {
			_, err := c.GetMany(t.Context(), f.keys[i:min(i+100, keys)])
			must(t, err)
		}
	}
	return f
}

// readAll has each instance read every key, each starting at another, and
// returns how many reads got a key's first value.
func (f *hotFleet) readAll(ctx context.Context) int {
	const readers = 16
	var (
		wg  sync.WaitGroup
		old atomic.Int64
	)
	for n, c := range f.caches {
		for reader := range readers {
			wg.Go(func() {
				for i := reader; i < len(f.keys); i += readers {
					value, err := c.Get(ctx, f.keys[(i+n*len(f.keys)/len(f.caches))%len(f.keys)])
					f.reads.Add(1)
					if err != nil {
						f.failed.Add(1)
					} else if strings.HasSuffix(value, "#1") {
						old.Add(1)
					}
				}
			})
		}
	}
	wg.Wait()
	return int(old.Load())
}

func (f *hotFleet) awaitStore(t *testing.T) {
	t.Helper()
	for _, c := range f.caches {
		eventually(t, "the instance has its store back", func() bool { s := c.Stats(); return s.Listening && !s.StoreDown })
	}
}

// watchGaps returns a function that reports whether each instance has since had a
// gap in its notices.
func (f *hotFleet) watchGaps(t *testing.T) func() bool {
	var without atomic.Int32
	for _, s := range f.stores {
		var listened atomic.Bool
		without.Add(1)
		gap := sync.OnceFunc(func() { without.Add(-1) })
		t.Cleanup(s.Subscribe("gaps", func(n store.Notice) {
			if n.Event == store.Listening && listened.Swap(true) {
				gap()
			}
		}))
		eventually(t, "the subscription has begun", listened.Load)
	}
	return func() bool { return without.Load() == 0 }
}

// limited returns an origin that, once limit is set, takes 20ms for a load and
// refuses those over that many at once.
func limited() (o *origin, limit *atomic.Pointer[int64]) {
	limit = new(atomic.Pointer[int64])
	var running atomic.Int64
	return &origin{gate: func(context.Context, int) error {
		most := limit.Load()
		if most == nil {
			return nil
		}
		defer running.Add(-1)
		if running.Add(1) > *most {
			return errors.New("the origin is overloaded")
		}
		time.Sleep(20 * ms)
		return nil
	}}, limit
}

func TestRedisThatRestartsEmptyCausesNoBurst(t *testing.T) {
	instances, keys, length, small := 3, 400, 2500*ms, int64(2)
	if fullSize {
		instances, keys, length, small = 10, 20_000, 7*time.Second, 20
	}
	for name, capacity := range map[string]int64{"large origin": 1 << 20, "small origin": small, "origin down": 0} {
		t.Run(name, func(t *testing.T) {
			if !fullSize {
				t.Parallel()
			}
			server := testserver.Redis(t)
			o, limit := limited()
			cfg := newConfig(o)
			if fullSize {
				cfg.StoreTimeout, cfg.LeaseTTL = 0, 0
			}
			if capacity == 0 { // the copies expire during the test
				cfg.LocalTTL, cfg.StaleIfError = length/2, time.Hour
			}
			f := backend{url: server.URL()}.hotFleet(t, instances, keys, cfg)
			limit.Store(&capacity)
			o.mu.Lock()
			before := o.calls
			o.peak = 0
			o.mu.Unlock()

			began := time.Now()
			server.Restart()
			for time.Since(began) < length {
				f.readAll(t.Context())
				time.Sleep(50 * ms)
			}
			if !fullSize { // however slow the machine, some reads find the empty server
				f.awaitStore(t)
				f.readAll(t.Context())
			}
			o.mu.Lock()
			loads, peak, took := o.calls-before, o.peak, time.Since(began)
			o.mu.Unlock()
			t.Logf("%d loads in %v, at most %d at once; %d of %d reads failed", loads, took.Round(ms), peak, f.failed.Load(), f.reads.Load())

			equal(t, "failed reads", f.failed.Load(), 0)
			due := int(float64(keys) * (took.Minutes() + 0.05))
			if capacity > small && loads > due {
				t.Errorf("%d loads in %v, want at most %d", loads, took, due)
			}
		})
	}
}

func TestFlushTakesEffectWithOneLoadOfEachKey(t *testing.T) {
	t.Parallel()
	server, o := testserver.Redis(t), &origin{}
	cfg := newConfig(o)
	cfg.LocalTTL = 2 * time.Second
	f := backend{url: server.URL()}.hotFleet(t, 3, 100, cfg)
	must(t, server.Client().FlushAll(t.Context()).Err())
	eventually(t, "no old value is served", func() bool { time.Sleep(50 * ms); return f.readAll(t.Context()) == 0 })
	equal(t, "loads", o.count(), 2*len(f.keys))
	equal(t, "failed reads", f.failed.Load(), 0)
}

func TestCopiesOutliveALossButNotAnEviction(t *testing.T) {
	t.Parallel()
	flush := func(t *testing.T, s *testserver.Server) func() {
		return func() { must(t, s.Client().FlushAll(t.Context()).Err()) }
	}
	for name, start := range map[string]func(*testing.T) (url string, empty func()){
		"one server is flushed": func(t *testing.T) (string, func()) {
			server := testserver.Redis(t)
			return server.URL(), flush(t, server)
		},
		"a Sentinel's primary is flushed": func(t *testing.T) (string, func()) {
			group := testserver.Sentinel(t)
			return group.URL(), flush(t, group.Primary)
		},
		"a Sentinel's primary restarts": func(t *testing.T) (string, func()) {
			group := testserver.Sentinel(t)
			group.NeverFailOver()
			return group.URL(), group.Primary.Restart
		},
		"one shard is flushed": func(t *testing.T) (string, func()) {
			cluster := testserver.Cluster(t)
			return cluster.URL(), flush(t, cluster.Primaries[1])
		},
		"one shard restarts": func(t *testing.T) (string, func()) {
			cluster := testserver.Cluster(t)
			return cluster.URL(), func() { cluster.Restart(1) }
		},
		"eviction": func(t *testing.T) (string, func()) {
			server := testserver.Redis(t)
			return server.URL(), func() { evictAll(t, server) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, empty := start(t)
			o, limit := limited()
			cfg := newConfig(o)
			cfg.LocalTTL = time.Hour
			cfg.Tags = func(key, _ string) []string { return []string{"ends in " + key[len(key)-1:], "all"} }
			f := backend{url: url}.hotFleet(t, 2, 100, cfg)
			gaps := f.watchGaps(t)
			limit.Store(new(int64)) // so a copy that is dropped is a failed read

			want := 0
			if name == "eviction" {
				want = len(f.caches) * len(f.keys)
			}
			empty()
			eventually(t, "each instance is told to check its copies", gaps)
			f.awaitStore(t)
			f.readAll(t.Context())
			equal(t, "failed reads", int(f.failed.Load()), want)
		})
	}
}

func evictAll(t *testing.T, server *testserver.Server) {
	admin := server.Client()
	must(t, admin.ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lru").Err())
	must(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
	eventually(t, "every key is evicted", func() bool { return admin.DBSize(t.Context()).Val() == 0 })
	must(t, admin.ConfigSet(t.Context(), "maxmemory", "0").Err())
	// After a gap in the notices, each copy is checked.
	must(t, admin.ClientKillByFilter(t.Context(), "type", "pubsub").Err())
}

// invalidations has each way to invalidate "k", whose tag is "of k". Each is made
// by an instance or a process that has just started.
func invalidations(t *testing.T, b backend) map[string]func(config) error {
	fresh := func(cfg config) *cache { return b.fleet(t, 1, cfg)[0] }
	command := func(args ...string) func(config) error {
		return func(cfg config) error {
			cmd := exec.CommandContext(t.Context(), os.Args[0], "invalidate", "--store", b.url, "--name", cfg.Name, "--timeout", "1m")
			cmd.Args, cmd.Env = append(cmd.Args, args...), append(os.Environ(), childCommand+"=1", "GORACE=atexit_sleep_ms=0")
			if out, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, out)
			}
			return nil
		}
	}
	return map[string]func(config) error{
		"Invalidate":     func(cfg config) error { return fresh(cfg).Invalidate(t.Context(), "k") },
		"Expire":         func(cfg config) error { return fresh(cfg).Expire(t.Context(), "k") },
		"Set":            func(cfg config) error { return fresh(cfg).Set(t.Context(), "k", "set") },
		"InvalidateTags": func(cfg config) error { return fresh(cfg).InvalidateTags(t.Context(), "of k") },
		"Clear":          func(cfg config) error { return fresh(cfg).Clear(t.Context()) },
		"command, key":   command("k", "--announce", "0s"),
		"command, tag":   command("--tag", "of k"),
		"command, all":   command("--all"),
	}
}

func taggedConfig() config {
	cfg := newConfig(&origin{})
	cfg.LocalTTL, cfg.Tags = time.Hour, func(key, _ string) []string { return []string{"of " + key} }
	return cfg
}

func TestInvalidationRightAfterARestartIsHonouredThoughItsNoticeIsLost(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	proxy := testserver.NewProxy(t, server)
	changes := invalidations(t, backend{url: server.URL()})
	changes["nothing"] = func(config) error { return nil }
	configs, readers := map[string]config{}, map[string]*cache{}
	for name := range changes {
		configs[name] = taggedConfig()
		readers[name], _ = backend{url: proxy.URL()}.watchful(t, configs[name])
		get(t, readers[name], "k")
	}

	proxy.BlackHole()
	server.Restart()
	proxy.Cut()
	for name, change := range changes {
		must(t, change(configs[name]))
		eventually(t, "the reader is deaf", func() bool { return !readers[name].Stats().Listening })
	}
	proxy.Heal()
	for name, reader := range readers {
		eventually(t, "the reader listens", func() bool { return reader.Stats().Listening })
		equal(t, "the old value is served after "+name, get(t, reader, "k") == "k#1", name == "nothing")
	}
}

func TestFullRedisTakesInvalidationsThoughTheyLeaveTraces(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	b, admin := backend{url: server.URL()}, server.Client()
	changes := invalidations(t, b)
	delete(changes, "Set") // its value needs room
	for name, change := range changes {
		cfg := taggedConfig()
		get(t, b.fleet(t, 1, cfg)[0], "k")
		must(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
		must(t, change(cfg))
		must(t, admin.ConfigSet(t.Context(), "maxmemory", "0").Err())
		equal(t, "value after "+name, get(t, b.fleet(t, 1, cfg)[0], "k"), "k#2")
	}
}
