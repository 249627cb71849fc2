package redisstore_test

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/internal/rig/testserver"
)

// handshakers returns stores whose dials take several round trips of the network,
// and the servers that they dial first.
func handshakers(t *testing.T, n testserver.Network) (map[string]func(*testing.T) handle, []*testserver.Server) {
	secure, group := testserver.RedisTLS(t), testserver.Sentinel(t)
	relay, dialer := slowProxy(t, secure, n), testserver.DistantTLS(n)
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return dialer.DialContext(ctx, network, relay.Addr)
	}
	return map[string]func(*testing.T) handle{
		"TLS": func(t *testing.T) handle { return open(t, relay.URL()+"?skip_verify=true") },
		"user's TLS": func(t *testing.T) handle {
			return wrap(t, redis.NewClient(&redis.Options{Addr: secure.Addr, TLSConfig: dialer.Config, Dialer: dial, DisableIdentity: true}))
		},
		"Sentinel": func(t *testing.T) handle {
			return open(t, strings.Replace(group.URL(), group.Sentinel.Addr, slowProxy(t, group.Sentinel, n).Addr, 1))
		},
	}, []*testserver.Server{secure, group.Sentinel}
}

func TestADialOfManyRoundTripsIsNoSilence(t *testing.T) {
	t.Parallel()
	// Two round trips outlast the limit on silence.
	stores, _ := handshakers(t, testserver.Network{Delay: storeTimeout * 26 / 100})
	together(t, stores, func(t *testing.T, h handle, _ string) {
		_, err := h.patientRead("k")
		must(t, err)
	})
}

func TestAFrozenHandshakeIsSilence(t *testing.T) {
	t.Parallel()
	stores, servers := handshakers(t, testserver.Network{})
	for _, server := range servers {
		server.Freeze()
	}
	together(t, stores, func(t *testing.T, h handle, _ string) {
		_, err := h.patientRead("k")
		wantSilence(t, err)
	})
}

func TestASentinelThatAnswersDoesNotHideAFrozenPrimary(t *testing.T) {
	t.Parallel()
	group := testserver.Sentinel(t)
	group.NeverFailOver()
	group.Primary.Freeze()
	h, errs := open(t, group.URL()), make(chan error, 8)
	for range cap(errs) { // each dials, and so asks the Sentinel
		go func() { _, err := h.patientRead("k"); errs <- err }()
		time.Sleep(storeTimeout / 10)
	}
	for range cap(errs) {
		wantSilence(t, <-errs)
	}
}
