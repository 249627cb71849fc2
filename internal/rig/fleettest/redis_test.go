package fleettest

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store/redisstore"
)

const defaultStoreTimeout = 250 * ms

func TestTrafficSurvivesRedisFaults(t *testing.T) {
	// do runs a command, whose words are separated by spaces.
	do := func(tr *traffic, s *testserver.Server, command string) {
		var args []any
		for word := range strings.FieldsSeq(command) {
			args = append(args, word)
		}
		must(tr.t, s.Client().Do(tr.t.Context(), args...).Err())
	}
	for name, fault := range map[string]func(*traffic, *testserver.Server){
		"frozen": func(tr *traffic, s *testserver.Server) {
			s.Freeze()
			tr.continues(30)
			s.Thaw()
		},
		"killed and restarted empty": func(tr *traffic, s *testserver.Server) {
			s.Kill()
			tr.continues(30)
			s.Restart()
		},
		"flushed": func(tr *traffic, s *testserver.Server) {
			for range 10 {
				do(tr, s, "FLUSHALL")
				tr.continues(2)
			}
		},
		"out of memory": func(tr *traffic, s *testserver.Server) {
			do(tr, s, "CONFIG SET maxmemory 1")
			tr.continues(30)
			do(tr, s, "CONFIG SET maxmemory 0")
		},
		"evicting": func(tr *traffic, s *testserver.Server) {
			do(tr, s, "CONFIG SET maxmemory-policy allkeys-random")
			do(tr, s, "CONFIG SET maxmemory 4mb")
			client := s.Client()
			for _, key := range numbered("ballast", 40) {
				client.Set(tr.t.Context(), key, make([]byte, 300<<10), 0)
				tr.continues(1)
			}
			equal(tr.t, "evicted nothing", client.InfoMap(tr.t.Context(), "stats").Item("Stats", "evicted_keys") == "0", false)
			do(tr, s, "CONFIG SET maxmemory 0")
		},
		"writes paused": func(tr *traffic, s *testserver.Server) {
			do(tr, s, "CLIENT PAUSE 60000 WRITE")
			tr.continues(30)
			do(tr, s, "CLIENT UNPAUSE")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if name == "writes paused" {
				testserver.NeedRedis(t, 6, 2, "CLIENT PAUSE WRITE")
			}
			s, tr := testserver.Redis(t), &traffic{t: t}
			tr.run(backend{url: s.URL()}, defaultStoreTimeout, func() { fault(tr, s) })
		})
	}

	// These must go unnoticed.
	strictly := func(name string, setUp func(*traffic) (url string, fault func())) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tr := &traffic{t: t, strict: true}
			url, fault := setUp(tr)
			tr.run(backend{url: url}, 10*time.Second, fault)
		})
	}
	strictly("scripts flushed", func(tr *traffic) (string, func()) {
		s := testserver.Redis(tr.t)
		return s.URL(), func() {
			for range 10 {
				do(tr, s, "SCRIPT FLUSH")
				tr.continues(2)
			}
		}
	})
	strictly("script replies lost", func(tr *traffic) (string, func()) {
		proxy := testserver.NewProxy(tr.t, testserver.Redis(tr.t))
		return proxy.URL(), func() {
			for n := range 15 {
				proxy.DropReply("evalsha")
				eventually(tr.t, "a reply is dropped", func() bool { return proxy.Dropped() > n })
				tr.continues(2)
			}
		}
	})
	strictly("no channel permission", func(tr *traffic) (string, func()) {
		testserver.NeedRedis(tr.t, 6, 2, "denying a channel")
		s := testserver.Redis(tr.t)
		do(tr, s, "ACL SETUSER deaf on >secret ~* resetchannels +@all")
		return "redis://deaf:secret@" + s.Addr, func() { equal(tr.t, "listening", tr.caches[0].Stats().Listening, false) }
	})
	strictly("slot migration", func(tr *traffic) (string, func()) {
		cluster := testserver.Cluster(tr.t)
		return cluster.URL(), func() {
			var row string
			eventually(tr.t, "the row is stored", func() bool {
				for _, s := range cluster.Primaries {
					for _, key := range s.Client().Keys(tr.t.Context(), "*k:row").Val() {
						row = key
					}
				}
				return row != ""
			})
			slot := cluster.Slot(row)
			for range 3 {
				finish := cluster.BeginMove(slot, (cluster.Owner(slot)+1)%3)
				tr.continues(5)
				finish()
				tr.continues(5)
			}
		}
	})

	t.Run("Sentinel failover", func(t *testing.T) {
		t.Parallel()
		group, tr := testserver.Sentinel(t), &traffic{t: t, lossy: true}
		tr.run(backend{url: group.URL()}, defaultStoreTimeout, group.Failover)
	})
}

