package herdless

// Loaders that read their own cache.

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/herdless/herdless/internal/limit"
)

// scope is a running loader call, as the reads that it makes can see it. Its
// methods need Cache.mu, and accept a nil scope: a caller that is no loader.
type scope[K comparable, V any] struct {
	ctx     loaderContext[K, V] // never changes
	flights []*flight[K, V]
	slot    *limit.Slot
	parent  *scope[K, V] // the loader whose read began this load
	waits   map[*flight[K, V]]int
	over    bool

	overloaded atomic.Bool // one of its reads got ErrOverloaded
}

// loaderContext is what a loader is given. It hides an outer loader's values
// from Previous and Offer, even where it has none of its own.
type loaderContext[K comparable, V any] struct {
	context.Context // as Hooks.Load left it

	cache    *Cache[K, V]
	scope    *scope[K, V]
	loaders  loaders
	began    instant
	previous *Entry[V]
}

func (ctx *loaderContext[K, V]) Value(key any) any {
	switch key {
	case loadersKey{}:
		return &ctx.loaders
	case previousKey{}:
		return ctx.previous
	case offerKey{}:
		return ctx
	}
	return ctx.Context.Value(key)
}

// loaders lists the loader calls that a context belongs to, the innermost first.
// It is apart from the context's other values, which Config.Context may drop.
type loaders struct {
	cache, scope any
	outer        *loaders
}

type loadersKey struct{}

// scopeOf finds a cache's scope, past those of other caches.
func (l *loaders) scopeOf(cache any) any {
	for ; l != nil; l = l.outer {
		if l.cache == cache {
			return l.scope
		}
	}
	return nil
}

type previousKey struct{}

// Previous returns, inside a loader, the entry that the load will replace, so
// that the loader can make a conditional request. An entry is there until its
// stale windows and Lifetime.Retain have all ended, or it is invalidated. There
// is none in a call of LoadMany with several keys.
func Previous[V any](ctx context.Context) (Entry[V], bool) {
	if entry, _ := ctx.Value(previousKey{}).(*Entry[V]); entry != nil {
		return *entry, true
	}
	return Entry[V]{}, false
}

// enterScope begins a loader call.
func (c *Cache[K, V]) enterScope(ctx context.Context, req *request[K, V], flights []*flight[K, V], slot *limit.Slot) *scope[K, V] {
	s, now := &scope[K, V]{flights: flights, slot: slot, parent: req.scope}, c.local.Now()
	s.ctx = loaderContext[K, V]{Context: ctx, cache: c, scope: s, loaders: loaders{c, s, req.loaders}, began: now}

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range flights {
		f.scope = s
	}
	sb := flights[0].standby
	if e := sb.entry; len(flights) == 1 && e != nil && !e.Absent && !e.Revoked() && now < e.Until() {
		s.ctx.previous = &Entry[V]{Value: e.Value, Source: sb.source, Age: now - e.Loaded, Stale: now >= e.Expires}
	}
	return s
}

func (c *Cache[K, V]) leaveScope(s *scope[K, V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s.over, s.flights, s.parent = true, nil, nil
}

// ifRunning hides a scope whose context has outlived its loader call.
func (s *scope[K, V]) ifRunning() *scope[K, V] {
	if s == nil || s.over {
		return nil
	}
	return s
}

func (s *scope[K, V]) waitFor(f *flight[K, V]) {
	if s == nil {
		return
	}
	if s.waits == nil {
		s.waits = map[*flight[K, V]]int{}
	}
	s.waits[f]++
}

func (s *scope[K, V]) stopWaitingFor(f *flight[K, V]) {
	if s.waits[f]--; s.waits[f] == 0 {
		delete(s.waits, f)
	}
}

// wouldDeadlock reports whether the loader, to read this key, would have to wait
// for itself. f is the key's open flight, if it has one.
func (s *scope[K, V]) wouldDeadlock(key K, f *flight[K, V]) bool {
	for outer := s; outer != nil; outer = outer.parent {
		if slices.ContainsFunc(outer.flights, func(f *flight[K, V]) bool { return f.key == key }) {
			return true
		}
	}
	return s != nil && f != nil && f.scope.waitsOn(s, map[*scope[K, V]]bool{})
}

// waitsOn follows the waits of other callers' loaders too, which finds a cycle
// that was entered from two ends.
func (s *scope[K, V]) waitsOn(target *scope[K, V], seen map[*scope[K, V]]bool) bool {
	if s = s.ifRunning(); s == nil || s == target || seen[s] {
		return s == target
	}
	seen[s] = true
	for f := range s.waits {
		if f.scope.waitsOn(target, seen) {
			return true
		}
	}
	return false
}
