package testserver

import (
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"slices"
	"strconv"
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

// IsRedis6 reports whether the tests' server is of the oldest supported series.
func IsRedis6(tb testing.TB) bool {
	tb.Helper()
	version, err := exec.Command(redisBinary(tb), "--version").Output()
	if err != nil {
		tb.Fatal(err)
	}
	return bytes.Contains(version, []byte(" v=6."))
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
