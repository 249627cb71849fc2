package testserver

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

const redisReady = "ready to accept connections"

// Redis starts a Redis that keeps nothing on disk. The arguments are added to
// its command line. HERDLESS_REDIS_SERVER names another binary, such as Valkey.
func Redis(tb testing.TB, args ...string) *Server {
	tb.Helper()
	binary := redisBinary(tb)
	return Start(tb, Spec{
		Scheme:   "redis",
		ReadyLog: redisReady,
		Command: func(port int, dir string) *exec.Cmd {
			return exec.Command(binary, append(redisArgs(port, dir), args...)...)
		},
	})
}

// RedisTLS is [Redis] with only TLS 1.2 on its port. Its URL needs
// "?skip_verify=true".
func RedisTLS(tb testing.TB, args ...string) *Server {
	tb.Helper()
	binary := redisBinary(tb)
	cert, key := Certificate(tb)
	return Start(tb, Spec{
		Scheme:   "rediss",
		ReadyLog: redisReady,
		Command: func(port int, dir string) *exec.Cmd {
			return exec.Command(binary, slices.Concat(redisArgs(0, dir), []string{
				"--tls-port", strconv.Itoa(port), "--tls-protocols", "TLSv1.2", "--tls-auth-clients", "no",
				"--tls-cert-file", cert, "--tls-key-file", key,
			}, args)...)
		},
	})
}

// Client returns a plain client of a Redis server, closed when the test ends.
func (s *Server) Client() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: s.Addr})
	s.tb.Cleanup(func() { client.Close() })
	return client
}

// RedisHas reports whether the tests' server is at least of a version, such as 6.2.
func RedisHas(tb testing.TB, major, minor int) bool {
	tb.Helper()
	out, err := exec.Command(redisBinary(tb), "--version").Output()
	if err != nil {
		tb.Fatal(err)
	}
	_, version, _ := strings.Cut(string(out), " v=")
	has := make([]int, 2)
	if _, err := fmt.Sscanf(version, "%d.%d", &has[0], &has[1]); err != nil {
		tb.Fatalf("no version in %q: %v", out, err)
	}
	return slices.Compare(has, []int{major, minor}) >= 0
}

// NeedRedis skips a test of something that came in a later version than the tests' server.
func NeedRedis(tb testing.TB, major, minor int, what string) {
	tb.Helper()
	if !RedisHas(tb, major, minor) {
		tb.Skipf("%s needs Redis %d.%d", what, major, minor)
	}
}

// AllChannels adds to the words of an ACL the right to use any channel. Redis 6.0
// has no such right, and allows them all.
func AllChannels(tb testing.TB, acl ...string) []string {
	tb.Helper()
	if RedisHas(tb, 6, 2) {
		return append(acl, "&*")
	}
	return acl
}

func redisBinary(tb testing.TB) string {
	tb.Helper()
	return Binary(tb, cmp.Or(os.Getenv("HERDLESS_REDIS_SERVER"), "redis-server"))
}

func redisArgs(port int, dir string) []string {
	return []string{
		"--bind", "127.0.0.1", "--port", strconv.Itoa(port), "--dir", dir,
		"--save", "", "--appendonly", "no", "--repl-diskless-sync-delay", "0",
	}
}
