package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
)

// calls returns each of a store's calls.
func calls(h handle) map[string]func(context.Context) error {
	return map[string]func(context.Context) error{
		"Read": func(ctx context.Context) error {
			_, err := h.Read(ctx, store.Query{Cache: cache, Keys: []string{"k"}})
			return err
		},
		"Apply": func(ctx context.Context) error {
			_, err := h.Apply(ctx, store.Batch{Cache: cache, Steps: []store.Step{remove("other")}})
			return err
		},
		"Clear": func(ctx context.Context) error {
			_, err := h.Clear(ctx, store.Sweep{Cache: "other"})
			return err
		},
		"Leases": func(ctx context.Context) error {
			_, err := h.Leases(ctx, cache)
			return err
		},
	}
}

// wantDeadlinesKept makes each call, alone and then all at once, on a frozen
// server. The clients' own timeouts are longer than the test waits.
func wantDeadlinesKept(t *testing.T, h handle) {
	t.Helper()
	check := func(name string, call func(context.Context) error) {
		returned := make(chan error, 1)
		ctx := within(t, 20*time.Millisecond)
		go func() { returned <- call(ctx) }()
		select {
		case err := <-returned:
			if !errors.Is(err, context.DeadlineExceeded) || !strings.HasPrefix(err.Error(), "herdless: ") {
				t.Errorf("%s: %v, want the context's error", name, err)
			}
		case <-time.After(patience):
			t.Errorf("%s did not return", name)
		}
	}
	for name, call := range calls(h) {
		check(name, call)
	}
	var together sync.WaitGroup
	for name, call := range calls(h) {
		together.Go(func() { check(name, call) })
	}
	together.Wait()
}

type embedded struct{ *redis.Client }

func TestCallsReturnByTheirDeadlineOnAFrozenServer(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	client := func(timeout time.Duration) *redis.Client {
		return redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: timeout, WriteTimeout: timeout})
	}
	open(t, server.URL()).put("v", "k")
	for name, h := range map[string]handle{
		"opened":         open(t, server.URL()),
		"long timeouts":  wrap(t, client(time.Hour)),
		"no timeouts":    wrap(t, client(-1)),
		"no deadlines":   wrap(t, client(-2)),
		"wrapped client": wrap(t, embedded{client(time.Hour)}),
	} {
		t.Run(name, func(t *testing.T) {
			h.wantData("k", "v")
			server.Freeze()
			wantDeadlinesKept(t, h)
			server.Thaw()
			h.wantData("k", "v")
		})
	}
}

func TestALongFreezeCostsBoundedGoroutines(t *testing.T) {
	server := testserver.Redis(t)
	h := wrap(t, redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -2, WriteTimeout: -2, PoolSize: 500}))
	h.put("v", "k")
	before := runtime.NumGoroutine()
	server.Freeze()
	var callers sync.WaitGroup
	for range 10 {
		for _, call := range calls(h) {
			callers.Go(func() {
				for range 50 {
					if call(within(t, 5*time.Millisecond)) == nil {
						t.Error("a call succeeded on a frozen server")
					}
				}
			})
		}
	}
	callers.Wait()
	eventually(t, "2,000 calls have left at most 50 goroutines", func() bool { return runtime.NumGoroutine() <= before+50 })
	server.Thaw()
	h.wantData("k", "v")
	eventually(t, "those have ended", func() bool { return runtime.NumGoroutine() <= before })
}

func TestStuckConnectionsDoNotHoldUpOtherCalls(t *testing.T) {
	t.Parallel()
	client := redis.NewClient(&redis.Options{Addr: testserver.Redis(t).Addr, PoolSize: 20})
	stuck, release := make(chan struct{}), make(chan struct{})
	client.AddHook(hook(func(cmd redis.Cmder) error {
		if strings.Contains(cmd.String(), "stuck") {
			stuck <- struct{}{}
			<-release
		}
		return nil
	}))
	h := wrap(t, client)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer close(release)
	for range 5 {
		callers.Go(func() { _, _ = h.tryRead("stuck") })
		<-stuck
	}
	h.put("v", "k")
	h.wantData("k", "v")
}

func TestARequestIsNotUsedAfterItsCallGaveUp(t *testing.T) {
	t.Parallel()
	client := testserver.Redis(t).Client()
	ctx, giveUp := context.WithCancel(t.Context())
	overwritten := make(chan struct{})
	client.AddHook(hook(func(cmd redis.Cmder) error {
		if strings.Contains(fmt.Sprint(cmd.Args()...), "original") {
			giveUp()
			<-overwritten
		}
		return nil
	}))
	h := wrap(t, client)
	lease := acquire("k", 0)
	h.done(lease)

	step := commit(lease, "original")
	if _, err := h.Apply(ctx, store.Batch{Cache: cache, Steps: []store.Step{step}}); !errors.Is(err, context.Canceled) {
		t.Errorf("Apply: %v, want it cancelled", err)
	}
	clear(step.Value.Data)
	close(overwritten)
	eventually(t, "the commit lands", func() bool { return h.read("k").Newest() != 0 })
	h.wantData("k", "original")
}

