package demo

import (
	"context"
	"sync"
	"time"
)

// cacheAside is the cache that most services start with: look, and on a miss
// query the origin and keep the answer. It is given every advantage: the whole
// fleet shares it at no cost, and the first answer to arrive ends the misses.
type cacheAside struct {
	origin *origin
	ttl    time.Duration

	mu      sync.Mutex // guards the rest
	entries map[int64]asideEntry
	misses  int
}

type asideEntry struct {
	product product
	expires time.Time
}

func (c *cacheAside) get(ctx context.Context, id int64) (product, error) {
	if p, ok := c.lookup(id); ok {
		return p, nil
	}
	p, err := c.origin.product(ctx, id)
	if err == nil {
		c.keep(p)
	}
	return p, err
}

func (c *cacheAside) lookup(id int64) (product, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[id]
	if time.Now().Before(e.expires) {
		return e.product, true
	}
	c.misses++
	return product{}, false
}

// keep leaves a fresh entry alone, so that keys expire as often as in the other modes.
func (c *cacheAside) keep(p product) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now := time.Now(); !now.Before(c.entries[p.ID].expires) {
		c.entries[p.ID] = asideEntry{p, now.Add(c.ttl)}
	}
}

func (c *cacheAside) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.entries)
}

func (c *cacheAside) missed() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.misses
}
