package engine

// Keeping a call's leases while its loader runs.

import (
	"github.com/herdless/herdless/internal/coord"
	"github.com/herdless/herdless/internal/flight"
)

// renew runs three times in each LeaseTTL, until the commit is answered.
func (c *Call) renew() {
	e := c.engine
	var flights []*Flight
	var leases []*coord.Lease
	e.mu.Lock()
	for _, f := range c.flights {
		if f.call == c && f.HasLease && !f.Disowned && !c.lost[f] {
			flights, leases = append(flights, f), append(leases, f.lease)
		}
	}
	if len(leases) == 0 {
		e.mu.Unlock()
		return
	}
	c.renewal.Reset(e.cfg.LeaseTTL / 3) // the next does not wait for this one, which may be slow
	e.life.work.Add(1)
	defer e.life.work.Done()
	e.mu.Unlock()

	asked := e.now()
	held, err := e.coord.Renew(leases)
	if err != nil {
		return // two more tries come before the lease lapses
	}
	e.mu.Lock()
	defer e.unlock()
	for i, f := range flights {
		switch {
		case f.State != flight.Loading: // the commit's own answer counts
		case held[i]:
			c.confirm(f, asked)
		default:
			c.lose(f)
		}
	}
}

// lose tells a flight that its lease has gone, which only an invalidation or a
// lapse can cause. It needs mu.
func (c *Call) lose(f *Flight) {
	if c.lost == nil {
		c.lost = map[*Flight]bool{}
	}
	c.lost[f], f.fallback = true, candidate{}
	c.engine.signal(f, flight.LeaseLost)
}
