package fleettest

import (
	"context"
	"slices"
	"sync"
	"testing"
)

// Each instance's only slot is taken until all of its keys are queued, so the
// count of calls does not rest on how fast the machine is.
func TestSeparateGetsBecomeOneQueryForEachInstance(t *testing.T) {
	o, keys := &origin{}, numbered("k", 200)
	cfg := newConfig(o)
	cfg.LoadMany, cfg.BatchWait, cfg.MaxLoads = o.loadMany, 5*ms, 1
	caches := backends["redis"](t).fleet(t, 3, cfg)

	occupied, release := context.WithCancel(t.Context())
	defer release()
	var wg sync.WaitGroup
	for i, c := range caches {
		taken := make(chan struct{})
		wg.Go(func() {
			_, err := c.GetOrLoad(t.Context(), numbered("occupier", len(caches))[i], func(context.Context) (string, error) {
				close(taken)
				<-occupied.Done()
				return "", nil
			})
			equal(t, "the occupier's error", err, nil)
		})
		<-taken
		for _, key := range keys[i*50:][:100] { // half of them are the next instance's too
			wg.Go(func() { allGot(t, herd(t.Context(), 1, key, c)(), key+"#1") })
		}
	}
	eventually(t, "every key is queued", func() bool {
		return !slices.ContainsFunc(caches, func(c *cache) bool { return c.Stats().Queued != 100 })
	})
	release()
	wg.Wait()
	loadedOnce(t, o, keys)
	t.Logf("%d queries for 300 Gets of 200 keys", o.count())
	equal(t, "at most one query for each instance", o.count() <= len(caches), true)
}
