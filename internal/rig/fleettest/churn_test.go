package fleettest

import (
	"context"
	"sync"
	"testing"
	"time"
)

// constantInvalidationIsNoStampede has 20 callers on each instance read one key,
// while it is invalidated up to a thousand times a second.
func constantInvalidationIsNoStampede(t *testing.T, b backend) {
	instances, loadTime, length := sized(3, 10), sized(30*ms, 200*ms), sized(300*ms, 5*time.Second)
	cfg, fleet := newConfig(nil), taking(loadTime)
	if fullSize {
		cfg.StoreTimeout, cfg.LeaseTTL = 0, 0
	}
	var (
		caches  []*cache
		origins []*origin
	)
	for range instances {
		o := &origin{gate: func(ctx context.Context, _ int) error { _, err := fleet.load(ctx, "k"); return err }}
		cfg.Load = o.load
		caches, origins = append(caches, b.fleet(t, 1, cfg)...), append(origins, o)
	}

	reading, stop := context.WithTimeout(t.Context(), patience)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	for i := range 20 * instances {
		callers.Go(func() {
			for ; reading.Err() == nil; time.Sleep(loadTime / 10) {
				if _, err := caches[i%instances].Get(t.Context(), "k"); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	// However busy the machine, several loads are voided.
	invalidations, began := 0, time.Now()
	for ; reading.Err() == nil && (time.Since(began) < length || fleet.count() < 5); invalidations++ {
		must(t, caches[0].Invalidate(t.Context(), "k"))
		time.Sleep(time.Until(began.Add(time.Duration(invalidations) * ms)))
	}
	took := time.Since(began)
	must(t, reading.Err())
	stop()
	callers.Wait()

	t.Logf("%d invalidations in %v: %d loads, at most %d at once", invalidations, took.Round(ms), fleet.count(), fleet.mostAtOnce())
	for _, o := range origins {
		if o.mostAtOnce() > 2 {
			t.Errorf("an instance ran %d loads at once, want at most 2", o.mostAtOnce())
		}
	}
}

func (o *origin) mostAtOnce() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.peak
}

func constantInvalidationOverALink(t *testing.T, l slowLink) {
	constantInvalidationIsNoStampede(t, backend{url: l.relay.URL()})
}
