package redisstore_test

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/redisstore"
)

func numbered(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = prefix + strconv.Itoa(i)
	}
	return keys
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	group := testserver.Sentinel(t)
	grantDocumentedACL(t, group.Primary)
	grantDocumentedACL(t, group.Replica)
	url := strings.Replace(group.URL(), "://", "://herdless:secret@", 1) + "/2"
	t.Run("conforms", func(t *testing.T) { conforms(t, url) })

	t.Run("follows a failover", func(t *testing.T) {
		h := open(t, url)
		e := h.listen(cache)
		e.await(store.Listening, "")
		h.put("old", "before")
		replica := redis.NewClient(&redis.Options{Addr: group.Replica.Addr, DB: 2})
		defer replica.Close()
		eventually(t, "the value is replicated", func() bool { return replica.Exists(t.Context(), "herdless:c:before").Val() == 1 })

		group.Failover()
		e.await(store.Deaf, "")
		e.await(store.Listening, "")
		h.wantData("before", "old")
		h.put("new", "after") // on a server that has never seen the script
		e.hears(open(t, group.Primary.URL()+"/2"))
		open(t, group.Primary.URL()+"/2").wantData("after", "new")
	})
	wantNoDenials(t, group.Primary)
	wantNoDenials(t, group.Replica)
}

// TestCluster shares one Cluster among its subtests, as one is slow to start.
func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t)
	for _, server := range cluster.Primaries {
		grantDocumentedACL(t, server)
	}
	t.Run("conforms with the documented ACL", func(t *testing.T) {
		conforms(t, strings.Replace(cluster.URL(), "://", "://herdless:secret@", 1))
		for _, server := range cluster.Primaries {
			wantNoDenials(t, server)
			must(t, server.Client().FlushAll(t.Context()).Err())
		}
	})
	for _, test := range []struct {
		name string
		run  func(*testing.T, *testserver.RedisCluster)
	}{
		{"keeps deadlines while frozen", frozenCluster},
		{"overwrites foreign data", func(t *testing.T, c *testserver.RedisCluster) {
			overwritesForeignData(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()}))
		}},
		{"reports the loss of one shard, and none for a moved slot", clusterLosesOneShard},
		{"works while a slot moves", trafficDuringMigration},
		{"clears a key that moves behind the scan", clearDuringMigration},
		{"fails a Clear whose client lacks a primary", clearWithAStaleClient},
		{"reads only primaries and follows a failover", clusterWithReplica},
		{"clears a key on a new node or says it cannot", clearDuringScaleOut},
		{"outlives a primary", clusterLosesAPrimary},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, cluster) })
	}
}

func frozenCluster(t *testing.T, cluster *testserver.RedisCluster) {
	client := func() handle {
		return wrap(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), ReadTimeout: time.Hour}))
	}
	used, unused := client(), client()
	used.put("v", "k")
	for _, server := range cluster.Primaries {
		server.Freeze()
	}
	wantDeadlinesKept(t, used)
	wantDeadlinesKept(t, unused)
	for _, server := range cluster.Primaries {
		server.Thaw()
	}
	used.wantData("k", "v")
	unused.wantData("k", "v")
}

func trafficDuringMigration(t *testing.T, cluster *testserver.RedisCluster) {
	h, keys := open(t, cluster.URL()), numbered("{moving}", 4)
	h.put("v", keys...)
	slot := cluster.Slot("moving")
	tick := func(key string) (uint64, error) {
		results, err := h.tryApply(store.Step{Op: store.Tick, Key: key, Token: token(), TTL: time.Hour})
		if err != nil {
			return 0, err
		}
		return results[0].Mark.Stamp.Count, nil
	}

	moving, stop := context.WithTimeout(t.Context(), patience)
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stop()
	for _, key := range keys {
		traffic.Go(func() {
			for want := uint64(1); moving.Err() == nil; want++ {
				if got, err := tick(key); got != want {
					t.Errorf("tick %d of %s = %d, %v", want, key, got, err)
					return
				}
				if got, err := h.tryRead(key); err != nil || got[0].Mark.Stamp.Count != want || got[0].Newest() == 0 {
					t.Errorf("read %d of %s = %+v, %v", want, key, got, err)
					return
				}
			}
		})
	}
	for i := range 3 {
		to := (cluster.Owner(slot) + 1) % 3
		must(t, cluster.Primaries[to].Client().ScriptFlush(t.Context()).Err())
		finish := cluster.BeginMove(slot, to)
		h.put("v", "{moving}new"+strconv.Itoa(i))
		h.wantData(keys[0], "v")
		finish()
	}
}

