package herdless

// Loads that nobody waits for.

// due is a key that needs a refresh.
type due[K comparable] struct {
	key      K
	loaded   instant // of the entry that is due
	cause    Cause
	storeErr error // the store has just failed, so do not ask it
}

// refreshBehind starts the refreshes that a request's answers call for.
func (c *Cache[K, V]) refreshBehind(req *request[K, V], reads []read[K, V]) {
	var keys []due[K]
	for i := range reads {
		if r := &reads[i]; r.refresh != "" {
			keys = append(keys, due[K]{key: c.ownKey(r.key), loaded: r.loadedAt, cause: r.refresh})
		}
	}
	if len(keys) > 0 && c.canLoad(req) {
		c.takeValues(req)
		c.refresh(*req, keys)
	}
}

// refresh starts a flight for each key that has none and is not backing off.
func (c *Cache[K, V]) refresh(req request[K, V], keys []due[K]) {
	storeKeys := make([]string, len(keys))
	for i, d := range keys {
		storeKeys[i], _ = c.storeKey(d.key) // it has been cached, so it is valid
	}
	req.cause, req.scope, req.unprotected = keys[0].cause, nil, false

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() {
		return
	}
	var started []*flight[K, V]
	now := c.local.Now()
	for i, d := range keys {
		e, standing := c.local.Lookup(d.key)
		if c.openFlight(d.key, loading) != nil || c.backoffError(d.key, now) != nil || !c.stillDue(d, e) {
			continue
		}
		if req.blind() && c.failures[d.key].awaitsCaller(now) {
			continue
		}
		f := c.newFlight(d.key, storeKeys[i], loading, c.standbyOf(e, standing, now))
		if f.storeErr = d.storeErr; e != nil {
			f.replaces = e.ID
		}
		started = append(started, f)
	}
	c.launch(&req, started)
}

// stillDue guards against refreshing an entry that has just replaced the one
// that was due.
func (c *Cache[K, V]) stillDue(d due[K], e *entry[K, V]) bool {
	if e == nil {
		return c.ahead.always(d.key)
	}
	return e.Loaded == d.loaded
}
