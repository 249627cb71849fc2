package herdless

import (
	"context"
	"time"
)

// Reload is GetEntry for a caller that wants a value younger than maxAge, fresh
// though an older one may be. It takes a younger value from either tier, or a
// load that is running, before it starts one; so callers that reject the same
// entry, each passing its Age, cause one load. Other callers get the old value
// meanwhile, and so does this one if the load fails.
func (c *Cache[K, V]) Reload(ctx context.Context, key K, maxAge time.Duration) (Entry[V], error) {
	req := c.request(ctx)
	req.reloads, req.tooOld = true, c.local.Now()-min(max(maxAge, 0), never)
	return c.readOne(req, key)
}

// rejects reports whether the request is a Reload for which e is too old.
func (req *request[K, V]) rejects(e *entry[K, V]) bool {
	return req.reloads && e != nil && e.Loaded <= req.tooOld
}
