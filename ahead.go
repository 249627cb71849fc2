package herdless

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/herdless/herdless/internal/local"
	"github.com/herdless/herdless/internal/schedule"
)

// timetable is the scheduler of RefreshAhead: one timer for all keys. A key is
// entered by the read that makes it popular, with that read's options.
type timetable[K comparable] struct {
	// pinned has the keys of RefreshAhead.Always, and never changes. Their values
	// are kept here too, as these keys are loaded even when they have no entry.
	pinned map[K]*atomic.Pointer[local.Values]
	timer  *time.Timer

	mu    sync.Mutex // taken after Cache.mu, never before
	table schedule.Table[K, *options]
}

func (t *timetable[K]) always(key K) bool {
	if t == nil {
		return false
	}
	_, ok := t.pinned[key]
	return ok
}

func (t *timetable[K]) remember(key K, values *local.Values) {
	if values != nil && t.always(key) {
		t.pinned[key].Store(values)
	}
}

// refreshTerms is what the keys of one batch of refreshes have in common.
type refreshTerms struct {
	options *options // nil for the defaults
	values  *local.Values
}

func (c *Cache[K, V]) setUpRefreshAhead() error {
	if c.cfg.RefreshAhead == nil {
		return nil
	}
	c.ahead = &timetable[K]{pinned: map[K]*atomic.Pointer[local.Values]{}}
	for _, key := range c.cfg.RefreshAhead.Always {
		if _, err := c.storeKey(key); err != nil {
			return fmt.Errorf("herdless: Config.RefreshAhead.Always: %w", err)
		}
		c.ahead.pinned[c.ownKey(key)] = new(atomic.Pointer[local.Values])
	}
	c.ahead.timer = c.idleTimer(c.refreshAhead)
	return nil
}

func (c *Cache[K, V]) refreshTime(e *entry[K, V]) instant {
	if e.Absent {
		return e.Expires
	}
	return refreshAheadAt(e.Times, c.cfg.RefreshAhead.Before, e.Heat(c.local.Now()))
}

// planRefresh enters an entry in the timetable.
func (c *Cache[K, V]) planRefresh(e *entry[K, V], o options) {
	var own *options // nil for the defaults, which lets keys share a batch
	if len(o.tags) > 0 || o.lifetime != c.cfg.options().lifetime {
		own = new(o)
	}
	c.plan(e.Key, c.refreshTime(e), own)
}

func (c *Cache[K, V]) plan(key K, at instant, o *options) {
	t := c.ahead
	t.mu.Lock()
	defer t.mu.Unlock()
	if next, ok := t.table.Next(); !ok || at < next {
		t.timer.Reset(at - c.local.Now())
	}
	t.table.Set(key, at, o)
	if t.table.Len() > 2*c.local.Len()+1024 {
		t.table.Prune(func(key K) bool {
			e, _ := c.local.Lookup(key)
			return e == nil
		})
	}
}

// refreshAhead starts the refreshes whose time has come.
func (c *Cache[K, V]) refreshAhead() {
	t, now := c.ahead, c.local.Now()
	batches := map[refreshTerms][]due[K]{}

	t.mu.Lock()
	for {
		key, o, ok := t.table.Pop(now)
		if !ok {
			break
		}
		e, _ := c.local.Lookup(key)
		if e == nil || !t.always(key) && (e.Absent || e.Reads() < c.cfg.RefreshAhead.MinReads) {
			continue
		}
		if at := c.refreshTime(e); now < at {
			t.table.Set(key, at, o)
			continue
		}
		terms := refreshTerms{o, e.Values}
		batches[terms] = append(batches[terms], due[K]{key: key, loaded: e.Loaded, cause: CauseAhead})
		// Should this refresh fail, try again while there is time.
		if retry := now + max((e.Expires-now)/4, 100*time.Millisecond); retry < e.Expires {
			t.table.Set(key, retry, o)
		}
	}
	if next, ok := t.table.Next(); ok {
		t.timer.Reset(next - now)
	}
	t.mu.Unlock()

	c.refreshUnasked(batches)
}

// refreshAlways loads the Always keys that have no fresh copy: at the start, and
// after an invalidation, an eviction or a run of failures.
func (c *Cache[K, V]) refreshAlways() {
	if c.ahead == nil {
		return
	}
	batches, now := map[refreshTerms][]due[K]{}, c.local.Now()
	for key, values := range c.ahead.pinned {
		terms := refreshTerms{values: values.Load()}
		if e, _ := c.local.Lookup(key); e == nil {
			batches[terms] = append(batches[terms], due[K]{key: key, cause: CauseAhead})
		} else if now >= e.Expires {
			batches[terms] = append(batches[terms], due[K]{key: key, loaded: e.Loaded, cause: CauseAhead})
		}
	}
	c.refreshUnasked(batches)
}

func (c *Cache[K, V]) refreshUnasked(batches map[refreshTerms][]due[K]) {
	for terms, keys := range batches {
		req := c.request(context.Background())
		req.batch, req.cause = len(keys) > 1, CauseAhead
		req.kept, req.values = terms.values, cmp.Or(terms.values, noValues).Context
		if terms.options != nil {
			req.options = *terms.options
		}
		c.refresh(req, keys)
	}
}
