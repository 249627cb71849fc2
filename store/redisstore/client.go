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
		s.pipe.caches = c.Options().ClientSideCacheConfig != nil || c.Options().ClientSideCache != nil
		s.pipe.client, s.pipe.punctual = withDeadlines(client, 0)
	case clusterClient:
		s.cluster, s.clocks.cluster, s.pipe.cluster = c, c, true
		s.pipe.caches = c.Options().ClientSideCacheConfig != nil
		s.readsReplicas = c.Options().ReadOnly
	default:
		return fmt.Errorf("cannot use a client of type %T: pass a *redis.Client or a *redis.ClusterClient", client)
	}
	return nil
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
	return view, true
}

// maxErrands bounds the goroutines that errands leave on a frozen server.
const maxErrands = 8

// errand runs work that cannot go through the pipe, and returns by the
// context's end even if the work does not. The limit has room for maxErrands.
func errand[T any](ctx context.Context, limit chan struct{}, work func() (T, error)) (T, error) {
	var (
		zero, result T
		err          error
	)
	select {
	case limit <- struct{}{}:
	case <-ctx.Done():
		return zero, ctx.Err()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() { <-limit }()
		result, err = work()
	}()
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}

// suspectFailover forgets what would be wrong if a server had been replaced. A
// Cluster client, left to itself, keeps trying a dead primary for a minute.
func (s *Store) suspectFailover() {
	s.clocks.forget()
	if s.cluster != nil && !s.closed.Load() {
		s.cluster.ReloadState(context.Background()) // returns at once
	}
}

// learnSlots has a Cluster client load its slots. From then on it answers
// MasterForKey from memory, and reloads in the background.
func (s *Store) learnSlots(ctx context.Context) error {
	_, err := errand(ctx, s.errands, func() (*redis.Client, error) { return s.cluster.MasterForKey(ctx, s.prefix) })
	if err == nil {
		s.knowsSlots.Store(true)
	}
	return err
}
