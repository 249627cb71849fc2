package memcachestore_test

// A server that is slow, busy or frozen. These tests are not parallel, as each
// keeps the machine busy. HERDLESS_FULL_SIZE runs them at their full sizes.

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/herdless/herdless"
	coord "github.com/herdless/herdless/internal/coord/patience"
	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memcachestore"
)

func sized[T any](quick, full T) T {
	if os.Getenv("HERDLESS_FULL_SIZE") != "" {
		return full
	}
	return quick
}

// fleet is caches that each have a store of their own, and one origin.
type fleet struct {
	caches []*herdless.Cache[string, string]
	loads  atomic.Int64 // of keys
}

func newFleet(t *testing.T, url string, instances, valueSize int, opts ...memcachestore.Option) *fleet {
	f, value := &fleet{}, strings.Repeat("v", valueSize)
	for range instances {
		c, err := herdless.New(herdless.Config[string, string]{
			Name: cache, Store: open(t, url, opts...), TTL: time.Hour, MaxEntries: 200_000, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
			// A busy test machine needs more time in all, but no more silence.
			MaxStoreWait: sized(patience, 0), LeaseTTL: sized(10*time.Second, 0),
			LoadMany: func(_ context.Context, keys []string) (map[string]string, error) {
				f.loads.Add(int64(len(keys)))
				time.Sleep(20 * time.Millisecond)
				values := map[string]string{}
				for _, key := range keys {
					values[key] = value
				}
				return values, nil
			},
		})
		must(t, err)
		t.Cleanup(func() { must(t, c.Close(context.Background())) })
		f.caches = append(f.caches, c)
	}
	return f
}

// herd has one caller for each key on every instance, all at once.
func (f *fleet) herd(t *testing.T, keys []string) {
	var wg sync.WaitGroup
	for _, key := range keys {
		for _, c := range f.caches {
			wg.Go(func() {
				if _, err := c.Get(t.Context(), key); err != nil {
					t.Error(err)
				}
			})
		}
	}
	wg.Wait()
}

func (f *fleet) wantLoads(t *testing.T, atMost int) {
	t.Helper()
	var errs, takeovers uint64
	for _, c := range f.caches {
		stats := c.Stats()
		errs, takeovers = errs+stats.StoreErrors, takeovers+stats.Takeovers
	}
	t.Logf("%d loads, %d store errors and %d takeovers", f.loads.Load(), errs, takeovers)
	if f.loads.Load() > int64(atMost) {
		t.Errorf("want at most %d loads", atMost)
	}
}

func numbered(n int) (keys []string) {
	for i := range n {
		keys = append(keys, strconv.Itoa(i))
	}
	return keys
}

func behind(t *testing.T, network testserver.Network) *testserver.Proxy {
	relay := testserver.NewProxy(t, testserver.Memcached(t, "-I", "8m", "-m", "256"))
	relay.SetNetwork(network)
	return relay
}

func TestALargeColdValueLoadsOnce(t *testing.T) {
	relay := behind(t, testserver.Network{Bandwidth: sized[int](8e6, 125e6)})
	f := newFleet(t, relay.URL(), 10, sized[int](1e6, 4e6))
	f.herd(t, numbered(1))
	f.wantLoads(t, 1)
}

func TestAValueThatTakesLongToMoveIsSharedAndInvalidated(t *testing.T) {
	relay := behind(t, testserver.Network{Bandwidth: sized[int](2e6, 12.5e6)})
	f := newFleet(t, relay.URL(), 3, sized(1<<20, 6<<20))
	get(t, f.caches[0], "k")
	get(t, f.caches[1], "k")
	f.wantLoads(t, 1)
	must(t, f.caches[1].Invalidate(t.Context(), "k"))
	get(t, f.caches[2], "k")
	if n := f.loads.Load(); n != 2 {
		t.Errorf("%d loads after an invalidation, want 2", n)
	}
}

func TestAWideBatchIsNotLoadedAgain(t *testing.T) {
	keys := numbered(sized(2000, 100_000))
	f := newFleet(t, behind(t, testserver.Network{Delay: sized(5*time.Millisecond, 0)}).URL(), 2, 20)
	for _, c := range f.caches {
		_, err := c.GetMany(t.Context(), keys)
		must(t, err)
	}
	f.wantLoads(t, len(keys))
}

func TestAColdFleetLoadsEachKeyOnce(t *testing.T) {
	keys := numbered(sized(100, 500))
	f := newFleet(t, testserver.Memcached(t).URL(), 10, 100)
	f.herd(t, keys)
	f.wantLoads(t, len(keys)*105/100)
}

func TestADistantServerLoadsEachKeyOnce(t *testing.T) {
	trip := sized(100*time.Millisecond, 150*time.Millisecond)
	// The relay accepts a connection at once, which a distant server would not.
	handshake := memcachestore.WithDialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		time.Sleep(trip)
		return new(net.Dialer).DialContext(ctx, network, addr)
	})
	keys := numbered(sized(3, 20))
	f := newFleet(t, behind(t, testserver.Network{Delay: trip / 2}).URL(), 10, 100, handshake)
	f.herd(t, keys)
	f.wantLoads(t, len(keys))
}

