package memcachestore_test

import (
	"context"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memcachestore"
	"github.com/herdless/herdless/store/storetest"
)

func open(tb testing.TB, url string, opts ...memcachestore.Option) *memcachestore.Store {
	tb.Helper()
	s, err := memcachestore.Open(url, opts...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { s.Close() })
	return s
}

func TestConformance(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t)
	storetest.Run(t, func(t *testing.T) store.Store { return open(t, server.URL()) })
}

func TestConformanceOnSeveralServers(t *testing.T) {
	t.Parallel()
	a, b, c := testserver.Memcached(t), testserver.Memcached(t), testserver.Memcached(t)
	urls := []string{a.URL() + "," + b.Addr + "," + c.Addr, c.URL() + "," + a.Addr + "," + b.Addr}
	storetest.Run(t, func(t *testing.T) store.Store {
		urls[0], urls[1] = urls[1], urls[0] // the order must not matter
		return open(t, urls[0])
	})
}

func TestURLs(t *testing.T) {
	for url, want := range map[string]string{
		"memcached://host":                "host:11211",
		"memcached://host:1/":             "host:1",
		" MEMCACHED://Host:01\n":          "host:1",
		"memcached://host, host:11211":    "host:11211",
		"memcached://[::1]":               "[::1]:11211",
		"memcached://[fe80::1%25eth0]:80": "[fe80::1%eth0]:80",
	} {
		var got []string
		s := open(t, url, memcachestore.WithDialer(func(_ context.Context, _, addr string) (net.Conn, error) {
			got = append(got, addr)
			return nil, net.ErrClosed
		}))
		if _, err := s.Clear(t.Context(), store.Sweep{Cache: cache}); err == nil || len(got) != 1 || got[0] != want {
			t.Errorf("%q dials %q with the error %v, want %q", url, got, err, want)
		}
	}
}

func TestBadURLsAreExplainedWithoutTheirPasswords(t *testing.T) {
	for url, want := range map[string]string{
		"":                             "has the form",
		"host:11211":                   "has the form",
		"redis://:secret@host":         "has the form",
		"memcached://":                 "server 1",
		"memcached://:11211":           "server 1",
		"memcached://a,,b":             "server 2",
		"memcached://a b":              "server 1",
		"memcached://a;b":              "server 1",
		"memcached://::1":              "server 1",
		"memcached://user:secret":      "server 1",
		"memcached://a,b:0":            "port of server 2",
		"memcached://a:65536":          "port of server 1",
		"memcached://user:secret@host": "does not log in",
		"memcached://host/0":           "no path",
		"memcached://host?pass=secret": "no query",
	} {
		_, err := memcachestore.Open(url)
		if err == nil || !strings.HasPrefix(err.Error(), "herdless:") || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("Open(%q): %v, want an error that says %q", url, err, want)
		}
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	for name, opt := range map[string]memcachestore.Option{"WithMaxConns": memcachestore.WithMaxConns(0), "WithDialer": memcachestore.WithDialer(nil)} {
		if _, err := memcachestore.Open("memcached://127.0.0.1", opt); err == nil || !strings.HasPrefix(err.Error(), "herdless: "+name) {
			t.Errorf("got %v, want an error that names %s", err, name)
		}
	}
}

const (
	cache    = "c"
	patience = time.Minute
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func token() store.Token { return store.Token(rand.Uint64() | 1) }

func acquire(key string, seen store.Token) store.Step {
	return store.Step{Op: store.Acquire, Key: key, Token: token(), Seen: seen, TTL: time.Hour}
}

func commit(key string, lease store.Lease, slot string, data []byte) store.Step {
	until := lease.Since.Add(time.Hour)
	return store.Step{Op: store.Commit, Key: key, Token: lease.Token, Value: store.Value{Slot: slot, Expires: until, Until: until, Data: data}}
}

func tryApply(s store.Store, steps ...store.Step) ([]store.Result, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return s.Apply(ctx, store.Batch{Cache: cache, From: strings.Repeat("f", 255), Steps: steps})
}

func apply(tb testing.TB, s store.Store, steps ...store.Step) []store.Result {
	tb.Helper()
	results, err := tryApply(s, steps...)
	must(tb, err)
	return results
}

func lease(tb testing.TB, s store.Store, key string) store.Lease {
	tb.Helper()
	result := apply(tb, s, acquire(key, read(tb, s, key).Newest()))[0]
	if result.Status != store.Done {
		tb.Fatalf("the acquire of %s: %+v", key, result)
	}
	return result.Lease
}

func put(tb testing.TB, s store.Store, key, slot string, data []byte) store.Status {
	tb.Helper()
	return apply(tb, s, commit(key, lease(tb, s, key), slot, data))[0].Status
}

func read(tb testing.TB, s store.Store, key string) store.Record {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	snapshots, err := s.Read(ctx, store.Query{Cache: cache, Keys: []string{key}})
	must(tb, err)
	return snapshots[0].Record
}

// fill gives n new keys a value, in two batches.
func fill(tb testing.TB, s store.Store, prefix string, n int, data []byte) {
	tb.Helper()
	steps := make([]store.Step, n)
	for i := range steps {
		steps[i] = acquire(prefix+strconv.Itoa(i), 0)
	}
	for i, result := range apply(tb, s, steps...) {
		steps[i] = commit(steps[i].Key, result.Lease, "", data)
	}
	apply(tb, s, steps...)
}

// tapped is a socket that shows a test each command before it is sent.
type tapped struct {
	net.Conn
	before func(command string)
}

func (c tapped) Write(b []byte) (int, error) {
	c.before(string(b[:min(len(b), 300)]))
	return c.Conn.Write(b)
}

func tap(before func(command string)) memcachestore.Option {
	return memcachestore.WithDialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return tapped{conn, before}, err
	})
}

func isWrite(command string) bool {
	return strings.HasPrefix(command, "cas herdless:c:") || strings.HasPrefix(command, "add herdless:c:")
}
