package redisstore_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	silence "github.com/herdless/herdless/internal/coord/patience"
	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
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
	testserver.Stretch(t, func(scale int) error {
		limit := time.Duration(scale) * storeTimeout
		stores, _ := handshakers(t, testserver.Network{Delay: limit * 26 / 100}) // two round trips outlast it
		var reads errgroup.Group
		for name, open := range stores {
			h, ctx := open(t), &silence.Context{Context: within(t, patience), Silence: limit}
			reads.Go(func() error {
				if _, err := h.Read(ctx, store.Query{Cache: cache, Keys: []string{"k"}}); err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
				return nil
			})
		}
		return reads.Wait()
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
