package testserver_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/internal/rig/testserver"
)

func TestProxyDelaysLimitsAndCountsBytes(t *testing.T) {
	server := testserver.Redis(t)
	value := strings.Repeat("v", 500_000)
	if err := server.Client().Set(t.Context(), "k", value, 0).Err(); err != nil {
		t.Fatal(err)
	}
	proxy := testserver.NewProxy(t, server)
	client := redis.NewClient(&redis.Options{Addr: proxy.Addr})
	defer client.Close()

	proxy.SetNetwork(testserver.Network{Delay: 25 * time.Millisecond})
	began := time.Now()
	if err := client.Ping(t.Context()).Err(); err != nil || time.Since(began) < 50*time.Millisecond {
		t.Errorf("a round trip took %v, with error %v; want at least 50ms", time.Since(began), err)
	}

	proxy.SetNetwork(testserver.Network{Bandwidth: 80 * testserver.Megabit})
	began = time.Now()
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			if got, err := client.Get(t.Context(), "k").Result(); got != value {
				t.Errorf("got %d bytes, with error %v; want the value", len(got), err)
			}
		})
	}
	readers.Wait()
	if took := time.Since(began); took < 190*time.Millisecond {
		t.Errorf("2 MB took %v at 10 MB/s, so the connections do not share the bandwidth", took)
	}
	if up, down := proxy.Bytes(); up == 0 || up > 10_000 || down < 2_000_000 || down > 2_010_000 {
		t.Errorf("counted %d bytes up and %d down; want a few, and 2 MB", up, down)
	}
}
