package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	silence "github.com/herdless/herdless/internal/coord/patience"
	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
)

const storeTimeout = time.Second // long, so that a busy machine is not taken for silence

// patient returns a context such as a cache gives its store.
func patient(tb testing.TB) context.Context {
	return &silence.Context{Context: within(tb, patience), Silence: storeTimeout}
}

func (h handle) patientRead(keys ...string) ([]store.Snapshot, error) {
	return h.Read(patient(h.tb), store.Query{Cache: cache, Keys: keys})
}

func (h handle) patientApply(steps ...store.Step) error {
	_, err := h.Apply(patient(h.tb), store.Batch{Cache: cache, From: "me", Steps: steps})
	return err
}

// through returns a dialer that reaches each of the servers by a slow proxy.
func through(t *testing.T, n testserver.Network, servers ...*testserver.Server) func(context.Context, string, string) (net.Conn, error) {
	detours := map[string]string{}
	for _, server := range servers {
		detours[server.Addr] = slowProxy(t, server, n).Addr
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		if detour, ok := detours[addr]; ok {
			addr = detour
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
}

func slowProxy(t *testing.T, server *testserver.Server, n testserver.Network) *testserver.Proxy {
	proxy := testserver.NewProxy(t, server)
	proxy.SetNetwork(n)
	return proxy
}

// together runs subtests at once, however few cores there are, as they only wait.
func together(t *testing.T, handles map[string]func(*testing.T) handle, test func(*testing.T, handle, string)) {
	var all sync.WaitGroup
	for name, open := range handles {
		all.Go(func() { t.Run(name, func(t *testing.T) { test(t, open(t), name) }) })
	}
	all.Wait()
}

func TestASlowServerIsWaitedFor(t *testing.T) {
	t.Parallel()
	server, cluster := testserver.Redis(t), testserver.Cluster(t)
	everyClient := func(n testserver.Network, timeout time.Duration) map[string]func(*testing.T) handle {
		lone := func(t *testing.T, obeys bool) *redis.Client {
			return redis.NewClient(&redis.Options{
				Addr: server.Addr, Dialer: through(t, n, server), ReadTimeout: timeout, ContextTimeoutEnabled: obeys,
			})
		}
		return map[string]func(*testing.T) handle{
			"opened":          func(t *testing.T) handle { return open(t, slowProxy(t, server, n).URL()) },
			"user's":          func(t *testing.T) handle { return wrap(t, lone(t, false)) },
			"obeys deadlines": func(t *testing.T) handle { return wrap(t, lone(t, true)) },
			"embedded":        func(t *testing.T) handle { return wrap(t, embedded{lone(t, false)}) },
			"cluster": func(t *testing.T) handle {
				return wrap(t, redis.NewClusterClient(&redis.ClusterOptions{
					Addrs: cluster.Addrs(), Dialer: through(t, n, cluster.Primaries...), ReadTimeout: timeout,
				}))
			},
		}
	}

	// Each transfer outlasts both the limit on silence and the client's own timeout.
	narrow, value := testserver.Network{Bandwidth: 8 * testserver.Megabit}, strings.Repeat("v", 1_300_000)
	together(t, everyClient(narrow, 500*time.Millisecond), func(t *testing.T, h handle, name string) {
		lease := acquire("narrow "+name, 0)
		must(t, h.patientApply(lease))
		must(t, h.patientApply(commit(lease, value)))
		snapshots, err := h.patientRead(lease.Key)
		must(t, err)
		if values := snapshots[0].Values; len(values) != 1 || string(values[0].Data) != value {
			t.Error("the value did not come back")
		}
	})

	// A handshake and a call together outlast the limit on silence.
	distant := testserver.Network{Delay: storeTimeout * 26 / 100}
	together(t, everyClient(distant, 0), func(t *testing.T, h handle, name string) {
		must(t, h.patientApply(acquire("distant "+name, 0)))
	})
}

func TestSilenceEndsACall(t *testing.T) {
	t.Parallel()
	testserver.NeedRedis(t, 6, 2, "CLIENT PAUSE WRITE")
	server := testserver.Redis(t)
	clients := map[string]func(*testing.T) handle{
		"opened": func(t *testing.T) handle { return open(t, server.URL()) },
		"user's": func(t *testing.T) handle { return wrap(t, server.Client()) },
		"no deadlines": func(t *testing.T) handle {
			return wrap(t, redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -2, WriteTimeout: -2}))
		},
	}
	admin := server.Client()
	must(t, admin.Do(t.Context(), "client", "pause", 2*patience.Milliseconds(), "write").Err())
	together(t, clients, func(t *testing.T, h handle, _ string) {
		// Neither answered reads nor the handshakes of other writes are signs of life.
		var writers sync.WaitGroup
		for i := range 8 {
			writers.Go(func() { wantSilence(t, h.patientApply(commit(acquire("k", 0), strings.Repeat("v", i%2<<20)))) })
			time.Sleep(storeTimeout / 5)
			_, err := h.patientRead("k")
			must(t, err)
		}
		writers.Wait()
	})
	must(t, admin.Do(t.Context(), "client", "unpause").Err())

	server.Freeze()
	together(t, clients, func(t *testing.T, h handle, _ string) {
		var callers sync.WaitGroup
		for _, call := range calls(h) {
			callers.Go(func() { wantSilence(t, call(patient(t))) })
		}
		callers.Wait()
	})
}

