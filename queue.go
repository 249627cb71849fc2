package herdless

import (
	"slices"
	"time"

	"github.com/herdless/herdless/internal/limit"
)

// queue gets the group a slot for one loader call. If it cannot, or nobody
// wants the load any more, it lands the flights and returns nil.
func (c *Cache[K, V]) queue(g *group[K, V]) *limit.Slot {
	if len(g.flights) == 0 {
		return nil
	}
	slot, ready := c.limiter.Claim(c.reviewQueued(g, false), len(g.flights))
	if slot == nil {
		c.stats.overloaded.Add(uint64(len(g.flights)))
		c.failAll(g, ErrOverloaded)
		return nil
	}
	if ready == nil {
		return slot
	}

	timeout := time.NewTimer(c.cfg.MaxWait)
	defer timeout.Stop()
	for held := false; ; {
		slot.Promote(c.reviewQueued(g, true))
		if len(g.flights) == 0 {
			slot.Release()
			return nil
		}
		if held {
			return slot
		}
		select {
		case <-ready:
			held = true
		case <-g.wake:
		case <-c.stopSignal(g):
			c.failAll(g, ErrClosed)
		case <-timeout.C:
			c.stats.waitTimeouts.Add(uint64(len(g.flights)))
			c.stats.overloaded.Add(uint64(len(g.flights)))
			if c.cfg.OnWaitTimeout == FallbackNotFound {
				c.failAll(g, ErrNotFound, ErrWaitTimeout, ErrOverloaded)
			} else {
				c.failAll(g, ErrWaitTimeout, ErrOverloaded)
			}
		}
	}
}

// reviewQueued returns the group's rank. If drop is set, it first lands the
// flights that nobody waits for and that refresh nothing.
func (c *Cache[K, V]) reviewQueued(g *group[K, V], drop bool) (rank limit.Rank) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.local.Now()
	g.flights = slices.DeleteFunc(g.flights, func(f *flight[K, V]) bool {
		refreshes := !f.void && (g.req.cause == CauseAhead || f.standby.stage(now) <= reserve)
		if drop && f.waiters == 0 && !refreshes {
			c.land(f, outcome[K, V]{})
			return true
		}
		f.phase, rank = PhaseQueued, max(rank, f.rank)
		return false
	})
	return rank
}
