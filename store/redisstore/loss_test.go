package redisstore_test

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
)

// losses tries again while the client finds its way back to a restarted server.
func (h handle) losses(keys ...string) (losses []store.Loss) {
	h.tb.Helper()
	eventually(h.tb, "the store tells its losses", func() bool {
		var err error
		losses, err = h.Losses(within(h.tb, patience), store.Query{Cache: cache, Keys: keys})
		return err == nil
	})
	return losses
}

// wantLoss checks that the next call knows of the loss that lose causes, and that
// later calls report the same one.
func (h handle) wantLoss(lose func()) store.Loss {
	h.tb.Helper()
	h.losses("k")
	before := time.Now()
	lose()
	after := time.Now()
	loss := h.losses("k")[0]
	if loss.Noticed.Before(before) || loss.After.IsZero() || loss.After.After(after) {
		h.tb.Fatalf("loss = %+v, want one between %v and %v", loss, before, after)
	}
	if again := h.losses("k")[0]; again != loss {
		h.tb.Errorf("the loss became %+v, from %+v", again, loss)
	}
	return loss
}

func (h handle) wantNoLoss(change func()) {
	h.tb.Helper()
	before := h.losses("k")[0]
	change()
	if loss := h.losses("k")[0]; loss.Noticed.After(before.Noticed) {
		h.tb.Errorf("loss = %+v, want no new one", loss)
	}
}

func command(t *testing.T, server *testserver.Server, words ...any) func() {
	return func() { must(t, server.Client().Do(t.Context(), words...).Err()) }
}

func evictAll(t *testing.T, server *testserver.Server) func() {
	return func() {
		admin := server.Client()
		must(t, admin.ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lru").Err())
		must(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
		eventually(t, "every key is evicted", func() bool { return admin.DBSize(t.Context()).Val() == 0 })
		must(t, admin.ConfigSet(t.Context(), "maxmemory", "0").Err())
	}
}

func TestOnlyARestartOrAFlushIsALoss(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	h := open(t, server.URL())
	if loss := h.losses("k")[0]; loss != (store.Loss{}) {
		t.Errorf("a new store reports %+v", loss)
	}
	if ttl := server.Client().PTTL(t.Context(), "herdless:!generation:0").Val(); ttl <= 0 {
		t.Errorf("the generation key's TTL is %v", ttl)
	}
	h.wantNoLoss(evictAll(t, server))
	h.wantNoLoss(func() { must(t, h.clear(nil)) })
	h.wantNoLoss(command(t, server, "del", "herdless:!generation:0"))
	h.wantNoLoss(command(t, server, "script", "flush"))
	h.wantLoss(command(t, server, "flushall"))
	h.wantLoss(command(t, server, "flushdb", "async"))
	h.wantNoLoss(evictAll(t, server))
	h.wantLoss(func() { // as on a server that is always full
		evictAll(t, server)()
		command(t, server, "flushall")()
	})
	h.wantLoss(server.Restart)
	h.wantLoss(func() {
		server.Restart()
		open(t, server.URL()).losses("k") // another instance is there first
	})
	h.wantNoLoss(func() {
		other := redis.NewClient(&redis.Options{Addr: server.Addr, DB: 1})
		defer other.Close()
		must(t, other.FlushDB(t.Context()).Err())
	})
}

func TestAFullServerCanProveItsLoss(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t, "--maxmemory", "1")
	open(t, server.URL()).wantLoss(server.Restart)
}

func TestALossAfterAnOutageIsDatedByTheUptime(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	var killed time.Time
	loss := open(t, server.URL()).wantLoss(func() {
		server.Kill()
		killed = time.Now()
		time.Sleep(3 * time.Second)
		server.Restart()
	})
	if loss.After.Before(killed) {
		t.Errorf("the loss is dated %v before the outage", killed.Sub(loss.After))
	}
}

func TestWithoutINFOOnlyARestartIsProved(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t, testserver.AllChannels(t, "--user", "plain", "on", ">secret", "~*", "+@all", "-info")...)
	h := open(t, "redis://plain:secret@"+server.Addr)
	h.wantNoLoss(evictAll(t, server))
	h.wantNoLoss(command(t, server, "flushall"))
	h.wantLoss(server.Restart)
	h.wantNoLoss(evictAll(t, server))
	h.wantLoss(server.Restart)
	wantNoDenials(t, server) // INFO was refused before the restart, and not asked again
}

