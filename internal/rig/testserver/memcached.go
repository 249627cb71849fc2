package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
)

// Memcached starts a memcached. The arguments are added to its command line.
func Memcached(tb testing.TB, args ...string) *Server {
	tb.Helper()
	binary := Binary(tb, "memcached")
	return Start(tb, Spec{
		Scheme: "memcached",
		Command: func(port int, _ string) *exec.Cmd {
			line := []string{"-l", "127.0.0.1", "-p", strconv.Itoa(port), "-U", "0", "-t", "2"}
			if os.Geteuid() == 0 {
				// It insists on being told a user. A change of user would
				// stop it from dying with the test binary.
				line = append(line, "-u", "root")
			}
			return exec.Command(binary, append(line, args...)...)
		},
	})
}

// MemcachedTLS is [Memcached] with only TLS on its port.
func MemcachedTLS(tb testing.TB) *Server {
	tb.Helper()
	cert, key := Certificate(tb)
	return Memcached(tb, "-Z", "-o", "ssl_chain_cert="+cert+",ssl_key="+key)
}

// Twemproxy starts that proxy in front of two new memcached servers.
func Twemproxy(tb testing.TB) *Server {
	tb.Helper()
	binary, a, b := Binary(tb, "nutcracker"), Memcached(tb), Memcached(tb)
	return Start(tb, Spec{
		Scheme: "memcached",
		Command: func(port int, dir string) *exec.Cmd {
			config := filepath.Join(dir, "nutcracker.yml")
			pool := fmt.Appendf(nil, "pool:\n  listen: %s\n  servers:\n  - %s:1\n  - %s:1\n", loopback(port), a.Addr, b.Addr)
			if err := os.WriteFile(config, pool, 0o600); err != nil {
				tb.Fatal(err)
			}
			return exec.Command(binary, "-c", config, "-a", "127.0.0.1", "-s", strconv.Itoa(FreePort(tb)))
		},
	})
}
