package testserver_test

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/internal/rig/testserver"
)

func TestRedisFreezesThawsAndRestartsEmpty(t *testing.T) {
	server := testserver.Redis(t)
	client := server.Client()
	if err := client.Set(t.Context(), "k", "v", 0).Err(); err != nil {
		t.Fatal(err)
	}

	server.Freeze()
	if err := client.WithTimeout(20 * time.Millisecond).Ping(t.Context()).Err(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("PING of a frozen server: %v, want a timeout", err)
	}
	server.Thaw()
	if got, err := client.Get(t.Context(), "k").Result(); got != "v" {
		t.Errorf("GET after a thaw = %q, %v", got, err)
	}

	server.Restart()
	if err := client.Get(t.Context(), "k").Err(); !errors.Is(err, redis.Nil) {
		t.Errorf("GET after a restart: %v, want no value", err)
	}
}