func TestAnIdleSubscriberIsToldOfAFlush(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	grantDocumentedACL(t, server)
	h := open(t, "redis://herdless:secret@"+server.Addr)
	e := h.listen(cache)
	e.await(store.Listening, "")
	h.losses("k")
	command(t, server, "flushall")()
	e.await(store.Deaf, "")
	e.await(store.Listening, "")
	if h.losses("k")[0].Noticed.IsZero() {
		t.Error("no loss is reported")
	}
	wantNoDenials(t, server)
}

func TestConcurrentCallsShareTheCheckOfALoss(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	var checks atomic.Int32
	client.AddHook(hook(func(cmd redis.Cmder) error {
		if cmd.Name() == "eval" {
			checks.Add(1)
		}
		return nil
	}))
	h := wrap(t, client)
	h.losses("k")
	command(t, server, "flushall")()
	checks.Store(0)
	var callers sync.WaitGroup
	for _, key := range numbered("k", 500) {
		callers.Go(func() {
			losses, err := h.Losses(t.Context(), store.Query{Cache: cache, Keys: []string{key}})
			if err != nil || losses[0].Noticed.IsZero() {
				t.Errorf("losses = %v, %v", losses, err)
			}
		})
	}
	callers.Wait()
	if n := checks.Load(); n > 2 {
		t.Errorf("%d checks, want at most 2", n)
	}
}

func TestWaitingForAnothersHungCheckEndsInSilence(t *testing.T) {
	t.Parallel()
	testserver.NeedRedis(t, 6, 2, "CLIENT PAUSE WRITE")
	server := testserver.Redis(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	var checks atomic.Int32
	client.AddHook(hook(func(cmd redis.Cmder) error {
		if cmd.Name() == "eval" {
			checks.Add(1)
		}
		return nil
	}))
	h, q := wrap(t, client), store.Query{Cache: cache, Keys: []string{"k"}}
	command(t, server, "client", "pause", 2*patience.Milliseconds(), "write")()

	// As a subscription's, this check has only a deadline.
	var first sync.WaitGroup
	first.Go(func() { _, _ = h.Losses(within(t, 2*patience), q) })
	eventually(t, "the check has begun", func() bool { return checks.Load() > 0 })
	_, err := h.Losses(patient(t), q)
	wantSilence(t, err)
	command(t, server, "client", "unpause")()
	first.Wait()
}

func TestUnderSentinelARestartIsALossAndAFailoverIsNone(t *testing.T) {
	t.Parallel()
	group := testserver.Sentinel(t)
	h := open(t, group.URL())
	h.wantLoss(command(t, group.Primary, "flushall"))
	generation := func(s *testserver.Server) string { return s.Client().Get(t.Context(), "herdless:!generation:0").Val() }
	eventually(t, "the generation is replicated", func() bool { return generation(group.Replica) == generation(group.Primary) })
	e := h.listen(cache)
	e.await(store.Listening, "")
	h.wantNoLoss(func() {
		group.Failover()
		group.Replica.Kill()
		e.await(store.Deaf, "")
		e.await(store.Listening, "")
	})
	h.wantLoss(group.Primary.Restart)
}

func clusterLosesOneShard(t *testing.T, cluster *testserver.RedisCluster) {
	h, keys := open(t, cluster.URL()), numbered("k", 60)
	h.losses(keys...)
	wantLostOn := func(shard int, since time.Time) {
		t.Helper()
		for i, loss := range h.losses(keys...) {
			if owner := cluster.Owner(cluster.Slot("herdless:c:" + keys[i])); loss.Noticed.After(since) != (owner == shard) {
				t.Errorf("%s on shard %d has the loss %+v; shard %d was flushed", keys[i], owner, loss, shard)
			}
		}
	}
	began := time.Now()
	for _, key := range cluster.Primaries[0].Client().Keys(t.Context(), "*").Val() {
		if strings.HasPrefix(key, "herdless:!generation:") {
			cluster.MoveSlot(cluster.Slot(key), 1)
			wantLostOn(-1, began)
			cluster.MoveSlot(cluster.Slot(key), 0)
		}
	}
	h = open(t, cluster.URL())
	h.losses(keys...)
	for shard, server := range cluster.Primaries {
		began = time.Now()
		command(t, server, "flushall")()
		wantLostOn(shard, began)
	}
}
