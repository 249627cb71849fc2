package engine

// The rules for local copies.

import (
	"time"

	"github.com/herdless/herdless/internal/flight"
	"github.com/herdless/herdless/internal/format/payload"
	"github.com/herdless/herdless/internal/local"
)

// defaultLocalTTL applies while notices are arriving.
const defaultLocalTTL = time.Minute

// localTTL returns how long a copy is trusted after the store confirmed it.
func (e *Engine) localTTL() time.Duration {
	switch {
	case e.cfg.LocalTTL != 0:
		return max(e.cfg.LocalTTL, 0)
	case e.listening.Load():
		return defaultLocalTTL
	default:
		return time.Second
	}
}

func (e *Engine) trust() flight.Trust {
	return flight.Trust{
		HasStore: e.hasStore(), StoreDown: e.coord.Down(), Strict: e.cfg.Strict,
		LocalTTL: e.localTTL(), RecheckEpoch: e.local.RecheckEpoch(),
	}
}

func localCopy(entry *local.Entry, standing local.Standing) candidate {
	return candidate{entry, FromLocal, flight.Confirmed(flight.Moment{At: entry.Checked, Epoch: standing.ValidIn})}
}

// fallbackFrom returns the local copy as a new flight's fallback.
func (e *Engine) fallbackFrom(entry *local.Entry, standing local.Standing, now flight.Instant) candidate {
	if entry == nil || now >= entry.Until() {
		return candidate{}
	}
	return localCopy(entry, standing)
}

func (e *Engine) termsOf(life payload.Lifetime, absent bool, failures int) *local.Terms {
	t := e.terms
	if !absent && failures == 0 && life.StaleWhileRevalidate == t.StaleWhileRevalidate &&
		life.StaleIfError == t.StaleIfError && life.Retain == t.Retain {
		return t
	}
	return &local.Terms{
		StaleWhileRevalidate: life.StaleWhileRevalidate, StaleIfError: life.StaleIfError, Retain: life.Retain,
		Absent: absent, Failures: failures,
	}
}

// attachTags ties a new entry to its tags. It needs mu.
func (e *Engine) attachTags(entry *local.Entry, tags []string) {
	if len(tags) > 0 && entry.Tags == nil {
		entry.Terms = new(*entry.Terms)
		entry.Tags = e.tags.Cells(tags)
	}
}

// attachValues has a new entry remember the values for its refresh-ahead loads.
func (e *Engine) attachValues(entry *local.Entry, values *local.Values) {
	if e.ahead != nil && values != nil && entry.Values != values {
		entry.Terms = new(*entry.Terms)
		entry.Values = values
	}
}

// attachHead has a new entry remember what spares the store sending it again.
func attachHead(entry *local.Entry, head []byte) {
	if head != nil {
		entry.Terms = new(*entry.Terms)
		entry.Head = head
	}
}

// keep makes a new entry, known to be valid in the given epoch, the key's local
// copy. If it is nil or of no more use, the key is left with none. It needs mu.
func (e *Engine) keep(key local.Key, entry *local.Entry, tags []string, valid local.Epoch) {
	if entry == nil || e.eventTime() >= entry.Until() {
		e.local.Remove(key)
		return
	}
	e.attachTags(entry, tags)
	entry.FastUntil = entry.EarlyWindow(e.cfg.Beta)
	if e.hasStore() {
		entry.FastUntil = min(entry.FastUntil, entry.Checked+e.localTTL())
	}
	if entry.Rescue != nil {
		entry.FastUntil = min(entry.FastUntil, entry.Rescue.ReloadAt)
	}
	if !e.ahead.always(key) {
		e.local.Put(key, entry, valid)
		return
	}
	old, _ := e.local.Lookup(key)
	e.local.Put(key, entry, valid)
	e.ahead.rememberValues(key, entry.Values)
	// Once for each load, or a refresh that finds the same value would start the next.
	if old == nil || old.Loaded != entry.Loaded {
		e.planRefresh(key, entry, e.cfg.Options)
	}
}

// amend replaces the key's local copy, if any, with a changed one. It needs mu.
func (e *Engine) amend(key local.Key, change func(*local.Entry)) {
	if old, standing := e.local.Lookup(key); old != nil {
		e.keep(key, e.amended(old, change), nil, standing.ValidIn)
	}
}

func (e *Engine) amended(old *local.Entry, change func(*local.Entry)) *local.Entry {
	if old == nil {
		return nil
	}
	entry := e.local.Clone(old)
	change(entry)
	return entry
}

// forbidStale takes the stale windows from the key's copies after a permanent
// failure. It needs mu.
func (e *Engine) forbidStale(f *Flight) {
	strip := func(entry *local.Entry) {
		entry.Terms = new(*entry.Terms)
		entry.StaleWhileRevalidate, entry.StaleIfError = 0, 0
	}
	f.fallback.entry = e.amended(f.fallback.entry, strip)
	if !f.Void {
		e.amend(f.key, strip)
		e.passReads(f.key)
	}
}

// passReads keeps the key's running reads of the store from undoing what a load
// has just done to the local copy. It needs mu.
func (e *Engine) passReads(key local.Key) {
	for f := range e.flights.of(key) {
		f.passed = true
	}
}
