package main

import (
	"net/http"
	"testing"
	"time"

	"github.com/herdless/herdless"
)

func eachFramework(t *testing.T, adjust func(*config), test func(*fleet)) {
	t.Parallel()
	for framework := range frameworks {
		t.Run(framework, func(t *testing.T) {
			f := startFleet(t, framework, adjust)
			f.write("old")
			test(f)
		})
	}
}

func TestRefreshKeepsItsKeyAndTenantAfterTheRequestHasEnded(t *testing.T) {
	eachFramework(t, nil, func(f *fleet) { f.refreshBehind(f.reads) })
}

// refreshBehind has stale reads begin refreshes, and holds those back until
// hundreds of other requests have reused the frameworks' contexts and buffers.
func (f *fleet) refreshBehind(reads func(edition string) func(string, productKey) error) {
	f.herd(10, reads("old"))
	f.wantLoads(1, 1)

	f.write("new")
	f.check(f.caches[0].Expire(f.t.Context(), allKeys...))
	f.await("is stale", func(_ productKey, e herdless.Entry[Product], _ bool) bool { return e.Stale })
	func() {
		f.held.Lock()
		defer f.held.Unlock()
		f.herd(10, reads("old"))
	}()

	f.eventually("the refreshes end", func() bool { return f.caches[0].Stats().ActiveFlights+f.caches[1].Stats().ActiveFlights == 0 })
	f.awaitEdition("new")
	f.herd(10, reads("new"))
	f.wantLoads(2, 2)
}

func TestTenantsGetTheirOwnRowsWhileValuesKeepExpiring(t *testing.T) {
	const ttl = 100 * time.Millisecond
	eachFramework(t, func(cfg *config) { cfg.TTL = ttl }, func(f *fleet) {
		began := time.Now()
		f.readUntil("every key has been refreshed twice", func() bool { return f.fewestLoads() >= 3 })
		f.wantLoads(3, 2+int(time.Since(began)/ttl))
	})
}

func refreshAhead(cfg *config) {
	cfg.TTL, cfg.StaleWhileRevalidate = time.Second, 0
	cfg.RefreshAhead = &herdless.RefreshAhead[productKey]{Before: 700 * time.Millisecond, MinReads: 1}
}

func TestRefreshAheadHasEachKeysTenant(t *testing.T) {
	eachFramework(t, refreshAhead, func(f *fleet) {
		began := time.Now()
		f.readUntil("keys have been refreshed ahead", func() bool { return f.fewestLoads() >= 3 && f.loadsAhead() > 0 })
		f.wantLoads(3, 2+int(time.Since(began)/(100*time.Millisecond)))
	})
}

// With chi a load may keep its caller's context, but a refresh-ahead load has no caller.
func TestRefreshAheadWithoutTheTenantHidesNoRow(t *testing.T) {
	f := startFleet(t, "chi", func(cfg *config) {
		refreshAhead(cfg)
		cfg.Context = nil
	})
	f.write("old")
	f.readUntil("refreshes have found nothing, and callers have loaded every key again", func() bool {
		_, tenantless := f.counts()
		return tenantless > 0 && f.fewestLoads() >= 3
	})
}

// readUntil checks every answer of one herd after another.
func (f *fleet) readUntil(what string, done func() bool) {
	f.t.Helper()
	f.eventually(what, func() bool {
		f.herd(4, f.reads("old"))
		return done()
	})
}

func (f *fleet) fewestLoads() int {
	loads, _ := f.counts()
	fewest := loads[allKeys[0]]
	for _, key := range allKeys {
		fewest = min(fewest, loads[key])
	}
	return fewest
}

func (f *fleet) loadsAhead() (n uint64) {
	for _, cache := range f.caches {
		for _, loads := range cache.Stats().LoadCounts {
			if loads.Cause == herdless.CauseAhead && loads.Outcome == herdless.OutcomeLoaded {
				n += loads.Count
			}
		}
	}
	return n
}

func TestRowsOfARolledBackTransactionAreNeverCached(t *testing.T) {
	f := startFleet(t, "chi", nil)
	f.write("old")
	f.herd(4, func(url string, key productKey) error {
		want := preview{Before: key.product("old"), After: key.product("draft")}
		return f.expect("POST "+url+key.path()+"/preview?name="+want.After.Name, http.StatusOK, want)
	})
	f.herd(10, f.reads("old"))
	f.wantLoads(1, 1)
}
