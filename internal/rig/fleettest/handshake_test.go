package fleettest

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store/memcachestore"
	"github.com/herdless/herdless/store/redisstore"
)

func TestSlowStoreWithALongHandshake(t *testing.T) {
	if !fullSize {
		t.Skip("the stores' own tests have the quick form of this")
	}
	relay := func(t *testing.T, server *testserver.Server) *testserver.Proxy {
		p := testserver.NewProxy(t, server)
		p.SetNetwork(distant)
		return p
	}
	type opener func() (closingStore, error)
	for name, start := range map[string]func(*testing.T) opener{
		"Redis with TLS": func(t *testing.T) opener {
			url := relay(t, testserver.RedisTLS(t)).URL() + "?skip_verify=true"
			return func() (closingStore, error) { return redisstore.Open(url) }
		},
		"a user's Redis client with TLS": func(t *testing.T) opener {
			addr := relay(t, testserver.RedisTLS(t)).Addr
			return func() (closingStore, error) {
				client := redis.NewClient(&redis.Options{
					Addr: addr, Dialer: testserver.DistantTLS(distant).DialContext, TLSConfig: new(tls.Config),
				})
				t.Cleanup(func() { _ = client.Close() })
				return redisstore.New(client), nil
			}
		},
		"Sentinel": func(t *testing.T) opener {
			group := testserver.Sentinel(t)
			url := strings.Replace(group.URL(), group.Sentinel.Addr, relay(t, group.Sentinel).Addr, 1)
			return func() (closingStore, error) { return redisstore.Open(url) }
		},
		"memcached with TLS": func(t *testing.T) opener {
			url := relay(t, testserver.MemcachedTLS(t)).URL()
			return func() (closingStore, error) {
				return memcachestore.Open(url, memcachestore.WithDialer(testserver.DistantTLS(distant).DialContext))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			open, o := start(t), taking(50*ms)
			cfg := slowConfig(o)
			var caches []*cache
			for range 10 {
				s, err := open()
				must(t, err)
				t.Cleanup(func() { _ = s.Close() })
				cfg.Store = s
				caches = append(caches, newCache(t, cfg))
			}
			must(t, herdsLoadOnce(t, o, caches, 50))
		})
	}
}
