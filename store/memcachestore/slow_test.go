package memcachestore_test

// A server that is slow, busy or frozen. The fleet tests count the loads beside one.

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	coord "github.com/herdless/herdless/internal/coord/patience"
	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memcachestore"
)

func numbered(n int) (keys []string) {
	for i := range n {
		keys = append(keys, strconv.Itoa(i))
	}
	return keys
}

func TestADistantTLSHandshakeIsNoSilenceButAFrozenOneIs(t *testing.T) {
	server := testserver.MemcachedTLS(t)
	testserver.Stretch(t, func(scale int) error {
		silence := time.Duration(scale) * time.Second
		network := testserver.Network{Delay: silence * 26 / 100} // two round trips outlast it
		relay := testserver.NewProxy(t, server)
		relay.SetNetwork(network)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		s := open(t, relay.URL(), memcachestore.WithDialer(testserver.DistantTLS(network).DialContext))
		_, err := s.Clear(&coord.Context{Context: ctx, Silence: silence}, store.Sweep{Cache: cache})
		return err
	})

	server.Freeze()
	s := open(t, server.URL(), memcachestore.WithDialer(testserver.DistantTLS(testserver.Network{}).DialContext))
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