func clearDuringMigration(t *testing.T, cluster *testserver.RedisCluster) {
	h, addrs := open(t, cluster.URL()), cluster.Addrs()
	first, last := slices.Index(addrs, slices.Min(addrs)), slices.Index(addrs, slices.Max(addrs))
	slot := cluster.Slot("runaway")
	for _, leaveOpen := range []bool{false, true} {
		cluster.MoveSlot(slot, last)
		h.put("v", "{runaway}")
		var finish func()
		must(t, h.clear(func(cursor string) {
			var at struct{ Nodes []string }
			must(t, json.Unmarshal([]byte(cursor), &at))
			if finish != nil || !slices.Equal(at.Nodes, addrs[last:last+1]) {
				return
			}
			finish = cluster.BeginMove(slot, first)
			if !leaveOpen {
				finish()
			}
		}))
		if finish == nil {
			t.Fatal("the slot was not moved")
		}
		h.wantEmpty("{runaway}")
		if leaveOpen {
			finish()
		}
	}
}

func clearWithAStaleClient(t *testing.T, cluster *testserver.RedisCluster) {
	addrs := cluster.Addrs() // the client may reload its slots after this test has ended
	h := wrap(t, redis.NewClusterClient(&redis.ClusterOptions{
		ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
			return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: addrs[0]}}}}, nil
		},
	}))
	if err := h.clear(nil); err == nil || !strings.Contains(err.Error(), "try again") {
		t.Errorf("Clear: %v, want it to fail", err)
	}
}

func clusterWithReplica(t *testing.T, cluster *testserver.RedisCluster) {
	owner := cluster.Owner(cluster.Slot("replicated"))
	replica := cluster.AddReplica(owner)
	h := open(t, cluster.URL())
	h.put("v", "{replicated}")

	// go-redis learns of a replica only once it has a replication offset.
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), ReadOnly: true})
	readOnly, admin := wrap(t, client), replica.Client()
	eventually(t, "the client reads from the replica", func() bool {
		client.ReloadState(t.Context())
		client.StrLen(t.Context(), "{replicated}")
		return commandCounts(t, admin)["strlen"] > 0
	})
	for range 5 {
		readOnly.wantData("{replicated}", "v")
	}
	if n := commandCounts(t, admin)["get"]; n > 0 {
		t.Errorf("the replica served %d reads", n)
	}

	e := h.listen(cache)
	e.await(store.Listening, "")
	cluster.Failover(owner, replica)
	h.wantData("{replicated}", "v")
	h.put("v", "{replicated}new")
	e.hears(h)
	eventually(t, "every node knows of the failover", func() bool { return h.clear(nil) == nil })
	h.wantEmpty("{replicated}")
}

func clearDuringScaleOut(t *testing.T, cluster *testserver.RedisCluster) {
	testserver.NeedRedis(t, 7, 0, "CLUSTER SHARDS")
	newcomer := cluster.AddPrimary()
	// Without CLUSTER SHARDS, a client knows only the nodes that have slots.
	for _, server := range cluster.Primaries {
		must(t, server.Client().Do(t.Context(), "acl", "setuser", "old", "on", ">secret", "~*", "&*", "+@all", "-cluster|shards").Err())
	}
	h, blind := open(t, cluster.URL()), open(t, strings.Replace(cluster.URL(), "://", "://old:secret@", 1))
	h.put("v", "{pioneer}")
	defer cluster.BeginMove(cluster.Slot("pioneer"), newcomer)()
	if err := blind.clear(nil); err == nil || !strings.Contains(err.Error(), "try again") {
		t.Errorf("Clear: %v, want it to fail", err)
	}
	eventually(t, "every node lists the new one", func() bool { return h.clear(nil) == nil })
	h.wantEmpty("{pioneer}")
}

func clusterLosesAPrimary(t *testing.T, cluster *testserver.RedisCluster) {
	owner := cluster.Owner(cluster.Slot("orphaned"))
	h := open(t, cluster.URL())
	h.put("v", "{orphaned}")
	e := h.listen(cache)
	e.await(store.Listening, "")
	cluster.KillPrimary(owner, cluster.AddReplica(owner))

	eventually(t, "the store has found the new primary", func() bool {
		_, err := h.tryRead("{orphaned}")
		return err == nil
	})
	h.wantData("{orphaned}", "v")
	e.hears(h)
	eventually(t, "Clear passes over the dead node", func() bool { return h.clear(nil) == nil })
	h.wantEmpty("{orphaned}")
}

func TestAnUnusableSetUpSaysWhy(t *testing.T) {
	t.Parallel()
	client := testserver.Redis(t).Client()
	closed := wrap(t, client)
	must(t, closed.Close())
	for cause, h := range map[string]handle{
		"redis.Ring":           wrap(t, redis.NewRing(&redis.RingOptions{})),
		"pass a *redis.Client": wrap(t, struct{ redis.UniversalClient }{client}),
		"WithMaxValueSize(0)":  wrap(t, client, redisstore.WithMaxValueSize(0)),
		"closed":               closed,
	} {
		for name, call := range calls(h) {
			if err := call(t.Context()); err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%s: %v, want a mention of %s", name, err, cause)
			}
		}
		h.listen(cache).await(store.Deaf, "")
	}
	if err := client.Ping(t.Context()).Err(); err != nil {
		t.Errorf("Close closed the user's client: %v", err)
	}
	if client.Options().ContextTimeoutEnabled {
		t.Error("New changed the user's options")
	}
}
