package testserver

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// PrimaryName is what a Sentinel calls its primary.
const PrimaryName = "main"

// SentinelGroup is a primary, its replica, and one Sentinel that watches them.
type SentinelGroup struct {
	Primary, Replica *Server // Failover swaps them
	Sentinel         *Server

	tb    testing.TB
	admin *redis.SentinelClient
}

// Sentinel starts a group. The arguments go to the primary and the replica.
// The Sentinel fails over by itself after five seconds without the primary.
func Sentinel(tb testing.TB, args ...string) *SentinelGroup {
	tb.Helper()
	g := &SentinelGroup{tb: tb, Primary: Redis(tb, args...)}
	g.Replica = Redis(tb, append([]string{"--replicaof", "127.0.0.1", strconv.Itoa(g.Primary.Port)}, args...)...)
	awaitReplication(g.Replica)

	binary := redisBinary(tb)
	g.Sentinel = Start(tb, Spec{
		Scheme:   "redis",
		ReadyLog: "+slave",
		Command: func(port int, dir string) *exec.Cmd {
			path := filepath.Join(dir, "sentinel.conf")
			config := fmt.Sprintf("bind 127.0.0.1\nport %d\ndir %q\n"+
				"sentinel monitor %[3]s 127.0.0.1 %[4]d 1\n"+
				"sentinel down-after-milliseconds %[3]s 5000\n"+
				"sentinel failover-timeout %[3]s 10000\n", port, dir, PrimaryName, g.Primary.Port)
			if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
				tb.Fatal(err)
			}
			return exec.Command(binary, path, "--sentinel")
		},
	})
	g.admin = redis.NewSentinelClient(&redis.Options{Addr: g.Sentinel.Addr})
	tb.Cleanup(func() { g.admin.Close() })
	return g
}

// URL returns the URL that redisstore.Open takes for the group.
func (g *SentinelGroup) URL() string {
	return "redis+sentinel://" + g.Sentinel.Addr + "/" + PrimaryName
}

// NeverFailOver has the Sentinel wait for its primary for longer than any test.
func (g *SentinelGroup) NeverFailOver() {
	g.tb.Helper()
	if err := g.admin.Set(context.Background(), PrimaryName, "down-after-milliseconds", "3600000").Err(); err != nil {
		g.tb.Fatal(err)
	}
}

// Failover promotes the replica, and waits until the Sentinel has announced it.
// Unless it was killed, the old primary goes on as one for some seconds.
func (g *SentinelGroup) Failover() {
	g.tb.Helper()
	ctx := context.Background()
	announcement := fmt.Sprintf("+switch-master %s 127.0.0.1 %d", PrimaryName, g.Primary.Port)
	before := strings.Count(g.Sentinel.Log(), announcement)
	promoted := func() bool {
		addr, err := g.admin.GetMasterAddrByName(ctx, PrimaryName).Result()
		return err == nil && net.JoinHostPort(addr[0], addr[1]) == g.Replica.Addr
	}
	eventually(g.tb, "the Sentinel begins a failover", func() bool {
		return promoted() || g.admin.Failover(ctx, PrimaryName).Err() == nil
	})
	eventually(g.tb, "the Sentinel announces the new primary", func() bool {
		return strings.Count(g.Sentinel.Log(), announcement) > before
	})
	g.Primary, g.Replica = g.Replica, g.Primary
}

func awaitReplication(replica *Server) {
	replica.tb.Helper()
	client := replica.Client()
	eventually(replica.tb, "the replica has caught up", func() bool {
		return strings.Contains(client.Info(context.Background(), "replication").Val(), "master_link_status:up")
	})
}
