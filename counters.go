package herdless

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/herdless/herdless/internal/local"
)

// counters are the running totals behind Stats.
type counters struct {
	staleHits, prevented local.Counter // striped, as a hot key can be stale

	storeHits, misses, loads, filtered, takeovers, voided atomic.Uint64
	unshared, fallbacks, waitTimeouts, overloaded         atomic.Uint64

	ended              [len(causes)][len(outcomes)]atomic.Uint64
	loadTime, waitTime histogram
}

// tally counts a request's reads, which all have their answers.
func (c *Cache[K, V]) tally(req *request[K, V], reads []read[K, V]) {
	if !req.counted() {
		return
	}
	for i := range reads {
		r := &reads[i]
		switch {
		case !r.served || r.entry.Source == FromOrigin:
			c.stats.misses.Add(1)
		case r.entry.Source == FromStore:
			c.stats.storeHits.Add(1)
		default:
			c.local.Hits().Add()
		}
		if r.entry.Stale {
			c.stats.staleHits.Add()
		}
		if (r.shared || r.entry.Stale) && !r.ran {
			c.stats.prevented.Add()
		}
	}
}

func (n *counters) countLoad(cause Cause, outcome Outcome, took time.Duration) {
	n.ended[slices.Index(causes[:], cause)][slices.Index(outcomes[:], outcome)].Add(1)
	n.loadTime.observe(took)
}

// cancelled returns how many loads Close has cut short.
func (n *counters) cancelled() (sum uint64) {
	for i := range n.ended {
		sum += n.ended[i][slices.Index(outcomes[:], OutcomeCanceled)].Load()
	}
	return sum
}

var bounds = [...]time.Duration{
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second,
	10 * time.Second, 30 * time.Second,
}

type histogram struct {
	counts [len(bounds) + 1]atomic.Uint64 // the last is for what is over every bound
	micros atomic.Uint64                  // nanoseconds would overflow on a busy cache
}

func (h *histogram) observe(d time.Duration) {
	i, _ := slices.BinarySearch(bounds[:], d)
	h.counts[i].Add(1)
	h.micros.Add(uint64(d.Microseconds()))
}

func (h *histogram) snapshot() Histogram {
	s := Histogram{Seconds: float64(h.micros.Load()) / 1e6}
	for i, bound := range bounds {
		s.Count += h.counts[i].Load()
		s.Buckets = append(s.Buckets, Bucket{bound, s.Count})
	}
	s.Count += h.counts[len(bounds)].Load()
	return s
}
