package fleettest

import (
	"testing"

	"github.com/herdless/herdless/internal/rig/testserver"
)

func TestKilledServerCostsOneLoadForEachInstance(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, ...string) *testserver.Server{
		"redis": testserver.Redis, "memcached": testserver.Memcached,
	} {
		t.Run(name, func(t *testing.T) {
			server, o := start(t), &origin{}
			caches := backend{url: server.URL()}.fleet(t, 3, newConfig(o))
			allGot(t, herd(t.Context(), 5, "old", caches...)(), "old#1")
			for _, c := range caches { // or the first notice could void a load
				eventually(t, "the instance listens", func() bool { return name != "redis" || c.Stats().Listening })
			}
			server.Kill()
			for r := range herd(t.Context(), 5, "new", caches...)() {
				must(t, r.err)
			}
			equal(t, "loads of a new key", o.count()-1, len(caches))
			if caches[0].Invalidate(t.Context(), "old") == nil {
				t.Error("an invalidation returns no error")
			}
		})
	}
}

func TestFullRedisServesItsValuesAndCostsOneLoadForEachInstance(t *testing.T) {
	t.Parallel()
	server, o := testserver.Redis(t), &origin{}
	b, cfg := backend{url: server.URL()}, newConfig(o)
	get(t, b.fleet(t, 1, cfg)[0], "old")
	must(t, server.Client().ConfigSet(t.Context(), "maxmemory", "1").Err())
	caches := b.fleet(t, 3, cfg)
	allGot(t, herd(t.Context(), 5, "old", caches...)(), "old#1")

	// A copy that the store lacks goes at its next check, so each caller asks once.
	onEach(t, caches, getting(t, "new"))
	equal(t, "loads of a new key", o.count()-1, len(caches))
	for _, c := range caches {
		equal(t, "store down", c.Stats().StoreDown, false)
	}
}

func TestMemcachedThatRestartsEmptyCostsOneLoad(t *testing.T) {
	t.Parallel()
	server, o := testserver.Memcached(t), &origin{}
	cfg := newConfig(o)
	cfg.LocalTTL = 50 * ms
	caches := backend{url: server.URL()}.fleet(t, 3, cfg)
	allGot(t, herd(t.Context(), 5, "k", caches...)(), "k#1")
	server.Restart()
	eventually(t, "all have the new value", func() bool {
		return herd(t.Context(), 5, "k", caches...)()[reply{value: "k#2"}] == 5*len(caches)
	})
	equal(t, "loads", o.count(), 2)
}
