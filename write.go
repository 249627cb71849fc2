package herdless

// Changes from the outside. Each goes to the store first and to the local tier
// second: the other way round, a read in between could copy the old value back.

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/herdless/herdless/internal/borrow"
	"github.com/herdless/herdless/internal/keys"
	"github.com/herdless/herdless/internal/local"
	"github.com/herdless/herdless/internal/tags"
	"github.com/herdless/herdless/store"
)

// Invalidate removes keys from every tier, and voids their running loads. The
// old values are never served again, not even as stale. It is the call to make
// after a write to the origin, and it announces the keys to Config.Filter.
//
// If the store fails, the error matches ErrStoreUnavailable. The invalidation
// has then taken effect on this instance, and is replayed when the store is
// back. The same goes for Expire, InvalidateTags, Clear and Set. A bad key or
// tag is reported, and does not stop the others.
func (c *Cache[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	return c.changeKeys(ctx, store.Delete, keys, func(key K) {
		c.announce(key)
		c.dropLocal(key)
	})
}

// Expire ends the keys' TTL now, so that the stale windows apply, and voids
// their running loads.
func (c *Cache[K, V]) Expire(ctx context.Context, keys ...K) error {
	now := c.local.Now()
	return c.changeKeys(ctx, store.Expire, keys, func(key K) { c.expireLocal(key, now, true) })
}

// InvalidateTags is Invalidate for every entry that has one of the tags. Its
// cost does not depend on how many there are.
func (c *Cache[K, V]) InvalidateTags(ctx context.Context, tags ...string) error {
	var good, storeKeys []string
	var bad error
	for _, tag := range tags {
		if err := checkTag(tag); err != nil {
			bad = c.cacheError(err)
			continue
		}
		good, storeKeys = append(good, strings.Clone(tag)), append(storeKeys, keys.Tag(tag))
	}
	return errors.Join(bad, c.change(ctx,
		func(ctx context.Context) error { return c.link.Invalidate(ctx, store.Delete, storeKeys) },
		func() { c.dropTagsLocal(good...) },
	))
}

// Clear is Invalidate for every key of this cache's name. It may scan the store.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	defer c.local.Sweep()
	return c.change(ctx, func(ctx context.Context) error { return c.link.Clear(ctx) }, c.clearLocal)
}

func (c *Cache[K, V]) changeKeys(ctx context.Context, op store.Op, all []K, locally func(K)) error {
	good, storeKeys := make([]K, 0, len(all)), make([]string, 0, len(all))
	var bad error
	for _, key := range all {
		storeKey, err := c.storeKey(key)
		if err != nil {
			bad = err
			continue
		}
		good, storeKeys = append(good, c.ownKey(key)), append(storeKeys, storeKey)
	}
	return errors.Join(bad, c.change(ctx,
		func(ctx context.Context) error { return c.link.Invalidate(ctx, op, storeKeys) },
		func() {
			for _, key := range good {
				locally(key)
			}
		},
	))
}

// change runs remotely if there is a store, and then locally under mu.
func (c *Cache[K, V]) change(ctx context.Context, remotely func(context.Context) error, locally func()) error {
	if !c.begin() {
		return ErrClosed
	}
	defer c.work.Done()
	var err error
	if c.link != nil {
		ctx, giveBack := borrow.Context(ctx)
		defer giveBack()
		if err = remotely(ctx); err != nil {
			err = c.cacheError(ErrStoreUnavailable, errReplayed, err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	locally()
	return err
}

var errReplayed = errors.New("done on this instance, and queued for the others")

// Set stores a value in both tiers, voids the key's running loads, and announces
// the key to Config.Filter. Concurrent Sets land in the store's order, which
// need not be the origin's; after a write to the origin, prefer Invalidate.
//
// A value that cannot be shared gets an error. It is then kept on this instance
// alone, and the old value is gone everywhere.
//
// Strings and byte slices in the value are copied. What it points to, its other
// slices and its maps included, belongs to the cache from now on.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V, opts ...Option) error {
	key, value = c.ownKey(key), c.ownValue(value)
	storeKey, err := c.storeKey(key)
	if err != nil {
		return err
	}
	o, err := c.cfg.options().with(opts)
	if err != nil {
		return c.keyError(key, err)
	}
	now := c.local.Now()
	r := c.prepare(key, value, o.lifetime, c.knownTags(key, o.tags), local.Times{Loaded: now, Checked: now})
	if r.untagged {
		return c.keyError(key, r.err)
	}
	if c.ahead != nil {
		req := c.request(ctx)
		c.takeValues(&req)
		c.attachValues(r.entry, req.kept)
	}
	if c.link == nil {
		return c.change(ctx, nil, func() {
			c.announce(key)
			c.dropLocal(key)
			c.keep(key, r.entry, r.tags, c.local.Epoch())
		})
	}

	c.encode(key, &r)
	var f *flight[K, V]
	var failed bool
	results := []result[K, V]{r}
	err = c.change(ctx,
		func(ctx context.Context) error {
			c.mu.Lock()
			f = c.newFlight(key, storeKey, writing, standby[K, V]{})
			f.token, f.slot = c.link.NewLeaseToken(), c.slots.main
			c.mu.Unlock()
			err := c.write(ctx, f, results)
			failed = err != nil
			return err
		},
		func() {
			// Where the store has put no order on overlapping changes, the last to end wins.
			keeps := failed || !f.void && !results[0].refused && c.tags.FirstAfter(f.since, r.tags) == 0
			valid := f.since
			if failed {
				valid = c.local.Epoch()
			}
			c.land(f, outcome[K, V]{})
			c.announce(key)
			if c.dropLocal(key); keeps {
				r.entry.ID = f.token
				c.keep(key, r.entry, r.tags, valid)
			}
		},
	)
	if err == nil && results[0].err != nil {
		return c.keyError(key, fmt.Errorf("the value is kept on this instance only, as %w", results[0].err))
	}
	return err
}

// write is a Set in the store: it seizes the lease and commits under it. Were it
// one step, a Set that timed out could land after a later invalidation.
func (c *Cache[K, V]) write(ctx context.Context, f *flight[K, V], results []result[K, V]) (err error) {
	defer func() {
		if err != nil {
			c.link.Owe(f.storeKey)
		}
	}()
	seized, err := c.link.ApplyContext(ctx, []store.Step{{
		Op: store.Seize, Key: f.storeKey, Token: f.token, TTL: c.cfg.LeaseTTL, Announce: c.filterLife(),
	}})
	if err != nil {
		return err
	}
	f.granted = c.link.Clock.Grant(seized[0].Now)
	l := &leases[K, V]{flights: []*flight[K, V]{f}}
	if l.tags, err = tags.Begin(c.link, results[0].tags, false, store.LeaseGrace); err != nil {
		return err
	}
	return c.commit(l, results)
}
