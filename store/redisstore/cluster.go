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
	errHiddenKeys  = errors.New("a slot is moving to a node that cannot be scanned yet: try again")
	errNoPrimaries = errors.New("the cluster has no primaries")
)

func scanCluster(ctx context.Context, cluster clusterClient, prefix string, at position) (page, error) {
	nodes, err := primaries(ctx, cluster)
	if err != nil {
		return page{}, err
	}
	if at.Node == "" {
		now, err := readLayout(ctx, nodes)
		if err != nil {
			return page{}, err
		}
		at.Node, at.Layout = nodes[0].addr, now.hash
	}
	i := slices.IndexFunc(nodes, func(n primary) bool { return n.addr == at.Node })
	if i < 0 { // it failed over or left, so this pass does not count
		return page{next: position{Pass: at.Pass}}, nil
	}
	p, err := scanServer(ctx, nodes[i].client, prefix, at)
	if err != nil || !p.last {
		return p, err
	}
	if i+1 < len(nodes) {
		p.next.Node, p.last = nodes[i+1].addr, false
		return p, nil
	}

	now, err := readLayout(ctx, nodes)
	switch {
	case err != nil:
		return page{}, err
	case now.hash == at.Layout && !now.moving:
	case at.Pass+1 < maxPasses:
		p.next, p.last = position{Pass: at.Pass + 1}, false
	case now.hidden:
		return page{}, errHiddenKeys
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
	hidden bool   // to a node that is not among the primaries
}

func readLayout(ctx context.Context, nodes []primary) (layout, error) {
	var (
		l            layout
		ids, targets []string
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
		self := members[i]
		ids = append(ids, self.id)
		hash.Write([]byte(self.id + self.epoch + " " + strings.Join(self.slots, " ")))
		for _, slot := range self.slots {
			l.moving = l.moving || strings.HasPrefix(slot, "[")
			if _, target, ok := strings.Cut(strings.TrimSuffix(slot, "]"), "->-"); ok {
				targets = append(targets, target)
			}
		}
	}
	l.hash, l.hidden = hash.Sum64(), len(without(targets, ids)) > 0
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
