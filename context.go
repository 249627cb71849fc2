package herdless

import (
	"context"
	"slices"

	"github.com/herdless/herdless/internal/borrow"
	"github.com/herdless/herdless/internal/local"
)

// KeepValues returns a function for Config.Context that gives a load the
// caller's values for these keys, and no others. Strings and byte slices in the
// values are copied; what a value points to must outlast the request.
func KeepValues(keys ...any) func(context.Context) context.Context {
	keys, own := slices.Clone(keys), borrow.Copier[any]()
	return func(caller context.Context) context.Context {
		kept := context.Background()
		for _, key := range keys {
			if value := caller.Value(key); value != nil {
				kept = context.WithValue(kept, key, own(value))
			}
		}
		return kept
	}
}

// noValues is shared, so that the keys that have it can share a batch.
var noValues = &local.Values{Context: context.Background()}

// takeValues takes from the caller's context all that its loads will have of
// it. It runs on the caller's goroutine.
func (c *Cache[K, V]) takeValues(req *request[K, V]) {
	if req.values != nil {
		return
	}
	req.loaders, _ = req.ctx.Value(loadersKey{}).(*loaders)
	req.values = req.ctx
	if c.cfg.Context == nil || req.peek {
		return
	}
	req.kept = noValues
	if ctx := c.cfg.Context(req.ctx); ctx != nil && ctx != context.Background() {
		req.kept = &local.Values{Context: ctx}
	}
	req.values = req.kept.Context
}

// attachValues has an entry remember the values for its refresh-ahead loads.
func (c *Cache[K, V]) attachValues(e *entry[K, V], values *local.Values) {
	if c.ahead != nil && values != nil && e.Values != values {
		e.Terms = new(*e.Terms)
		e.Values = values
	}
}
