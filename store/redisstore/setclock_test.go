package redisstore_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/format/keys"
	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
)

// redisWithClock starts a Redis, and returns a function that sets how far its
// wall clock is from the true time.
func redisWithClock(t *testing.T) (*testserver.Server, func(time.Duration)) {
	binary := testserver.Binary(t, "redis-server")
	libraries, err := filepath.Glob("/usr/lib/*/faketime/libfaketime.so.1")
	must(t, err)
	if len(libraries) == 0 {
		testserver.Missing(t, "libfaketime", "install the package faketime")
	}
	file := filepath.Join(t.TempDir(), "offset")
	set := func(offset time.Duration) {
		must(t, os.WriteFile(file+".new", fmt.Appendf(nil, "%+d", offset/time.Second), 0o600))
		must(t, os.Rename(file+".new", file))
	}
	set(0)
	return testserver.Start(t, testserver.Spec{Scheme: "redis", Command: func(port int, dir string) *exec.Cmd {
		cmd := exec.Command(binary, "--bind", "127.0.0.1", "--port", strconv.Itoa(port), "--dir", dir, "--save", "")
		// With libc's malloc first, since jemalloc and libfaketime call each other as they start.
		cmd.Env = append(os.Environ(), "LD_PRELOAD="+libraries[0]+" libc.so.6",
			"FAKETIME_TIMESTAMP_FILE="+file, "FAKETIME_NO_CACHE=1", "DONT_FAKE_MONOTONIC=1")
		return cmd
	}}), set
}

func TestServersClockIsSetBack(t *testing.T) {
	t.Parallel()
	server, setClock := redisWithClock(t)
	var loads atomic.Int32
	instance := func() *herdless.Cache[string, int32] {
		c, err := herdless.New(herdless.Config[string, int32]{
			Name: cache, Store: open(t, server.URL()).Store, TTL: 10 * time.Minute, Beta: herdless.Off,
			Load:         func(context.Context, string) (int32, error) { return loads.Add(1), nil },
			StoreTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
		})
		must(t, err)
		t.Cleanup(func() { must(t, c.Close(context.Background())) })
		return c
	}
	get := func(c *herdless.Cache[string, int32], key string, want int32) time.Duration {
		t.Helper()
		e, err := c.GetEntry(t.Context(), key)
		if err != nil || e.Value != want {
			t.Fatalf("%s is from load %d, %v; want load %d", key, e.Value, err, want)
		}
		return e.Age
	}
	a, b := instance(), instance()
	get(a, "before", 1)
	loaded := time.Now()
	get(b, "other", 2)
	open(t, server.URL()).done(store.Step{Op: store.Acquire, Key: keys.Entry("dead holder"), Token: token(), TTL: 2 * time.Second})
	setClock(-time.Hour)

	get(a, "dead holder", 3)
	if waits := a.Stats().WaitTimeouts; waits != 0 {
		t.Errorf("%d waits timed out, want the lease taken over", waits)
	}
	get(b, "dead holder", 3)
	if least := time.Since(loaded); get(b, "before", 1) < least {
		t.Errorf("a value from before the step is younger than %v", least)
	}
	get(instance(), "before", 4) // it has not seen the step, so it cannot date the value
}
