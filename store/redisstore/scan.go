package redisstore

import (
	"context"
	"encoding/json"
	"errors"
	"hash/fnv"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/store"
)

const (
	pageSize = 256 // keys that one SCAN looks at

	// A key that moves from a primary not yet scanned to one already scanned
	// escapes that pass over a Cluster. So a pass during which slots moved is
	// followed by another, up to this many: resharding can go on for hours, but
	// it moves each key once.
	maxPasses = 3
)

var (
	errBadCursor   = errors.New("the cursor is not one that Clear returned")
	errHiddenKeys  = errors.New("a slot is moving to a node that has no slots yet and cannot be scanned: try again")
	errNoPrimaries = errors.New("the cluster has no primaries")

	globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)
)

// Clear implements [store.Store]. It scans the whole database, a page a call.
func (s *Store) Clear(ctx context.Context, sweep store.Sweep) (string, error) {
	cursor, err := s.clear(ctx, sweep)
	return cursor, s.explain(ctx, err)
}

func (s *Store) clear(ctx context.Context, sweep store.Sweep) (string, error) {
	var from position
	if sweep.Cursor != "" && json.Unmarshal([]byte(sweep.Cursor), &from) != nil {
		return "", errBadCursor
	}
	if len(sweep.From) > maxText {
		return "", errLongName
	}
	p, err := s.scan(ctx, sweep.Cache, from)
	if err != nil {
		return "", err
	}
	deletes := store.Batch{Cache: sweep.Cache, From: sweep.From}
	for _, key := range p.keys {
		deletes.Steps = append(deletes.Steps, store.Step{Op: store.Delete, Key: key})
	}
	if _, err := s.apply(ctx, deletes, ""); err != nil {
		return "", err
	}
	if p.last {
		return "", s.publish(ctx, s.channel(sweep.Cache), encodeNotice(store.Notice{Event: store.Cleared, From: sweep.From}))
	}
	cursor, err := json.Marshal(p.next)
	return string(cursor), err
}

// Leases implements [store.LeaseLister]. It scans the whole database and reads
// each of the cache's records.
func (s *Store) Leases(ctx context.Context, cache string) ([]store.KeyLease, error) {
	var leases []store.KeyLease
	listed := map[string]bool{} // a scan can return a key twice
	for p := (page{}); !p.last; {
		var err error
		if p, err = s.scan(ctx, cache, p.next); err != nil {
			return nil, s.explain(ctx, err)
		}
		snapshots, err := s.Read(ctx, store.Query{Cache: cache, Keys: p.keys})
		if err != nil {
			return nil, err
		}
		for i, snapshot := range snapshots {
			if key := p.keys[i]; snapshot.Lease.Token != 0 && !listed[key] {
				listed[key] = true
				lease := snapshot.Lease
				lease.Holder = strings.Clone(lease.Holder) // lets go of the record's data
				leases = append(leases, store.KeyLease{Key: key, Lease: lease, Now: snapshot.Now})
			}
		}
	}
	return leases, nil
}

// position is how far a scan has come. The zero position is the start.
type position struct {
	Cursor uint64 `json:"cursor"`
	// On a Cluster, whose primaries are walked in the order of their addresses:
	Node   string `json:"node,omitempty"`   // empty at the start of a pass
	Pass   int    `json:"pass,omitempty"`   // from zero
	Layout uint64 `json:"layout,omitempty"` // of the slots when the pass began
}

type page struct {
	keys []string // the cache's own, without prefix or name
	next position
	last bool
}

// scan returns one page of a cache's keys.
func (s *Store) scan(ctx context.Context, cache string, from position) (page, error) {
	if err := s.usable(ctx); err != nil {
		return page{}, err
	}
	prefix := s.key(cache, "")
	return errand(ctx, s.errands, func() (page, error) {
		if s.cluster != nil {
			return scanCluster(ctx, s.cluster, prefix, from)
		}
		return scanServer(ctx, s.pipe.client, prefix, from)
	})
}

func scanServer(ctx context.Context, client redis.UniversalClient, prefix string, at position) (page, error) {
	keys, cursor, err := client.Scan(ctx, at.Cursor, globEscaper.Replace(prefix)+"*", pageSize).Result()
	for i, key := range keys {
		keys[i] = strings.TrimPrefix(key, prefix)
	}
	slices.Sort(keys)
	at.Cursor = cursor
	return page{keys: slices.Compact(keys), next: at, last: cursor == 0}, err
}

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

// primaries returns the nodes that have slots, in the order of their addresses.
func primaries(ctx context.Context, cluster clusterClient) ([]primary, error) {
	var (
		mu    sync.Mutex
		nodes []primary
	)
	err := cluster.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
		client, _ := withDeadlines(node, 0)
		mu.Lock()
		defer mu.Unlock()
		nodes = append(nodes, primary{node.Options().Addr, client})
		return nil
	})
	if err == nil && len(nodes) == 0 {
		err = errNoPrimaries
	}
	slices.SortFunc(nodes, func(a, b primary) int { return strings.Compare(a.addr, b.addr) })
	return nodes, err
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
		table, err := node.client.ClusterNodes(ctx).Result()
		if refused(err) {
			return layout{moving: true}, nil
		} else if err != nil {
			return layout{}, err
		}
		// Only a node's own line shows its migrations:
		// id address flags primary ping pong epoch link slot... [slot->-id]...
		for line := range strings.Lines(table) {
			fields := strings.Fields(line)
			if len(fields) < 8 || !strings.Contains(fields[2], "myself") {
				continue
			}
			ids = append(ids, fields[0])
			hash.Write([]byte(fields[0] + strings.Join(fields[6:], " ")))
			for _, slot := range fields[8:] {
				l.moving = l.moving || strings.HasPrefix(slot, "[")
				if _, target, ok := strings.Cut(strings.TrimSuffix(slot, "]"), "->-"); ok {
					targets = append(targets, target)
				}
			}
		}
	}
	l.hash, l.hidden = hash.Sum64(), len(without(targets, ids)) > 0
	return l, nil
}
