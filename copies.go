package herdless

// The rules for local copies.

import (
	"time"

	"github.com/herdless/herdless/internal/local"
)

// localTTL returns how long a copy is trusted after the store vouched for it.
func (c *Cache[K, V]) localTTL() time.Duration {
	switch {
	case c.cfg.LocalTTL != 0:
		return max(c.cfg.LocalTTL, 0)
	case c.listening.Load():
		return time.Minute
	default:
		return time.Second
	}
}

// trusts reports whether a copy may be served without asking the store.
func (c *Cache[K, V]) trusts(e *entry[K, V], standing local.Standing, now instant) bool {
	if c.link == nil || c.trustsBlindly() {
		return true
	}
	return now < e.Checked+c.localTTL() && (!standing.Doubted || c.link.Down())
}

// trustsBlindly reports whether the store is down, and copies are served all the same.
func (c *Cache[K, V]) trustsBlindly() bool { return c.link.Down() && !c.cfg.Strict }

// word is when a flight last knew that an entry had not been invalidated. The
// zero word is good for ever.
type word struct {
	at    instant
	epoch local.Epoch
}

// noWord stands in when the store cannot be asked. It reaches the callers who
// have come by now; for later ones, the store may be back.
func (c *Cache[K, V]) noWord(now instant) word { return word{now - c.localTTL(), c.local.Epoch()} }

// reaches is trusts for what a flight holds. A caller who boards long after the
// word, or after a gap in the notices, must ask the store as for a local copy.
func (c *Cache[K, V]) reaches(w word, req *request[K, V]) bool {
	if c.link == nil || w.epoch == 0 || c.trustsBlindly() {
		return true
	}
	if c.cfg.Strict && c.cfg.LocalTTL == Off {
		return req.arrived <= w.at && req.epoch <= w.epoch
	}
	return req.arrived <= w.at+c.localTTL() && (req.epoch <= w.epoch || !c.local.Doubts(w.epoch))
}

// standbyFor hides a flight's standby from a read that its word does not reach.
// It then says whether the read should ask the store, which may vouch for it.
func (c *Cache[K, V]) standbyFor(req *request[K, V], r *read[K, V], sb standby[K, V]) (_ standby[K, V], ask bool) {
	if !sb.vouched || r.storeErr != nil && !c.cfg.Strict || c.reaches(sb.word, req) {
		return sb, false
	}
	return standby[K, V]{}, !r.checked && sb.stage(c.local.Now()) <= reserve
}

func (c *Cache[K, V]) termsOf(life Lifetime, absent bool) *local.Terms {
	if t := c.terms; !absent && life == (Lifetime{life.TTL, t.StaleWhileRevalidate, t.StaleIfError, t.Retain}) {
		return t
	}
	return &local.Terms{
		StaleWhileRevalidate: life.StaleWhileRevalidate, StaleIfError: life.StaleIfError, Retain: life.Retain, Absent: absent,
	}
}

// attachTags ties a new entry to its tags. It needs mu.
func (c *Cache[K, V]) attachTags(e *entry[K, V], tags []string) {
	if len(tags) > 0 && e.Tags == nil {
		e.Terms = new(*e.Terms)
		e.Tags = c.tags.Cells(tags)
	}
}

// keep makes a new entry, known to be valid in the given epoch, the key's local
// copy. If it is nil or of no more use, the key is left with none. It needs mu.
func (c *Cache[K, V]) keep(key K, e *entry[K, V], tags []string, valid local.Epoch) {
	if e == nil || c.local.Now() >= e.Until() {
		c.local.Remove(key)
		return
	}
	c.attachTags(e, tags)
	c.ahead.remember(key, e.Values)
	e.Quiet = earlyWindow(e.Times, c.cfg.Beta)
	if c.link != nil {
		e.Quiet = min(e.Quiet, e.Checked+c.localTTL())
	}
	if c.ahead.always(key) {
		// Once for each load, or a refresh that finds the same value would start the next.
		if old, _ := c.local.Lookup(key); old == nil || old.Loaded != e.Loaded {
			defer c.planRefresh(e, c.cfg.options())
		}
	}
	c.local.Put(e, valid)
}

// amend replaces the key's local copy, if any, with a changed one. It needs mu.
func (c *Cache[K, V]) amend(key K, change func(*entry[K, V])) {
	old, standing := c.local.Lookup(key)
	if old == nil {
		return
	}
	e := old.Clone()
	if change(e); standing.Doubted {
		e.Checked = -never
	}
	c.keep(key, e, nil, standing.Epoch)
}

// forbidStale takes the stale windows from the key's copies after a permanent
// failure. It needs mu.
func (c *Cache[K, V]) forbidStale(f *flight[K, V]) {
	strip := func(e *entry[K, V]) {
		e.Terms = new(*e.Terms)
		e.StaleWhileRevalidate, e.StaleIfError = 0, 0
	}
	if f.standby.entry != nil {
		f.standby.entry = f.standby.entry.Clone()
		strip(f.standby.entry)
	}
	if !f.void {
		c.amend(f.key, strip)
	}
}

// dropLocal is the local half of an invalidation. It needs mu.
func (c *Cache[K, V]) dropLocal(key K) {
	c.local.Remove(key)
	delete(c.failures, key)
	for f := c.flights[key]; f != nil; f = f.older {
		f.makeVoid()
	}
}

// expireLocal is the local half of an Expire that took place at the given time
// or, if that is not exact, before it. It needs mu.
func (c *Cache[K, V]) expireLocal(key K, at instant, exact bool) {
	expire := func(e *entry[K, V]) {
		if e.Expires = max(min(e.Expires, at), e.Loaded); !exact {
			e.Checked = -never // the store knows when
		}
	}
	c.amend(key, expire)
	delete(c.failures, key)
	for f := c.flights[key]; f != nil; f = f.older {
		sb := f.standby
		if f.makeVoid(); sb.entry != nil {
			sb.entry = sb.entry.Clone()
			expire(sb.entry)
			f.standby = sb
		}
	}
}

// dropTagsLocal is the local half of InvalidateTags. It needs mu.
func (c *Cache[K, V]) dropTagsLocal(tags ...string) {
	epoch := c.local.Epoch()
	for _, name := range tags {
		c.tags.Invalidate(name, epoch+1)
	}
	c.local.Advance()

	// A load that is known to carry one of the tags is doomed, so later callers
	// need not wait for it, or for its lease.
	for f := range c.allFlights() {
		if f.phase == PhaseLoading && c.tags.FirstAfter(epoch, f.tags) != 0 {
			f.disowned = true
			for other := c.flights[f.key]; other != nil; other = other.older {
				other.wake()
			}
			f.makeVoid()
		}
	}
}

// clearLocal is the local half of Clear. It needs mu.
func (c *Cache[K, V]) clearLocal() {
	c.local.Clear()
	c.cleared = true
	clear(c.failures)
	for f := range c.allFlights() {
		f.makeVoid()
	}
}

// makeVoid needs mu.
func (f *flight[K, V]) makeVoid() {
	f.void, f.standby = true, standby[K, V]{}
	f.wake() // if it is waiting for a lease, that is gone
}
