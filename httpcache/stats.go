package httpcache

// What the dashboard and the metrics packages need of a cache.

import "github.com/herdless/herdless"

// Name returns Config.Name.
func (c *Cache) Name() string { return c.cache.Name() }

// Flights returns up to n of the running flights, the oldest first.
func (c *Cache) Flights(n int) []herdless.Flight { return c.cache.Flights(n) }

// HotKeys returns up to n cached URLs, the most requested first.
func (c *Cache) HotKeys(n int) []string { return c.cache.HotKeys(n) }

// Stats returns the counts of the underlying cache. A shared 5xx is a failed
// load, and a read of the marker of an uncacheable URL is a hit.
func (c *Cache) Stats() herdless.Stats { return c.cache.Stats() }
