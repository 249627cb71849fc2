package herdless

// The caller's wait for its flight.

import (
	"errors"
	"time"
)

// awaitAll waits for each read's flight. A loader lends out its slot meanwhile.
func (c *Cache[K, V]) awaitAll(req *request[K, V], reads []read[K, V]) {
	if req.scope != nil {
		req.scope.slot.Yield()
		defer req.scope.slot.Resume()
	}
	for i := range reads {
		if r := &reads[i]; r.flight != nil {
			c.await(req, r)
			if req.scope != nil {
				if errors.Is(r.err, ErrOverloaded) {
					req.scope.overloaded.Store(true)
				}
				c.mu.Lock()
				req.scope.stopWaitingFor(r.flight)
				c.mu.Unlock()
			}
			r.flight, r.leads = nil, false
		}
	}
}

// await waits until the read's flight lands, or its standby is good enough.
func (c *Cache[K, V]) await(req *request[K, V], r *read[K, V]) {
	f := r.flight
	news, patience := f.firstNews, (<-chan time.Time)(nil)
	for {
		var err error
		select {
		case <-news:
		case <-patience:
		case <-req.ctx.Done():
			err = req.ctx.Err()
		}
		if f.landed.Load() { // preferred to anything else that is ready
			c.conclude(req, r)
			return
		}

		c.mu.Lock()
		sb, ask := c.standbyFor(req, r, f.standby)
		load, previewed := f.scope, f.preview != nil
		news = f.nextNews()
		c.mu.Unlock()
		if f.landed.Load() { // while this caller waited for the lock
			continue
		}
		if previewed && err == nil && c.takePreview(req, r) {
			return
		}
		now := c.local.Now()
		switch s, left := sb.ifVouched().stage(now), req.arrived+c.cfg.StaleWait-now; {
		case err != nil:
			if c.cfg.Strict {
				sb = sb.ifVouched()
			}
			c.fail(req, r, err, sb.atDeadline(err))
			c.countWait(req, r, load)
		case ask: // on the next round
		case req.takes(s) && !req.rejects(sb.entry):
			c.serve(req, r, sb.entry, sb.source, s != fresh)
		case s != reserve || !req.counted() || c.cfg.StaleWait == Off:
			continue
		case left > 0:
			patience = time.After(left)
			continue
		default:
			c.serve(req, r, sb.entry, sb.source, true)
			c.countWait(req, r, load)
		}
		c.leave(f)
		return
	}
}

// cameTooLate reports whether an outcome had been invalidated or had expired, or
// may have, before the request began. A request keeps its time of arrival when
// it tries again, so it is never too late for a flight that began after it.
func (c *Cache[K, V]) cameTooLate(req *request[K, V], out *outcome[K, V]) bool {
	return out.voidFrom != 0 && req.epoch >= out.voidFrom || req.arrived > out.goodUntil || !c.reaches(out.word, req)
}

// conclude answers a read from its flight, which has landed. It leaves the read
// open if that flight cannot answer it.
func (c *Cache[K, V]) conclude(req *request[K, V], r *read[K, V]) {
	out := &r.flight.outcome
	sb, ask := c.standbyFor(req, r, out.standby)
	switch {
	case c.cameTooLate(req, out):
		return
	case out.err != nil && ask: // the store may yet vouch for a stale value
		return
	case out.covered && req.reloads: // it has turned the stale value down
		r.storeErr = out.storeErr
		return
	case out.covered && req.counted() && sb.stage(c.local.Now()) > reserve:
		return // the stale value has run out, so the fallback is due after all
	case !out.ofLoad && out.err == nil && req.rejects(out.entry) && c.canLoad(req):
		r.rejected = out.entry.ID // too old for this Reload
		return
	case r.flight.kind == checking:
		r.checked, r.storeErr = true, out.err
		if req.rejects(out.entry) && c.canLoad(req) {
			return
		}
		if s := stageOf(out.entry, c.local.Now()); req.takes(s) || req.peek && s <= reserve {
			c.serve(req, r, out.entry, out.source, s != fresh)
		} else if out.err != nil && !c.canLoad(req) {
			c.fail(req, r, c.keyError(r.key, ErrStoreUnavailable, out.err), standby[K, V]{})
		}
		return
	case out.err != nil:
		c.fail(req, r, out.err, sb)
	case out.source == FromOrigin && req.counted() && !req.reloads && sb.stage(c.local.Now()) == revalidating:
		// It was due this value at once. That the refresh beat it to it is chance.
		c.serve(req, r, sb.entry, sb.source, true)
		return
	default:
		c.serve(req, r, out.entry, out.source, false)
	}
	r.ran = r.leads && r.flight.scope != nil
	r.shared = out.ofLoad && !r.ran
	if out.waited {
		c.countWait(req, r, r.flight.scope)
	}
}
