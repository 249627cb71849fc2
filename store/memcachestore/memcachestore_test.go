package memcachestore_test

import (
	"testing"

	"github.com/herdless/herdless/internal/testserver"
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
