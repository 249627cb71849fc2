package herdless

import (
	"context"
	"log/slog"
	"time"

	"github.com/herdless/herdless/internal/filter"
	"github.com/herdless/herdless/internal/local"
	"github.com/herdless/herdless/internal/payload"
)

// filterLife returns how long a build is used, and so how long an announcement
// must last. It is zero without a filter.
func (c *Cache[K, V]) filterLife() time.Duration {
	if c.cfg.Filter == nil {
		return 0
	}
	return (min(2*c.cfg.Filter.Rebuild, payload.MaxDuration) + time.Microsecond - 1).Truncate(time.Microsecond)
}

func (c *Cache[K, V]) setUpFilter() {
	if f := c.cfg.Filter; f != nil {
		c.filter = filter.New[K](f.Capacity, f.FalsePositiveRate, c.filterLife(), c.filterClock)
		c.repeat(0, c.buildFilter)
	}
}

// filterClock ages the filter. A step forward of the store's clock ends
// announcements early, so it ages the filter by as much.
func (c *Cache[K, V]) filterClock() instant {
	if c.link == nil {
		return c.local.Now()
	}
	_, forward := c.link.Clock.Moved()
	return c.local.Now() + forward
}

// buildFilter builds the filter, and returns the time until the next build.
func (c *Cache[K, V]) buildFilter() time.Duration {
	if c.link != nil {
		c.link.ReadClock(c.closing) // or a step before the first miss would go unnoticed
	}
	cfg, began := c.cfg.Filter, c.local.Now()
	ctx, cancel := context.WithTimeout(c.closing, c.filterLife()) // after which it would be too old to use
	defer cancel()
	done := make(chan error, 1)
	go func() { // apart, so that Keys cannot hold up Close by ignoring its context
		err := errGoexit
		defer func() { done <- err }()
		err = guard(func() error {
			n, err := c.filter.Build(ctx, cfg.Keys(ctx))
			if n > cfg.Capacity {
				c.log.Log(slog.LevelWarn, "herdless: there are more keys than Filter.Capacity, so more absent keys will pass",
					slog.Int("keys", n))
			}
			return err
		})
	}()

	select {
	case <-c.aborted.Done():
	case err := <-done:
		if err != nil && !c.closed.Load() {
			c.log.Log(slog.LevelWarn, "herdless: the filter could not be built", slog.Any("error", err))
			return jittered(min(cfg.Rebuild, time.Minute)/4, 0.1, uniform())
		}
	}
	return max(jittered(cfg.Rebuild, 0.1, uniform())-(c.local.Now()-began), cfg.Rebuild/4)
}

func (c *Cache[K, V]) announce(key K) {
	if c.filter != nil {
		c.filter.Announce(key)
	}
}

func (c *Cache[K, V]) denies(key K) bool { return c.filter != nil && c.filter.Denies(key) }

// landFiltered answers "not found" for a key that the filter denies. That is
// not kept: the key may be announced at any moment, and a flood must leave no trace.
func (c *Cache[K, V]) landFiltered(f *flight[K, V], checked word) step {
	c.stats.filtered.Add(1)
	absent := &entry[K, V]{Key: f.key, Times: local.Times{Loaded: never}, Terms: c.termsOf(Lifetime{}, true)}
	c.landNow(f, outcome[K, V]{entry: absent, source: FromLocal, word: checked})
	return stepLanded
}
