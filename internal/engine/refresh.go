package engine

// Loads that nobody waits for.

import (
	"github.com/herdless/herdless/internal/flight"
	"github.com/herdless/herdless/internal/local"
	"github.com/herdless/herdless/store"
)

// due is a key that needs a refresh.
type due struct {
	key    local.Key
	text   string
	loaded flight.Instant // of the entry that is due
	cause  Cause
}

// refreshBehind starts the refreshes that a request's answers call for.
func (e *Engine) refreshBehind(req *Request, reads []Read) {
	var keys []due
	for i := range reads {
		if r := &reads[i]; r.refresh != CauseMiss {
			keys = append(keys, due{key: r.Key, loaded: r.loadedAt, cause: r.refresh})
		}
	}
	if len(keys) > 0 && e.canLoad(&req.Order) {
		e.takeValues(req)
		e.refresh(req.Order, keys)
	}
}

func (e *Engine) refresh(o Order, keys []due) {
	for i := range keys {
		keys[i].text, _ = e.text(keys[i].key) // it has been cached, so it is valid
	}
	e.mu.Lock()
	defer e.unlock()
	e.startRefreshes(o, keys, nil)
}

// startRefreshes starts a flight for each key that has none and is not backing
// off. It needs mu.
func (e *Engine) startRefreshes(o Order, keys []due, storeErr error) {
	if e.life.closed.Load() {
		return
	}
	o.wish, o.cause, o.Unprotected, o.outer, o.parent, o.lender = flight.Get, keys[0].cause, false, nil, nil, nil
	var started []*Flight
	now := e.local.Now()
	for _, d := range keys {
		entry, standing := e.local.Lookup(d.key)
		busy := e.flights.open(d.key, flight.ToLoad) != nil
		paused := e.knownBackoff(d.key, now) != nil || e.blind(&o) && e.failures.undecided(d.key, now)
		if busy || paused || !e.stillDue(d, entry) {
			continue
		}
		var replaces store.Token
		if entry != nil {
			replaces = entry.ID
		}
		started = append(started, e.newFlight(&o, d.key, d.text, flight.ToLoad, replaces, e.fallbackFrom(entry, standing, now)))
	}
	e.start(&o, started, storeErr)
}

// stillDue guards against refreshing an entry that has just replaced the one
// that was due.
func (e *Engine) stillDue(d due, entry *local.Entry) bool {
	if entry == nil {
		return e.ahead.always(d.key)
	}
	return entry.Loaded == d.loaded
}
