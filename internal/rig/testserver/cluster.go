package testserver

import (
	"context"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

const slots = 16384

// RedisCluster is a Cluster. Its methods are not safe for concurrent use.
type RedisCluster struct {
	Primaries []*Server // Failover replaces one

	tb     testing.TB
	args   []string
	nodes  map[*Server]*clusterNode
	owners [slots]int // indexes into Primaries
}

type clusterNode struct {
	client  *redis.Client
	id      string
	busPort int
}

// Cluster starts three primaries that share the slots evenly. It takes over
// two seconds. The arguments go to every node.
func Cluster(tb testing.TB, args ...string) *RedisCluster {
	tb.Helper()
	return clusterOf(tb, 3, args)
}

// OneShard starts a Cluster of one primary, which a plain client can use.
func OneShard(tb testing.TB) *Server {
	tb.Helper()
	return clusterOf(tb, 1, nil).Primaries[0]
}

func clusterOf(tb testing.TB, shards int, args []string) *RedisCluster {
	tb.Helper()
	c := &RedisCluster{tb: tb, args: args, nodes: map[*Server]*clusterNode{}}
	for i := range shards {
		server := c.startNode()
		first, last := i*slots/shards, (i+1)*slots/shards-1
		c.do(server, "cluster", "set-config-epoch", i+1)
		add := []any{"cluster", "addslots"} // Redis 6 takes no ranges
		for slot := first; slot <= last; slot++ {
			c.owners[slot], add = i, append(add, slot)
		}
		c.do(server, add...)
		c.Primaries = append(c.Primaries, server)
	}
	for _, server := range c.Primaries {
		c.introduce(server)
	}
	for _, server := range c.Primaries {
		c.awaitInfo(server, "cluster_state:ok")
	}
	return c
}

// Addrs returns the addresses of the primaries.
func (c *RedisCluster) Addrs() []string {
	var addrs []string
	for _, server := range c.Primaries {
		addrs = append(addrs, server.Addr)
	}
	return addrs
}

// URL returns the URL that redisstore.Open takes for the Cluster.
func (c *RedisCluster) URL() string { return "redis+cluster://" + strings.Join(c.Addrs(), ",") }

// Slot returns the slot of a Redis key.
func (c *RedisCluster) Slot(key string) int {
	c.tb.Helper()
	slot, err := c.nodes[c.Primaries[0]].client.ClusterKeySlot(context.Background(), key).Result()
	if err != nil {
		c.tb.Fatal(err)
	}
	return int(slot)
}

// Owner returns the index of the primary that has a slot.
func (c *RedisCluster) Owner(slot int) int { return c.owners[slot] }

// MoveSlot moves a slot and its keys to the primary with the index to.
func (c *RedisCluster) MoveSlot(slot, to int) {
	c.tb.Helper()
	c.BeginMove(slot, to)()
}

// BeginMove moves a slot's keys to the primary with the index to, but leaves
// the migration open, so that clients are redirected by ASK until finish.
func (c *RedisCluster) BeginMove(slot, to int) (finish func()) {
	c.tb.Helper()
	source, target := c.Primaries[c.owners[slot]], c.Primaries[to]
	if source == target {
		return func() {}
	}
	c.do(target, "cluster", "setslot", slot, "importing", c.nodes[source].id)
	c.do(source, "cluster", "setslot", slot, "migrating", c.nodes[target].id)
	for {
		keys, err := c.nodes[source].client.ClusterGetKeysInSlot(context.Background(), slot, 100).Result()
		if err != nil {
			c.tb.Fatal(err)
		}
		if len(keys) == 0 {
			break
		}
		migrate := []any{"migrate", "127.0.0.1", target.Port, "", 0, patience.Milliseconds(), "keys"}
		for _, key := range keys {
			migrate = append(migrate, key)
		}
		c.do(source, migrate...)
	}
	return func() {
		c.tb.Helper()
		// With an epoch above all others, the target's claim beats older gossip.
		c.awaitEpochs(target)
		c.do(target, "cluster", "setslot", slot, "node", c.nodes[target].id)
		for _, server := range c.Primaries {
			c.do(server, "cluster", "setslot", slot, "node", c.nodes[target].id)
		}
		c.owners[slot] = to
	}
}

// AddPrimary adds a primary that has no slots, and returns its index.
func (c *RedisCluster) AddPrimary() int {
	c.tb.Helper()
	server := c.startNode()
	c.introduce(server)
	c.Primaries = append(c.Primaries, server)
	c.awaitInfo(server, "cluster_state:ok")
	return len(c.Primaries) - 1
}

// AddReplica gives the primary with the index i a replica.
func (c *RedisCluster) AddReplica(i int) *Server {
	c.tb.Helper()
	replica := c.startNode()
	c.introduce(replica)
	c.awaitInfo(replica, "cluster_slots_ok:16384") // it can take over only the slots that it knows of
	c.do(replica, "cluster", "replicate", c.nodes[c.Primaries[i]].id)
	awaitReplication(replica)
	c.meet(replica)
	c.awaitRole(replica, "slave")
	return replica
}

// Failover puts a replica in the place of the primary with the index i, which
// must be running and becomes its replica.
func (c *RedisCluster) Failover(i int, replica *Server) {
	c.tb.Helper()
	if RedisHas(c.tb, 7, 0) { // for CLUSTER LINKS
		c.awaitLinks()
	}
	eventually(c.tb, "the replica has a link to its primary", func() bool {
		return c.nodes[replica].client.ClusterFailover(context.Background()).Err() == nil
	})
	c.awaitRole(replica, "master")
	c.Primaries[i] = replica
}

// KillPrimary kills the primary with the index i, and has its replica take over
// at once. The other nodes go on listing the dead one.
func (c *RedisCluster) KillPrimary(i int, replica *Server) {
	c.tb.Helper()
	c.Primaries[i].Kill()
	delete(c.nodes, c.Primaries[i])
	c.awaitEpochs(replica)
	c.do(replica, "cluster", "failover", "takeover")
	c.awaitRole(replica, "master")
	c.Primaries[i] = replica
}

// Restart kills the primary with the index i and starts it again, with its slots
// but none of its keys. It waits until the Cluster is whole.
func (c *RedisCluster) Restart(i int) {
	c.tb.Helper()
	c.do(c.Primaries[i], "cluster", "saveconfig")
	c.Primaries[i].Restart()
	for _, server := range c.Primaries {
		c.awaitInfo(server, "cluster_state:ok")
	}
}

func (c *RedisCluster) startNode() *Server {
	c.tb.Helper()
	binary, node := redisBinary(c.tb), &clusterNode{}
	kept := c.tb.TempDir() // through a restart
	server := Start(c.tb, Spec{
		Scheme:   "redis",
		ReadyLog: redisReady,
		Command: func(port int, dir string) *exec.Cmd {
			config := filepath.Join(kept, strconv.Itoa(port)+".conf")
			args := []string{"--cluster-enabled", "yes", "--cluster-config-file", config, "--hz", "100"}
			switch {
			case !RedisHas(c.tb, 7, 0): // which has no other choice
				node.busPort = port + 10000
			case node.id == "": // not a restart
				node.busPort = FreePort(c.tb)
			}
			if RedisHas(c.tb, 7, 0) {
				args = append(args, "--cluster-port", strconv.Itoa(node.busPort))
			}
			return exec.Command(binary, slices.Concat(redisArgs(port, dir), args, c.args)...)
		},
	})
	node.client = server.Client()
	c.nodes[server] = node
	node.id, _ = c.do(server, "cluster", "myid").Val().(string)
	return server
}

// introduce has a node meet all others, and waits until they know each other.
func (c *RedisCluster) introduce(server *Server) {
	c.tb.Helper()
	c.meet(server)
	for other, node := range c.nodes {
		eventually(c.tb, "the nodes have met", func() bool {
			return c.describe(other, c.nodes[server].id) != nil && c.describe(server, node.id) != nil
		})
	}
	c.meet(server)
}

// meet has a node exchange messages with all others. Between nodes that know
// each other, that spreads slots and roles without the wait for gossip.
func (c *RedisCluster) meet(server *Server) {
	c.tb.Helper()
	for other, node := range c.nodes {
		if other != server {
			c.do(server, "cluster", "meet", "127.0.0.1", other.Port, node.busPort)
			c.do(other, "cluster", "meet", "127.0.0.1", server.Port, c.nodes[server].busPort)
		}
	}
}

func (c *RedisCluster) awaitInfo(server *Server, text string) {
	c.tb.Helper()
	eventually(c.tb, server.Addr+" reports "+text, func() bool {
		return strings.Contains(c.nodes[server].client.ClusterInfo(context.Background()).Val(), text)
	})
}

func (c *RedisCluster) awaitRole(server *Server, role string) {
	c.tb.Helper()
	for observer := range c.nodes {
		eventually(c.tb, "every node knows of the new role", func() bool {
			fields := c.describe(observer, c.nodes[server].id)
			return fields != nil && strings.Contains(fields[2], role)
		})
	}
}

// awaitLinks waits until each node has a link to and from every other. A
// meeting closes the links that it finds, and a vote that is asked for before
// they are back is lost; the next election is a minute later.
func (c *RedisCluster) awaitLinks() {
	c.tb.Helper()
	ctx := context.Background()
	for _, node := range c.nodes {
		eventually(c.tb, "the meetings are over", func() bool {
			return !strings.Contains(node.client.ClusterNodes(ctx).Val(), "handshake")
		})
	}
	for _, node := range c.nodes {
		eventually(c.tb, "the nodes are linked", func() bool {
			return len(node.client.ClusterLinks(ctx).Val()) >= 2*(len(c.nodes)-1)
		})
	}
}

// awaitEpochs waits until a node knows the current epoch of every primary.
func (c *RedisCluster) awaitEpochs(observer *Server) {
	c.tb.Helper()
	for _, server := range c.Primaries {
		if c.nodes[server] == nil { // killed
			continue
		}
		id := c.nodes[server].id
		eventually(c.tb, "the epochs have spread", func() bool {
			own, seen := c.describe(server, id), c.describe(observer, id)
			return own != nil && seen != nil && own[6] == seen[6]
		})
	}
}

// describe returns the fields of a node's line in an observer's CLUSTER NODES.
func (c *RedisCluster) describe(observer *Server, id string) []string {
	for line := range strings.Lines(c.nodes[observer].client.ClusterNodes(context.Background()).Val()) {
		if strings.HasPrefix(line, id) {
			return strings.Fields(line)
		}
	}
	return nil
}

func (c *RedisCluster) do(server *Server, args ...any) *redis.Cmd {
	c.tb.Helper()
	cmd := c.nodes[server].client.Do(context.Background(), args...)
	if err := cmd.Err(); err != nil {
		c.tb.Fatalf("%v on %s: %v", args[:2], server.Addr, err)
	}
	return cmd
}