func wantSilence(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, silence.ErrSilent) {
		t.Errorf("got %v, want the error for silence", err)
	}
}

func TestOneSilentShardEndsOnlyItsOwnCalls(t *testing.T) {
	t.Parallel()
	testserver.NeedRedis(t, 6, 2, "CLIENT PAUSE WRITE")
	cluster := testserver.Cluster(t)
	var keyOn [3]string
	for i := range 100 {
		key := fmt.Sprint("k", i)
		keyOn[cluster.Owner(cluster.Slot("herdless:"+cache+":"+key))] = key
	}
	opened, users := open(t, cluster.URL()), wrap(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()}))
	opened.put("v", keyOn[:]...)
	users.wantData(keyOn[0], "v")
	cluster.Primaries[0].Freeze()
	must(t, cluster.Primaries[1].Client().Do(t.Context(), "client", "pause", patience.Milliseconds(), "write").Err())

	var callers sync.WaitGroup
	for _, h := range []handle{opened, users} {
		for range 20 {
			callers.Go(func() { _, err := h.patientRead(keyOn[2], keyOn[0]); wantSilence(t, err) })
			callers.Go(func() { wantSilence(t, h.patientApply(remove(keyOn[1]))) })
			callers.Go(func() {
				_, err := h.patientRead(keyOn[2])
				if err := errors.Join(err, h.patientApply(remove(keyOn[2]))); err != nil {
					t.Errorf("on the healthy shard: %v", err)
				}
			})
		}
	}
	callers.Wait()
}

func TestLargeValuesDoNotHoldUpSmallCalls(t *testing.T) {
	t.Parallel()
	server, value := testserver.Redis(t), strings.Repeat("v", 1<<20)
	open(t, server.URL()).put(value, "large")
	proxy := slowProxy(t, server, testserver.Network{Bandwidth: 80 * testserver.Megabit})
	client := redis.NewClient(&redis.Options{Addr: proxy.Addr, PoolSize: 20})
	stuck, release := make(chan struct{}, 100), make(chan struct{})
	var holding sync.Map
	client.AddHook(hook(func(cmd redis.Cmder) error {
		args := cmd.Args()
		whole := cmd.Name() == "mget" && strings.Contains(fmt.Sprint(args...), "large")
		if _, hold := holding.Load("on"); hold && (whole || len(args) > 5 && args[5] == value) {
			stuck <- struct{}{}
			<-release
		}
		return nil
	}))
	h := wrap(t, client)
	h.wantData("large", value) // which shows the store that large values are slow here

	holding.Store("on", true)
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() { _, _ = h.tryRead("large") })
		callers.Go(func() { _, _ = h.tryApply(commit(acquire("other", 0), value)) })
	}
	for range 4 {
		<-stuck
	}
	h.put("v", "small")
	h.wantData("small", "v")
	if len(stuck) > 0 {
		t.Errorf("%d large transfers are in flight, want a fifth of the pool", 4+len(stuck))
	}
	proxy.SetNetwork(testserver.Network{})
	close(release)
	callers.Wait()
}

func TestAKnownValueIsNotMoved(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	proxy := testserver.NewProxy(t, server)
	h := open(t, proxy.URL())
	h.put("an older note", "k")
	lease := acquire("k", h.read("k").Newest())
	step := commit(lease, strings.Repeat("v", 1<<20))
	step.Value.Slot = "main"
	h.done(lease)
	h.done(step)
	q := store.Query{Cache: cache, Keys: []string{"k"}, Known: []store.Token{lease.Token}, Slots: []string{"main", ""}}

	_, before := proxy.Bytes()
	snapshots, err := h.Read(patient(t), q)
	must(t, err)
	_, after := proxy.Bytes()
	if v := snapshots[0].Values; len(v) != 2 || v[0].ID != lease.Token || string(v[1].Data) != "an older note" || after-before > 4<<10 {
		t.Errorf("got %d values in %d bytes, want the large one's ID and the note in 4 KiB", len(v), after-before)
	}

	// The script takes a record of the wrong length for empty, so a peek must too.
	must(t, server.Client().Append(t.Context(), "herdless:c:k", "junk").Err())
	snapshots, err = h.Read(patient(t), q)
	must(t, err)
	if len(snapshots[0].Values) > 0 {
		t.Error("a damaged record has values")
	}
}

func TestAPlainClientUsesAClusterOfOneShard(t *testing.T) {
	t.Parallel()
	conforms(t, testserver.OneShard(t).URL())
}

func TestAnErrorWithinAnMGETIsNotAMiss(t *testing.T) {
	t.Parallel()
	client := testserver.Redis(t).Client()
	client.AddHook(failedShard{})
	if _, err := wrap(t, client).tryRead("a", "b"); err == nil || !strings.Contains(err.Error(), "upstream failure") {
		t.Errorf("Read: %v, want the shard's error", err)
	}
}

// failedShard changes the reply to a first read as Envoy does when a shard is down.
type failedShard struct{}

func (failedShard) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (failedShard) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (failedShard) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			if mget, ok := cmd.(*redis.SliceCmd); ok {
				mget.SetVal([]any{nil, errors.New("upstream failure")})
			}
		}
		return err
	}
}
