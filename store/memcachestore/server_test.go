package memcachestore_test

import (
	"context"
	"errors"
	"net"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memcachestore"
)

func TestOpensWhileTheServerIsDown(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t)
	server.Kill()
	s := open(t, server.URL())
	if _, err := tryApply(s, acquire("k", 0)); err == nil || !strings.HasPrefix(err.Error(), "herdless: memcached "+server.Addr) {
		t.Errorf("got %v, want an error that names the server", err)
	}
	server.Restart()
	lease(t, s, "k")
}

func TestIdleConnectionsThatDiedCostNoError(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t)
	s := open(t, server.URL())
	fill(t, s, "", 200, nil)
	server.Restart()
	fill(t, s, "", 200, nil)
}

// Not parallel, as it counts goroutines.
func TestFrozenServerHoldsNoCallPastItsDeadline(t *testing.T) {
	server := testserver.Memcached(t)
	s := open(t, server.URL())
	put(t, s, "k", "", []byte("value"))
	before := runtime.NumGoroutine()

	server.Freeze()
	var wg sync.WaitGroup
	for i := range 150 {
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
			defer cancel()
			var err error
			switch i % 3 {
			case 0:
				_, err = s.Read(ctx, store.Query{Cache: "other", Keys: []string{"k"}})
			case 1:
				_, err = s.Apply(ctx, store.Batch{Cache: "other", Steps: []store.Step{acquire("k", 0)}})
			default:
				_, err = s.Clear(ctx, store.Sweep{Cache: "other"})
			}
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v, want the deadline's error", err)
			}
		})
	}
	wg.Wait()
	for start := time.Now(); runtime.NumGoroutine() > before; time.Sleep(time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("there are %d goroutines, up from %d", runtime.NumGoroutine(), before)
		}
	}

	server.Thaw()
	if got := read(t, s, "k"); len(got.Values) != 1 {
		t.Errorf("after a thaw the record is %+v", got)
	}
}

func TestDeadServerFailsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	alive, dead := testserver.Memcached(t), testserver.Memcached(t)
	s := open(t, alive.URL()+","+dead.Addr)
	dead.Kill()
	failed := 0
	for i := range 200 {
		if _, err := tryApply(s, acquire(strconv.Itoa(i), 0)); err != nil {
			failed++
		}
	}
	if failed < 50 || failed > 150 {
		t.Errorf("%d of 200 keys fail, want about half", failed)
	}
	if _, err := s.Clear(t.Context(), store.Sweep{Cache: cache}); err == nil {
		t.Error("a Clear that missed a server reports no error")
	}
}

// placement returns the server of each of n keys.
func placement(t *testing.T, url string, n int) (servers []string) {
	s := open(t, url, memcachestore.WithDialer(func(_ context.Context, _, addr string) (net.Conn, error) {
		servers = append(servers, strings.TrimSuffix(addr, ":11211"))
		return nil, net.ErrClosed
	}))
	for i := range n {
		_, _ = tryApply(s, acquire(strconv.Itoa(i), 0)) // fails, having shown where it goes
	}
	return servers
}

func TestKeysKeepTheirServers(t *testing.T) {
	three, four := placement(t, "memcached://a,b,c", 1000), placement(t, "memcached://d,c,b,a", 1000)
	if got, want := strings.Join(three[:20], ""), "babbaccaaaabbbbcbbcb"; got != want {
		t.Errorf("keys go to %s, want %s: two versions of a program would not meet", got, want)
	}
	moved := 0
	for i := range three {
		if four[i] == "d" {
			moved++
		} else if four[i] != three[i] {
			t.Fatalf("key %d moves from %s to %s when d joins", i, three[i], four[i])
		}
	}
	if moved < 200 || moved > 300 {
		t.Errorf("%d of 1000 keys move to a fourth server, want about 250", moved)
	}
}

func TestConnectionsAreLimitedAndClosed(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t)
	var dials atomic.Int32
	sockets := make(chan net.Conn, 1000)
	s := open(t, server.URL(), memcachestore.WithMaxConns(3), memcachestore.WithDialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		dials.Add(1)
		socket, err := new(net.Dialer).DialContext(ctx, network, addr)
		sockets <- socket
		return socket, err
	}))
	fill(t, s, "", 500, nil)
	if n := dials.Load(); n > 3 {
		t.Errorf("%d connections were made, want at most 3", n)
	}

	must(t, s.Close())
	if _, err := tryApply(s, acquire("k", 0)); err == nil || !strings.Contains(err.Error(), "closed") {
		t.Errorf("Apply after Close: %v, want an error that says closed", err)
	}
	close(sockets)
	for socket := range sockets {
		if socket.Close() == nil {
			t.Error("Close left a connection open")
		}
	}
}

func TestServerWithoutCASIsNamed(t *testing.T) {
	t.Parallel()
	s := open(t, testserver.Memcached(t, "-C").URL())
	if _, err := tryApply(s, commit("k", lease(t, s, "k"), "", nil)); err == nil || !strings.Contains(err.Error(), "-C") {
		t.Errorf("got %v, want an error that names the flag", err)
	}
}
