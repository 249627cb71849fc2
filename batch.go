package herdless

import (
	"context"
	"fmt"
)

// GetMany returns the values of the keys, and leaves out those that are absent.
// Each key shares its flight and lease with Get. The keys that need loading go
// to LoadMany, at most MaxBatch at a time, or else to Load side by side.
//
// With an error, which covers every key that failed, it still returns what it
// found.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	values := make(map[K]V, len(keys))
	var missing []K
	for _, key := range keys {
		if e := c.local.Hit(key); e != nil {
			values[key] = e.Value
		} else {
			missing = append(missing, key)
		}
	}
	if len(missing) == 0 && !c.closed.Load() {
		return values, nil
	}
	var failed batchError
	for _, r := range c.readMany(c.request(ctx), missing) {
		switch {
		case r.err == nil:
			values[r.key] = r.entry.Value
		case !r.served:
			failed = append(failed, r.err)
		}
	}
	switch {
	case len(failed) == 1:
		return values, failed[0]
	case len(failed) > 1:
		return values, failed
	case len(keys) == 0:
		return values, ErrClosed
	}
	return values, nil
}

// readMany reads each distinct key once.
func (c *Cache[K, V]) readMany(req request[K, V], keys []K) []read[K, V] {
	reads, seen := make([]read[K, V], 0, len(keys)), make(map[K]struct{}, len(keys))
	for _, key := range keys {
		if _, again := seen[key]; !again {
			seen[key] = struct{}{}
			reads = append(reads, read[K, V]{key: key})
		}
	}
	req.batch = true
	c.read(&req, reads)
	return reads
}

// batchError matches the error of each key, but spells out only the first.
type batchError []error

func (e batchError) Unwrap() []error { return e }

func (e batchError) Error() string {
	return fmt.Sprintf("%v (and %d more keys failed)", e[0], len(e)-1)
}
