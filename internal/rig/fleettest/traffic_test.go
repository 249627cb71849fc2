package fleettest

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// traffic keeps a small fleet busy while a test breaks its store, and checks
// every answer.
//
// In each round all instances at once read a key that is new, and so do two
// callers each. Then one instance changes a row, invalidates it and reads it back.
type traffic struct {
	t      *testing.T
	caches []*cache
	budget time.Duration // for any one call
	strict bool          // the fault must cost no extra load and no failed call
	lossy  bool          // the fault may lose an acknowledged invalidation

	row    atomic.Int64 // its version at the origin
	rounds atomic.Int64
	loads  atomic.Int64 // of this round's new key
}

func (tr *traffic) load(_ context.Context, key string) (string, error) {
	if key == "row" {
		return fmt.Sprint("row@", tr.row.Load()), nil
	}
	tr.loads.Add(1)
	time.Sleep(2 * ms)
	return key + "@0", nil
}

// run calls fault in the midst of the traffic. Afterwards the fleet must come
// back to one load for each key, and hear invalidations again.
func (tr *traffic) run(b backend, storeTimeout time.Duration, fault func()) {
	t := tr.t
	cfg := tagged(newConfig(nil))
	cfg.Load, cfg.StoreTimeout, cfg.LeaseTTL = tr.load, storeTimeout, max(time.Second, storeTimeout)
	// One timeout, one orphaned lease, and slack for a busy machine.
	tr.budget = cfg.StoreTimeout + cfg.LeaseTTL + 3*time.Second
	tr.caches = b.fleet(t, 3, cfg)

	ctx, stop := context.WithTimeout(t.Context(), 2*patience)
	var running sync.WaitGroup
	running.Go(func() {
		for n := 0; n < 100_000 && ctx.Err() == nil; n++ {
			tr.round(n)
		}
	})
	func() {
		defer running.Wait()
		defer stop()
		tr.continues(5)
		fault()
		tr.continues(20)
	}()

	tr.lossy = true
	eventually(t, "the fleet has recovered", func() bool {
		tr.row.Add(1)
		if tr.caches[0].Invalidate(t.Context(), "row") != nil {
			return false
		}
		time.Sleep(20 * ms)
		for _, c := range tr.caches {
			if s := c.Stats(); s.StoreDown || s.Unsent > 0 || tr.read(c, "row") != tr.row.Load() {
				return false
			}
		}
		return tr.herd(fmt.Sprint("after", tr.row.Load())) == 1
	})
}

// continues waits for some more rounds.
func (tr *traffic) continues(rounds int64) {
	tr.t.Helper()
	goal := tr.rounds.Load() + rounds
	eventually(tr.t, "the traffic goes on", func() bool { return tr.rounds.Load() >= goal })
}

func (tr *traffic) round(n int) {
	defer tr.rounds.Add(1)
	// Without the store, each instance loads once. Its second caller may find
	// the store back, and load once more if it wins the lease.
	if loads := tr.herd(fmt.Sprint("new", n)); loads > int64(len(tr.caches))+1 || tr.strict && loads != 1 {
		tr.t.Errorf("round %d: %d loads of one key", n, loads)
	}

	c, version := tr.caches[n%len(tr.caches)], tr.row.Add(1)
	var err error
	if n%2 == 0 {
		err = c.Invalidate(tr.t.Context(), "row")
	} else {
		err = c.InvalidateTags(tr.t.Context(), "tag of row")
	}
	if err != nil && tr.strict {
		tr.t.Errorf("round %d: %v", n, err)
	}
	if got := tr.read(c, "row"); got != version && !tr.lossy {
		tr.t.Errorf("round %d: read version %d after invalidating for %d", n, got, version)
	}
}

func (tr *traffic) herd(key string) (loads int64) {
	tr.loads.Store(0)
	var wg sync.WaitGroup
	for i := range 2 * len(tr.caches) {
		wg.Go(func() { tr.read(tr.caches[i/2], key) })
	}
	wg.Wait()
	return tr.loads.Load()
}

// read returns the version of the key's value.
func (tr *traffic) read(c *cache, key string) int64 {
	ctx, cancel := context.WithTimeout(tr.t.Context(), tr.budget)
	defer cancel()
	value, err := c.Get(ctx, key)
	digits, ours := strings.CutPrefix(value, key+"@")
	version, _ := strconv.ParseInt(digits, 10, 64)
	if err != nil || !ours {
		tr.t.Errorf("Get(%s) = %q, %v", key, value, err)
	}
	return version
}
