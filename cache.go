package herdless

// How a read works
//
// A hit returns from the local tier without a lock. Any other read boards the
// key's flight and waits (read.go, wait.go). A flight has its own goroutine, so
// no caller's context can harm it, and it goes round this loop (group.go):
//
//	consult the store    take a value, share a failure, or wait   consult.go
//	queue for a slot     MaxLoads                                 queue.go
//	take the lease       or go back and wait for its holder       lease.go
//	call the loader      under LoadTimeout                        loader.go
//	commit               if the lease is still ours               commit.go
//
// Single reads, batches, refreshes and warm-up all start flights; there is no
// other way to the origin. An invalidation (write.go, notice.go) removes the
// lease in the store and makes the key's flights void. A void flight still
// answers the callers on board, but takes no more and leaves nothing behind.
//
// While it works, a flight keeps a standby: the best old entry that it knows of,
// which its callers take if the stale windows allow. Whatever it learns carries
// a word (copies.go), which says when the store last vouched for it.

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/herdless/herdless/internal/filter"
	"github.com/herdless/herdless/internal/keys"
	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/internal/link"
	"github.com/herdless/herdless/internal/local"
	"github.com/herdless/herdless/internal/ratelog"
	"github.com/herdless/herdless/internal/tags"
)

// Cache is a read-through cache, safe for concurrent use. Each Cache is one
// instance of the fleet that shares its Name and Store.
type Cache[K comparable, V any] struct {
	local    *local.Tier[K, V]
	cfg      Config[K, V]   // with the defaults filled in
	keys     *keys.Codec[K] // nil if K has no text, which only a store needs
	ownKey   func(K) K      // copies what the caller may reuse
	ownValue func(V) V
	terms    *local.Terms // of an entry with the default windows and no tags
	slots    slots
	link     *link.Link // nil without a store
	limiter  *limit.Limiter
	filter   *filter.Filter[K] // nil without Config.Filter
	ahead    *timetable[K]     // nil without Config.RefreshAhead
	log      *ratelog.Logger
	stats    counters
	lifecycle

	listening atomic.Bool // notices are arriving; set under mu

	// mu orders every change to the local tier with the flights, so that a
	// result is either stored before an invalidation or known to be void. It is
	// never held during I/O or the user's code.
	mu       sync.Mutex
	flights  map[K]*flight[K, V] // each key's newest, which links to the older
	failures map[K]*failure      // at most maxFailures
	tags     tags.Index
	cleared  bool // the local tier holds cleared entries that need sweeping
}

// Entry is a value, and how it was come by.
type Entry[V any] struct {
	Value  V
	Source Source
	Age    time.Duration // since the end of its load
	Stale  bool          // it is past its TTL
}

// Source is the tier that answered a read.
type Source int

// The sources.
const (
	FromLocal  Source = iota // this process's memory
	FromStore                // the store, perhaps after another instance's load
	FromOrigin               // a load in this process
)

// String returns "local", "store" or "origin".
func (s Source) String() string {
	if s < FromLocal || s > FromOrigin {
		return fmt.Sprintf("Source(%d)", int(s))
	}
	return [...]string{"local", "store", "origin"}[s]
}

// Get returns the key's value, and loads it if neither tier has it. It has the
// signature of Config.Load, so it can go wherever the loader went.
//
// The context ends only this caller's wait; the load runs on for the others.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	if e := c.local.Hit(key); e != nil {
		return e.Value, nil
	}
	entry, err := c.readOne(c.request(ctx), key)
	return entry.Value, err
}

// GetEntry is Get that also says where the value came from and how old it is.
func (c *Cache[K, V]) GetEntry(ctx context.Context, key K) (Entry[V], error) {
	if e := c.local.Hit(key); e != nil {
		return Entry[V]{Value: e.Value, Source: FromLocal, Age: c.local.Now() - e.Loaded}, nil
	}
	return c.readOne(c.request(ctx), key)
}

// GetOrLoad is Get with a loader and options of its own. A caller that joins a
// flight takes that flight's loader and options. The loader may be called after
// GetOrLoad has returned, so it must use the context that it is given, and must
// capture nothing that ends or is reused with the caller's request.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context) (V, error), opts ...Option) (V, error) {
	if e := c.local.Hit(key); e != nil {
		return e.Value, nil
	}
	req := c.request(ctx)
	req.load = load
	var err error
	if req.options, err = req.with(opts); err != nil {
		var zero V
		return zero, c.keyError(key, err)
	}
	entry, err := c.readOne(req, key)
	return entry.Value, err
}

// Peek returns what either tier has for the key, and never asks the origin. A
// value within a stale window is found, and marked Stale; an absent key is not.
func (c *Cache[K, V]) Peek(ctx context.Context, key K) (Entry[V], bool, error) {
	req := c.request(ctx)
	req.peek = true
	entry, err := c.readOne(req, key)
	if err == errNothing { //nolint:errorlint // never wrapped
		return entry, false, nil
	}
	return entry, err == nil, err
}

// HotKeys returns up to n keys, the most read on this instance first: the list
// worth saving for Warm. Old reads fade. It visits every local entry.
func (c *Cache[K, V]) HotKeys(n int) []K { return c.local.Hottest(n) }

// Name returns Config.Name.
func (c *Cache[K, V]) Name() string { return c.cfg.Name }