func TestFrozenRedisCostsOnlyTheFirstMisses(t *testing.T) {
	server := testserver.Redis(t)
	// The client's own settings would have it wait for ever.
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1, WriteTimeout: -1})
	t.Cleanup(func() { _ = client.Close() })
	s := redisstore.New(client)
	t.Cleanup(func() { _ = s.Close() })
	cfg := newConfig(&origin{})
	cfg.Store, cfg.StoreTimeout, cfg.LocalTTL = s, defaultStoreTimeout, herdless.Off
	cfg.TTL, cfg.StaleIfError = ms, time.Hour
	c := newCache(t, cfg)
	get(t, c, "stale")
	time.Sleep(5 * ms)

	server.Freeze()
	equal(t, "stale copy", get(t, c, "stale"), "stale#1")
	paid := 0
	for _, key := range numbered("k", 300) {
		if !c.Stats().StoreDown {
			paid++
		}
		equal(t, "value", get(t, c, key), key+"#1")
	}
	equal(t, "at most 3 misses asked the store", paid <= 3, true)

	// A long outage, with invalidations piling up, leaves nothing behind.
	goroutines := runtime.NumGoroutine()
	for _, key := range numbered("more", 12_000) {
		_ = c.Invalidate(t.Context(), key)
	}
	time.Sleep(time.Second)
	if n, unsent := runtime.NumGoroutine(), c.Stats().Unsent; n > goroutines+10 || unsent > 10_000 {
		t.Errorf("goroutines grew from %d to %d, and %d invalidations are queued", goroutines, n, unsent)
	}
	server.Thaw()
	eventually(t, "the cache has recovered", func() bool { s := c.Stats(); return !s.StoreDown && s.Unsent == 0 && s.Listening })
}

func TestForeignDataIsRepairedByOneLoad(t *testing.T) {
	server := testserver.Redis(t)
	b, client := backend{url: server.URL()}, server.Client()
	for name, spoil := range map[string]func(ctx context.Context, key string) error{
		"text": func(ctx context.Context, key string) error { return client.Set(ctx, key, "hello", 0).Err() },
		"list": func(ctx context.Context, key string) error {
			client.Del(ctx, key)
			return client.LPush(ctx, key, "x").Err()
		},
		"cut short": func(ctx context.Context, key string) error {
			return client.Set(ctx, key, client.GetRange(ctx, key, 0, 90).Val(), 0).Err()
		},
		"extended": func(ctx context.Context, key string) error { return client.Append(ctx, key, "junk").Err() },
	} {
		o := taking(10 * ms)
		cfg := newConfig(o)
		get(t, b.fleet(t, 1, cfg)[0], "k")
		key := client.Keys(t.Context(), "*"+cfg.Name+":*").Val()[0]
		must(t, spoil(t.Context(), key))
		allGot(t, herd(t.Context(), 5, "k", b.fleet(t, 5, cfg)...)(), "k#2")
		equal(t, name+": loads, expires", fmt.Sprint(o.count(), client.TTL(t.Context(), key).Val() > 0), "2 true")
	}
}

type countingHandler struct {
	slog.Handler
	records *atomic.Int32
}

func (h countingHandler) Enabled(context.Context, slog.Level) bool { return true }
func (h countingHandler) WithAttrs([]slog.Attr) slog.Handler       { return h }

func (h countingHandler) Handle(_ context.Context, r slog.Record) error {
	if strings.Contains(r.Message, "not shared") {
		h.records.Add(1)
	}
	return nil
}

func TestValueOverTheLimitIsReturnedButNotShared(t *testing.T) {
	b, big := backend{url: testserver.Redis(t).URL()}, strings.Repeat("x", 16<<20+1)
	var logged atomic.Int32
	cfg := newConfig(nil)
	cfg.Load = func(context.Context, string) (string, error) { return big, nil }
	cfg.Logger = slog.New(countingHandler{slog.DiscardHandler, &logged})
	caches := b.fleet(t, 2, cfg)
	for _, c := range caches {
		e, err := c.GetEntry(t.Context(), "k")
		equal(t, "entry", fmt.Sprint(e.Value == big, e.Source, err), "true origin <nil>")
	}
	equal(t, "counted, logged", fmt.Sprint(caches[0].Stats().Unshared, logged.Load()), "1 1")
}

// tripCounter counts in the client: on the wire, the replies to a long pipeline
// begin before it has all been sent, so it can look like several.
type tripCounter struct{ atomic.Int64 }

func (*tripCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (n *tripCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { n.Add(1); return next(ctx, cmd) }
}

func (n *tripCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { n.Add(1); return next(ctx, cmds) }
}

func TestEveryRedisKeyExpiresAndABatchTakesThreeRoundTrips(t *testing.T) {
	server := testserver.Redis(t)
	client, trips, o := redis.NewClient(&redis.Options{Addr: server.Addr}), &tripCounter{}, &origin{}
	client.AddHook(trips)
	s := redisstore.New(client)
	t.Cleanup(func() { _, _ = s.Close(), client.Close() })
	cfg := newConfig(o)
	cfg.LoadMany, cfg.Store = o.loadMany, s
	c := newCache(t, cfg)
	get(t, c, "connect")
	// The store's own probes can add to a count, but never take from it.
	fewest := int64(1000)
	for _, prefix := range numbered("batch", 6) {
		before := trips.Load()
		_, err := c.GetMany(t.Context(), numbered(prefix, 500))
		must(t, err)
		fewest = min(fewest, trips.Load()-before)
	}
	equal(t, "round trips", fewest, 3)

	must(t, c.Set(t.Context(), "set", "v", herdless.WithTags("a")))
	must(t, c.InvalidateTags(t.Context(), "b"))
	must(t, c.Expire(t.Context(), "set"))
	info := server.Client().InfoMap(t.Context(), "keyspace").Item("Keyspace", "db0")
	var keys, expiring int
	_, err := fmt.Sscanf(info, "keys=%d,expires=%d", &keys, &expiring)
	must(t, err)
	equal(t, "keys that expire", expiring, keys)
}
