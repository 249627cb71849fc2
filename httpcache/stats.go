package httpcache

// What the dashboard and the metrics packages need of a cache.

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/herdless/herdless"
)

// Name returns Config.Name.
func (c *Cache) Name() string { return c.cache.Name() }

// Flights returns up to n of the running flights, the oldest first.
func (c *Cache) Flights(n int) []herdless.Flight { return c.cache.Flights(n) }

// HotKeys returns up to n cached URLs, the most requested first.
func (c *Cache) HotKeys(n int) []string { return c.cache.HotKeys(n) }

// failureCount counts the failures that the loader returned as values, which
// the Cache takes for successes.
type failureCount struct {
	total atomic.Uint64

	// A failure is counted here just before the Cache counts its load, so these
	// remember what was last reported, and no count ever goes down.
	mu             sync.Mutex
	failed, loaded uint64
}

// Stats returns the counts of the underlying cache. A shared 5xx is a failed
// load, and a read of the marker of an uncacheable URL is a hit.
func (c *Cache) Stats() herdless.Stats {
	n := &c.failures
	n.mu.Lock()
	defer n.mu.Unlock()
	stats := c.cache.Stats()
	count := func(outcome herdless.Outcome) *uint64 {
		return &stats.LoadCounts[slices.IndexFunc(stats.LoadCounts, func(l herdless.LoadCount) bool {
			return l.Cause == herdless.CauseMiss && l.Outcome == outcome
		})].Count
	}
	loaded := count(herdless.OutcomeLoaded)
	n.failed = min(n.total.Load(), *loaded-n.loaded)
	n.loaded = *loaded - n.failed
	*loaded = n.loaded
	*count(herdless.OutcomeFailed) += n.failed
	stats.LoadErrors += n.failed
	return stats
}
