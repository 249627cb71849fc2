package main

// Each of these hands the cache strings whose bytes Fiber then reuses.

import (
	"net/http"
	"strings"
)

func getManyCopiesKeys(f *fleet) {
	f.refreshBehind(func(edition string) func(string, productKey) error {
		return func(url string, first productKey) error {
			// Each list starts at another SKU, so the batches overlap.
			var skus []string
			want := map[string]Product{}
			for _, key := range allKeys {
				if key.Tenant == first.Tenant && key.SKU >= first.SKU && len(skus) < 3 {
					skus, want[key.SKU] = append(skus, key.SKU), key.product(edition)
				}
			}
			return f.expect("GET "+url+"/"+first.Tenant+"/products?skus="+strings.Join(skus, ","), http.StatusOK, want)
		}
	})
}

func setCopiesStrings(f *fleet) {
	f.check(f.db.exec(f.t.Context(), "DELETE FROM tenant_products"))
	f.herd(1, func(url string, key productKey) error {
		p := key.product("old")
		return f.expect("POST "+url+key.path()+"?name="+p.Name+"&category="+p.Category, http.StatusOK, nil)
	})
	f.herd(10, f.reads("old"))
	f.wantLoads(0, 0)

	f.herd(1, f.deletesCategory(http.StatusOK))
	f.awaitGone()
	f.herd(10, f.readsNothing)
	f.wantLoads(1, 1)
}

func replayedInvalidateHasItsKey(f *fleet) {
	f.herd(2, f.reads("old"))
	f.whileRedisRefusesWrites(func(url string, key productKey) error {
		return f.expect("PATCH "+url+key.path()+"?name="+key.product("new").Name, http.StatusAccepted, nil)
	})
	f.herd(10, f.reads("new"))
	f.wantLoads(2, 2)
}

func replayedInvalidateTagsHasItsTag(f *fleet) {
	f.herd(2, f.reads("old"))
	f.whileRedisRefusesWrites(f.deletesCategory(http.StatusAccepted))
	f.herd(10, f.readsNothing)
	f.wantLoads(2, 2)
}

// whileRedisRefusesWrites invalidates every key, so that the cache has to keep
// the invalidations. It returns once they have been replayed.
func (f *fleet) whileRedisRefusesWrites(invalidate func(string, productKey) error) {
	f.t.Helper()
	redis := f.redis.Client()
	f.check(redis.ConfigSet(f.t.Context(), "min-replicas-to-write", "1").Err())
	f.herd(1, invalidate)
	f.check(redis.ConfigSet(f.t.Context(), "min-replicas-to-write", "0").Err())
	f.eventually("the invalidations are replayed", func() bool { return f.caches[0].Stats().Unsent == 0 })
	f.awaitGone()
}

func (f *fleet) deletesCategory(status int) func(string, productKey) error {
	return func(url string, key productKey) error {
		return f.expect("DELETE "+url+"/"+key.Tenant+"/categories/"+key.product("").Category, status, nil)
	}
}

func (f *fleet) readsNothing(url string, key productKey) error {
	return f.expect("GET "+url+key.path(), http.StatusNotFound, nil)
}
