package memcachestore_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/storetest"
)

// twemproxy starts the proxy in front of two new servers.
func twemproxy(t *testing.T) *testserver.Server {
	t.Helper()
	binary, a, b := testserver.Binary(t, "nutcracker"), testserver.Memcached(t), testserver.Memcached(t)
	return testserver.Start(t, testserver.Spec{
		Scheme: "memcached",
		Command: func(port int, dir string) *exec.Cmd {
			config := filepath.Join(dir, "nutcracker.yml")
			must(t, os.WriteFile(config, fmt.Appendf(nil, "pool:\n  listen: 127.0.0.1:%d\n  servers:\n  - %s:1\n  - %s:1\n", port, a.Addr, b.Addr), 0o600))
			return exec.Command(binary, "-c", config, "-a", "127.0.0.1", "-s", strconv.Itoa(testserver.FreePort(t)))
		},
	})
}

func TestConformanceBehindTwemproxy(t *testing.T) {
	t.Parallel()
	proxy := twemproxy(t)
	storetest.Run(t, func(t *testing.T) store.Store { return open(t, proxy.URL()) })
}

func TestInvalidationAndOversizeValueBehindTwemproxy(t *testing.T) {
	t.Parallel()
	proxy := twemproxy(t)
	a, b := instance(t, proxy, "a", patience), instance(t, proxy, "b", patience)
	get(t, a, "k")
	must(t, a.Invalidate(t.Context(), "k"))
	if get(t, b, "k") != "b" {
		t.Error("the value outlives its invalidation")
	}
	if got := put(t, open(t, proxy.URL()), "large", "", make([]byte, 2<<20)); got != store.TooLarge {
		t.Errorf("a value over the limit has the status %v, want TooLarge", got)
	}
}