func TestADistantTLSHandshakeIsNoSilenceButAFrozenOneIs(t *testing.T) {
	server := testserver.MemcachedTLS(t)
	// In quick runs both are longer, so that a busy machine is not taken for silence.
	silence := sized(time.Second, 250*time.Millisecond)
	network := testserver.Network{Delay: sized(260*time.Millisecond, 75*time.Millisecond)}
	relay := testserver.NewProxy(t, server)
	relay.SetNetwork(network)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	s := open(t, relay.URL(), memcachestore.WithDialer(testserver.DistantTLS(network).DialContext))
	_, err := s.Clear(&coord.Context{Context: ctx, Silence: silence}, store.Sweep{Cache: cache})
	must(t, err)

	server.Freeze()
	s = open(t, server.URL(), memcachestore.WithDialer(testserver.DistantTLS(testserver.Network{}).DialContext))
	wantSilence(t, server, func(ctx context.Context) error {
		_, err := s.Clear(ctx, store.Sweep{Cache: cache})
		return err
	})
}

// wantSilence makes many calls at once, each of which has a minute unless it
// finds its server silent.
func wantSilence(t *testing.T, server *testserver.Server, call func(ctx context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var wg sync.WaitGroup
	for range 40 {
		wg.Go(func() {
			err := call(&coord.Context{Context: ctx, Silence: 250 * time.Millisecond})
			if !errors.Is(err, coord.ErrSilent) || !strings.Contains(err.Error(), server.Addr) {
				t.Errorf("got %v, want the silence of %s", err, server.Addr)
			}
		})
	}
	began := time.Now()
	wg.Wait()
	t.Logf("the calls ended after %v", time.Since(began))
}

func TestOneFrozenServerOfSeveralIsSilent(t *testing.T) {
	alive, frozen := testserver.Memcached(t), testserver.Memcached(t)
	s, keys := open(t, alive.URL()+","+frozen.Addr), numbered(40)
	fill(t, s, "", len(keys), nil)
	frozen.Freeze()
	wantSilence(t, frozen, func(ctx context.Context) error {
		_, err := s.Read(ctx, store.Query{Cache: cache, Keys: keys})
		return err
	})
	wantSilence(t, frozen, func(ctx context.Context) error {
		_, err := s.Clear(ctx, store.Sweep{Cache: cache})
		return err
	})
}

// losesWrites is a socket on which only reads reach the server.
type losesWrites struct{ net.Conn }

func (c losesWrites) Write(b []byte) (int, error) {
	if !strings.HasPrefix(string(b), "gets ") {
		return len(b), nil
	}
	return c.Conn.Write(b)
}

func TestAnsweredReadsDoNotHideHungWrites(t *testing.T) {
	server := testserver.Memcached(t)
	s := open(t, server.URL(), memcachestore.WithDialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		socket, err := new(net.Dialer).DialContext(ctx, network, addr)
		return losesWrites{socket}, err
	}))
	ctx, stop := context.WithTimeout(t.Context(), patience)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer stop()
	reader.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			_, _ = s.Read(ctx, store.Query{Cache: cache, Keys: []string{"k"}})
		}
	})
	for _, step := range []store.Step{acquire("k", 0), {Op: store.Tick, Key: "counter", Token: token(), TTL: time.Hour}} {
		wantSilence(t, server, func(ctx context.Context) error {
			_, err := s.Apply(ctx, store.Batch{Cache: cache, Steps: []store.Step{step}})
			return err
		})
	}
}

func TestLargeUploadsLeaveConnectionsForSmallCalls(t *testing.T) {
	const conns = 4
	uploading, finish := make(chan struct{}, 2*conns), make(chan struct{})
	var holding atomic.Bool
	s := open(t, testserver.Memcached(t).URL(), memcachestore.WithMaxConns(conns), tap(func(command string) {
		if isWrite(command) && holding.Load() {
			uploading <- struct{}{}
			<-finish
		}
	}))
	var commits []store.Step
	for _, key := range numbered(2 * conns) {
		commits = append(commits, commit(key, lease(t, s, key), "", make([]byte, 100<<10)))
	}
	holding.Store(true)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer close(finish)
	for _, step := range commits {
		wg.Go(func() {
			if _, err := tryApply(s, step); err != nil {
				t.Error(err)
			}
		})
	}
	<-uploading
	for range 50 {
		read(t, s, "small")
	}
}

func TestSmallWritesOfABatchShareARoundTrip(t *testing.T) {
	sent := 0
	s := open(t, testserver.Memcached(t).URL(), tap(func(string) { sent++ }))
	lease(t, s, "first") // begins the generation
	sent = 0
	fill(t, s, "", 20, nil)
	if sent != 4 {
		t.Errorf("two batches were sent in %d parts, want a read and a write for each", sent)
	}
}

func TestABatchThatLosesTheRaceForTheGenerationLosesItOnce(t *testing.T) {
	server, sent := testserver.Memcached(t), 0
	rival := open(t, server.URL())
	s := open(t, server.URL(), tap(func(string) {
		sent++
		if sent == 2 { // after its read
			apply(t, rival, store.Step{Op: store.Pin, Key: "rival", Token: token(), TTL: 24 * time.Hour})
		}
	}))
	fill(t, s, "", 20, nil)
	if sent != 6 {
		t.Errorf("two batches were sent in %d parts, want a read and a write for each, and two for the race", sent)
	}
}
