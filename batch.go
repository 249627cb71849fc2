package herdless

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// GetMany returns the values of the keys, and leaves out those that are absent.
// Each key shares its flight and lease with Get. The keys that need loading go
// to LoadMany, at most MaxBatch at a time, or else to Load side by side.
//
// With an error it still returns what it found. The error matches that of each
// key that failed, and errors.As finds [KeyErrors] in it.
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
	var failed *batchError[K]
	for _, r := range c.readMany(c.request(ctx), missing) {
		switch {
		case r.err == nil:
			values[r.key] = r.entry.Value
		case !r.served:
			if failed == nil {
				failed = &batchError[K]{first: r.err, all: KeyErrors[K]{}}
			}
			failed.all[r.key] = r.err
		}
	}
	switch {
	case failed != nil:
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

// KeyErrors has the error of each key that a GetMany could not answer.
type KeyErrors[K comparable] map[K]error

// Error says how many keys failed.
func (e KeyErrors[K]) Error() string { return fmt.Sprintf("herdless: %d keys failed", len(e)) }

// Unwrap returns the keys' errors, in no order.
func (e KeyErrors[K]) Unwrap() []error { return slices.Collect(maps.Values(e)) }

// batchError matches the error of each key, but spells out only the first.
type batchError[K comparable] struct {
	first error
	all   KeyErrors[K]
}

func (e *batchError[K]) Unwrap() error { return e.all }

func (e *batchError[K]) Error() string {
	if len(e.all) == 1 {
		return e.first.Error()
	}
	return fmt.Sprintf("%v (and %d more keys failed)", e.first, len(e.all)-1)
}
