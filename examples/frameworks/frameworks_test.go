package main

import (
	"net/http"
	"testing"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/testserver"
)

// The cases share one PostgreSQL, which takes longer to start than they do to run.
func TestServicesUnderLoad(t *testing.T) {
	db, err := openDatabase(t.Context(), testserver.Postgres(t))
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()

	all, chi, fiber := []string{"gin", "fiber", "chi"}, []string{"chi"}, []string{"fiber"}
	for _, c := range []struct {
		name       string
		frameworks []string
		adjust     func(*config)
		test       func(*fleet)
	}{
		{"a refresh keeps its key and tenant after the request has ended", all, nil, refreshOutlastsRequest},
		{"tenants get their own rows while values keep expiring", all, expireQuickly, tenantsGetTheirRows},
		{"refresh-ahead has each key's tenant", all, refreshAhead, refreshAheadHasTenant},
		{"refresh-ahead without the tenant hides no row", chi, refreshAheadWithoutContext, refreshAheadHidesNoRow},
		{"rows of a rolled-back transaction are never cached", chi, nil, rolledBackRowsAreNotCached},
		{"GetMany copies its keys", fiber, nil, getManyCopiesKeys},
		{"Set copies its key, value and tags", fiber, nil, setCopiesStrings},
		{"a replayed Invalidate has its own key", fiber, nil, replayedInvalidateHasItsKey},
		{"a replayed InvalidateTags has its own tag", fiber, nil, replayedInvalidateTagsHasItsTag},
	} {
		for _, framework := range c.frameworks {
			t.Run(framework+"/"+c.name, func(t *testing.T) { c.test(startFleet(t, db, framework, c.adjust)) })
		}
	}
}

func refreshOutlastsRequest(f *fleet) { f.refreshBehind(f.reads) }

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

const shortTTL = 100 * time.Millisecond

func expireQuickly(cfg *config) { cfg.TTL = shortTTL }

func tenantsGetTheirRows(f *fleet) {
	began := time.Now()
	f.readUntil("every key has been refreshed twice", func() bool { return f.fewestLoads() >= 3 })
	f.wantLoads(3, 2+int(time.Since(began)/shortTTL))
}

func refreshAhead(cfg *config) {
	cfg.TTL, cfg.StaleWhileRevalidate = time.Second, 0
	cfg.RefreshAhead = &herdless.RefreshAhead[productKey]{Before: 700 * time.Millisecond, MinReads: 1}
}

func refreshAheadHasTenant(f *fleet) {
	began := time.Now()
	f.readUntil("keys have been refreshed ahead", func() bool { return f.fewestLoads() >= 3 && f.loadsAhead() > 0 })
	f.wantLoads(3, 2+int(time.Since(began)/shortTTL))
}

// With chi a load may keep its caller's context, but a refresh-ahead load has no caller.
func refreshAheadWithoutContext(cfg *config) {
	refreshAhead(cfg)
	cfg.Context = nil
}

func refreshAheadHidesNoRow(f *fleet) {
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

func rolledBackRowsAreNotCached(f *fleet) {
	f.herd(4, func(url string, key productKey) error {
		want := preview{Before: key.product("old"), After: key.product("draft")}
		return f.expect("POST "+url+key.path()+"/preview?name="+want.After.Name, http.StatusOK, want)
	})
	f.herd(10, f.reads("old"))
	f.wantLoads(1, 1)
}