func TestOpensWhileTheServerIsDownAndFollowsRestarts(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	server.Kill()
	h := open(t, server.URL())
	e := h.listen(cache)
	for range 2 {
		e.await(store.Deaf, "")
		for name, call := range calls(h) {
			if err := call(within(t, patience)); !errors.Is(err, syscall.ECONNREFUSED) {
				t.Errorf("%s: %v, want the cause", name, err)
			}
		}
		server.Restart()
		e.await(store.Listening, "")
		h.wantEmpty("k")
		h.put("v", "k")
		e.hears(h)
		server.Kill()
	}
}

func TestRecoversFromABlackHole(t *testing.T) {
	t.Parallel()
	proxy := testserver.NewProxy(t, testserver.Redis(t))
	h := open(t, proxy.URL())
	h.put("v", "k")
	proxy.BlackHole()
	wantDeadlinesKept(t, h)
	proxy.Heal()
	eventually(t, "a read succeeds", func() bool {
		_, err := h.tryRead("k")
		return err == nil
	})
	h.wantData("k", "v")
}

func TestABatchSurvivesFlushedScripts(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	h := open(t, server.URL())
	h.put("v", "warm")
	must(t, server.Client().ScriptFlush(t.Context()).Err())
	h.put("v", "a", "b", "c")
	h.wantData("c", "v")
}

func TestAStepWhoseReplyIsLostIsStillDone(t *testing.T) {
	t.Parallel()
	proxy := testserver.NewProxy(t, testserver.Redis(t))
	h := open(t, proxy.URL())
	h.put("v", "warm")
	lease := acquire("k", 0)
	for i, step := range []store.Step{lease, commit(lease, "v")} {
		proxy.DropReply("evalsha")
		h.done(step)
		if proxy.Dropped() != i+1 {
			t.Fatal("the reply was not dropped")
		}
	}
	if r := h.read("k"); len(r.Values) != 1 || r.Lease.Token != 0 {
		t.Errorf("record = %+v, want one value and no lease", r.Record)
	}
}

func TestInvalidationsWorkWhenMemoryIsFull(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	h := open(t, server.URL())
	h.put("v", "deleted", "announced", "expired", "seized", "cleared")
	h.put(strings.Repeat("v", 1<<16), "large")
	held, committed := acquire("held", 0), acquire("committed", 0)
	h.done(held, committed, store.Step{Op: store.Pin, Key: "tag", Token: token(), TTL: time.Hour})
	mark := h.read("tag").Mark.ID
	e := h.listen(cache)
	e.await(store.Listening, "")
	must(t, server.Client().ConfigSet(t.Context(), "maxmemory", "1").Err())

	large := acquire("large", h.read("large").Newest())
	for _, step := range []store.Step{acquire("new", 0), large, commit(committed, "v")} {
		if _, err := h.tryApply(step); err == nil || !strings.Contains(err.Error(), "OOM") {
			t.Errorf("op %d on %q: %v, want the server's refusal", step.Op, step.Key, err)
		}
	}
	h.done(
		remove("deleted"),
		store.Step{Op: store.Delete, Key: "announced", Announce: time.Hour},
		store.Step{Op: store.Expire, Key: "expired"},
		store.Step{Op: store.Expire, Key: "large"},
		store.Step{Op: store.Seize, Key: "seized", Token: token(), TTL: time.Hour},
		store.Step{Op: store.Renew, Key: "held", Token: held.Token, TTL: time.Hour},
		store.Step{Op: store.Release, Key: "committed", Token: committed.Token},
		store.Step{Op: store.Tick, Key: "counter", Token: token(), TTL: time.Hour},
		store.Step{Op: store.Date, Key: "tag", Token: mark, Stamp: store.Stamp{Epoch: 1, Count: 2}},
	)
	h.wantEmpty("deleted")
	if r := h.read("expired"); r.Values[0].Expires.After(r.Now) {
		t.Error("the value is still fresh")
	}
	e.hears(h)
	must(t, h.clear(nil))
	h.wantEmpty("cleared")
	if r := h.read("announced"); r.Values != nil || r.Announced.IsZero() {
		t.Errorf("record = %+v, want only the announcement", r.Record)
	}
}

func TestEvictionRevokesALease(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t, "--maxmemory-policy", "volatile-lru")
	h, admin := open(t, server.URL()), server.Client()
	lease := acquire("k", 0)
	h.done(lease)
	must(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
	eventually(t, "the record is evicted", func() bool { return admin.DBSize(t.Context()).Val() == 0 })
	must(t, admin.ConfigSet(t.Context(), "maxmemory", "0").Err())
	if results, err := h.tryApply(commit(lease, "v")); err != nil || results[0].Status != store.Lost {
		t.Errorf("Commit = %+v, %v; want Lost", results, err)
	}
}

func TestARefusalIsNeverReadAsAMiss(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t, "--requirepass", "right")
	hooked := server.Client()
	hooked.AddHook(hook(func(redis.Cmder) error { return errors.New("vetoed") }))
	for cause, h := range map[string]handle{
		"NOAUTH":    open(t, server.URL()),
		"WRONGPASS": open(t, "redis://:wrong@"+server.Addr),
		"vetoed":    wrap(t, hooked),
	} {
		for name, call := range calls(h) {
			if err := call(within(t, patience)); err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%s: %v, want %s", name, err, cause)
			}
		}
	}
}
