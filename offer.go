package herdless

import "context"

// Offer lets a loader answer the callers on this instance with a value before
// it returns: those that wait now, and those that come while it
// runs. It is for a value that is of use while it is still being filled, such
// as a stream. The lease is held until the loader returns, and only what it
// returns is kept, and given to other instances, to GetMany and to Warm.
//
// A caller who comes more than LocalTTL into the load waits for the lease's next
// renewal or, if the value has tags or there is no lease, for the load's end.
//
// Only the first Offer counts. It does nothing outside a loader, with a value
// of another type than the loader's or a nil interface, and in a call of
// LoadMany with several keys.
func Offer[V any](ctx context.Context, value V) {
	if loader, ok := ctx.Value(offerKey{}).(offerer); ok {
		loader.offer(value)
	}
}

// offerer takes any value, as Offer may infer a type that only implements the cache's.
type offerer interface{ offer(value any) }

type offerKey struct{}

// preview is what a loader has offered.
type preview[V any] struct {
	value V
	tags  []string
	word  word // as of the start of the load
}

func (ctx *loaderContext[K, V]) offer(offered any) {
	value, ok := offered.(V)
	c, p := ctx.cache, &preview[V]{value: value}
	c.mu.Lock()
	flights := ctx.scope.flights // none once the call is over
	c.mu.Unlock()
	if !ok || len(flights) != 1 {
		return
	}
	f := flights[0]
	if c.cfg.Tags != nil {
		p.tags = mergeTags(c.cfg.Tags(f.key, value))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !ctx.scope.over && f.preview == nil {
		p.tags = append(p.tags, f.tags...)
		p.word, f.preview = word{ctx.began, f.since}, p
		f.tell()
	}
}

// takePreview answers a read with its flight's preview, unless that was, or may
// have been, invalidated before the caller came.
func (c *Cache[K, V]) takePreview(req *request[K, V], r *read[K, V]) bool {
	c.mu.Lock()
	p := r.flight.preview
	voidFrom := c.tags.FirstAfter(p.word.epoch, p.tags)
	renewed := r.flight.renewed
	tagged := len(p.tags) > 0
	c.mu.Unlock()
	// A renewal shows that the key has not been invalidated, but says nothing of tags.
	unsure := !c.reaches(p.word, req) && (tagged || renewed.epoch == 0 || !c.reaches(renewed, req))
	if req.batch || !req.counted() || unsure || voidFrom != 0 && req.epoch >= voidFrom {
		return false
	}
	r.entry = Entry[V]{Value: p.value, Source: FromOrigin}
	r.done, r.served, r.ran, r.shared = true, true, r.leads, !r.leads
	c.countWait(req, r, r.flight.scope)
	c.leave(r.flight)
	return true
}
