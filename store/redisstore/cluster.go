package redisstore

import (
	"context"
	"errors"
	"hash/fnv"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// A key that moves from a primary not yet scanned to one already scanned
// escapes that pass over a Cluster. So a pass during which slots moved is
// followed by another, up to this many: resharding can go on for hours, but it
// moves each key once.
const maxPasses = 3

var (
	errHiddenKeys  = errors.New("some slots are on a node that the client does not know as a primary yet: try again")
	errNoPrimaries = errors.New("the cluster has no primaries")
)

func scanCluster(ctx context.Context, cluster clusterClient, scanServer scanFunc, prefix string, at position) (page, error) {
	nodes, err := primaries(ctx, cluster)
	if err != nil {
		return page{}, err
	}
	if len(at.Nodes) == 0 {
		now, err := readLayout(ctx, nodes)
		if err != nil {
			return page{}, err
		}
		at.Layout = now.hash
		for _, node := range nodes {
			at.Nodes = append(at.Nodes, node.addr)
		}
	}
	i := slices.IndexFunc(nodes, func(n primary) bool { return n.addr == at.Nodes[0] })
	if i < 0 { // it failed over or left, so this pass does not count
		return page{next: position{Pass: at.Pass}}, nil
	}
	p, err := scanServer(ctx, nodes[i], prefix, at)
	if err != nil || !p.last {
		return p, err
	}
	if len(at.Nodes) > 1 {
		p.next.Nodes, p.last = at.Nodes[1:], false
		return p, nil
	}

	now, err := readLayout(ctx, nodes)
	if err != nil {
		return page{}, err
	}
	if (now.moving || now.hash != at.Layout) && at.Pass+1 < maxPasses {
		p.next, p.last = position{Pass: at.Pass + 1}, false
	}
	return p, nil
}

type primary struct {
	addr   string
	client redis.UniversalClient
}

// primaries returns the nodes that may have keys, in the order of their addresses.
func primaries(ctx context.Context, cluster clusterClient) ([]primary, error) {
	var (
		mu  sync.Mutex
		all []*redis.Client
	)
	err := cluster.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		all = append(all, node)
		return nil
	})
	if err != nil {
		return nil, err
	}
	noteProgress(ctx) // that asked for the slots

	// A primary that died is listed as one long after its replica took over.
	witness, err := cluster.MasterForKey(ctx, "")
	if err != nil {
		return nil, err
	}
	client, _ := withDeadlines(witness, 0)
	members, err := readMembers(ctx, client)
	if err != nil {
		return nil, err
	}
	var nodes []primary
	for _, node := range all {
		gone := func(m member) bool {
			return m.down && len(m.slots) == 0 && slices.Contains(m.addrs, node.NodeAddress())
		}
		if !slices.ContainsFunc(members, gone) {
			client, _ := withDeadlines(node, 0)
			nodes = append(nodes, primary{node.Options().Addr, client})
		}
	}
	if len(nodes) == 0 {
		return nil, errNoPrimaries
	}
	slices.SortFunc(nodes, func(a, b primary) int { return strings.Compare(a.addr, b.addr) })
	return nodes, nil
}

// layout sums up who has which slots.
type layout struct {
	hash   uint64 // changes when a slot changes hands, even if it comes back
	moving bool   // a slot is on its way, or may be
}

// readLayout fails if any of the nodes knows of slots on, or on their way to, a
// node that is not among them. A client's list lags behind the Cluster.
func readLayout(ctx context.Context, nodes []primary) (layout, error) {
	var (
		l           layout
		ids, owners []string
	)
	hash := fnv.New64a()
	for _, node := range nodes {
		members, err := readMembers(ctx, node.client)
		if err != nil {
			return layout{}, err
		}
		i := slices.IndexFunc(members, func(m member) bool { return m.self })
		if i < 0 {
			return layout{moving: true}, nil
		}
		for _, m := range members {
			if len(m.slots) > 0 {
				owners = append(owners, m.id)
			}
		}
		self := members[i]
		ids = append(ids, self.id)
		hash.Write([]byte(self.id + self.epoch + " " + strings.Join(self.slots, " ")))
		for _, slot := range self.slots {
			l.moving = l.moving || strings.HasPrefix(slot, "[")
			if _, target, ok := strings.Cut(strings.TrimSuffix(slot, "]"), "->-"); ok {
				owners = append(owners, target)
			}
		}
	}
	if len(without(owners, ids)) > 0 {
		return layout{}, errHiddenKeys
	}
	l.hash = hash.Sum64()
	return l, nil
}

// member is a line of CLUSTER NODES.
type member struct {
	id, epoch  string
	addrs      []string // by IP address, and by name if it has one
	self, down bool
	slots      []string // a node's own line also has its migrations: [slot->-id], [slot-<-id]
}

// readMembers returns the cluster as one node sees it, or nothing if that node
// refuses to say.
func readMembers(ctx context.Context, node redis.UniversalClient) ([]member, error) {
	table, err := node.ClusterNodes(ctx).Result()
	if _, answered := errors.AsType[redis.Error](err); err != nil && !answered {
		return nil, err
	}
	var members []member
	for line := range strings.Lines(table) {
		// id ip:port@bus[,name[,...]] flags primary ping pong epoch link slot...
		fields := strings.Fields(line)
		if len(fields) < 8 {
			continue
		}
		addr, rest, _ := strings.Cut(fields[1], "@")
		colon := strings.LastIndex(addr, ":")
		ip, port := addr[:max(colon, 0)], addr[colon+1:]
		name := strings.Split(rest+",", ",")[1]
		members = append(members, member{
			id:    fields[0],
			epoch: fields[6],
			addrs: []string{net.JoinHostPort(ip, port), net.JoinHostPort(name, port)},
			self:  strings.Contains(fields[2], "myself"),
			down:  strings.Contains(fields[2], "fail") || fields[7] != "connected",
			slots: fields[8:],
		})
	}
	return members, nil
}
