package redisstore

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/redis/go-redis/v9"
)

// clusterClient is a [redis.ClusterClient], or a type that embeds one.
type clusterClient interface {
	Options() *redis.ClusterOptions
	ReloadState(ctx context.Context)
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
}

// loneClient is a [redis.Client], or a type that embeds one.
type loneClient interface {
	Options() *redis.Options
}

// viewer is what a type that embeds a [redis.Client] has of it.
type viewer interface {
	WithTimeout(timeout time.Duration) *redis.Client
}

// adopt fits the store to the kind of client that it was given.
func (s *Store) adopt(client redis.UniversalClient) error {
	s.client, s.pipe.client = client, client
	if v := reflect.ValueOf(client); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return errors.New("the client is nil")
	}
	switch c := client.(type) {
	case *redis.Ring:
		return errRing
	case loneClient:
		s.database = c.Options().DB
		s.pipe.adoptLone(client, c.Options())
	case clusterClient:
		s.cluster, s.clocks.cluster = c, c
		s.pipe.adoptCluster(c)
	default:
		return fmt.Errorf("cannot use a client of type %T: pass a *redis.Client or a *redis.ClusterClient", client)
	}
	return nil
}

func (p *pipe) adoptLone(client redis.UniversalClient, o *redis.Options) {
	p.caches, p.poolSize = o.ClientSideCacheConfig != nil || o.ClientSideCache != nil, o.PoolSize
	p.client, p.honoursDeadlines = withDeadlines(client, 0)
	view := p.client
	// A type that embeds a client may have changed its methods, so it carries all it can.
	if embedder, ok := client.(viewer); ok && !p.honoursDeadlines && o.ReadTimeout >= 0 && o.WriteTimeout >= 0 {
		view, _ = withDeadlines(embedder.WithTimeout(0), 0)
		p.timeout = shortest(o.ReadTimeout, o.WriteTimeout)
	}
	p.main = newServer(p, view, p.vitals.of(""))
}

func (p *pipe) adoptCluster(cluster clusterClient) {
	o := cluster.Options()
	p.cluster, p.readsReplicas = cluster, o.ReadOnly
	p.caches, p.poolSize = o.ClientSideCacheConfig != nil, o.PoolSize
	p.timeout = shortest(o.ReadTimeout, o.WriteTimeout)
	p.keysApart.Store(true)
	p.main = newServer(p, nil, new(vitals))
}

// shortest returns the shorter of two timeouts, or zero if neither is one.
func shortest(a, b time.Duration) time.Duration {
	if a <= 0 || b <= 0 {
		return max(a, b, 0)
	}
	return min(a, b)
}

// withDeadlines returns a view of the client, sharing its connections, that
// obeys a context's deadline and otherwise the timeout. If it cannot make one,
// it returns the client itself and false.
func withDeadlines(client redis.UniversalClient, timeout time.Duration) (redis.UniversalClient, bool) {
	c, ok := client.(*redis.Client)
	// A negative timeout says that the connections do not support deadlines.
	if !ok || c.Options().ReadTimeout < 0 || c.Options().WriteTimeout < 0 {
		return client, false
	}
	view := c.WithTimeout(timeout)
	if view.Options() == c.Options() { // the user's options are not ours to change
		return client, false
	}
	view.Options().ContextTimeoutEnabled = true
	view.AddHook(hookFor(view))
	return view, true
}

// suspectFailover forgets what would be wrong if a server had been replaced. A
// Cluster client, left to itself, keeps trying a dead primary for a minute.
func (s *Store) suspectFailover() {
	s.clocks.forget()
	if s.cluster != nil && !s.closed.Load() {
		s.cluster.ReloadState(context.Background()) // returns at once
	}
}
