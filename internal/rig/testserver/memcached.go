package testserver

import (
	"os"
	"os/exec"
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
