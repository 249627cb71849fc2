package sim

// P18: the origin has one budget.

import (
	"slices"
	"time"
)

// budgetPoll is how often an instance that has a part of the budget reads the store.
const budgetPoll = 200 * ms

// budgetLag is the longest that a budget takes to act on a change in the store:
// the rest of one round, a pause, and the next round.
func (f *fleet) budgetLag() time.Duration { return budgetPoll + 4*f.budgetCall + tick }

// outsideBudget reports whether a load may be on top of the budget at a time: its
// instance could not reach the store, or the store has dropped that one's share.
func (f *fleet) outsideBudget(l *load, at time.Duration) bool {
	from := l.begin.at - f.tripTime() // its place is reserved before its lease
	lost := slices.ContainsFunc(f.losses, func(lost *loss) bool { return from-f.LeaseTTL <= lost.at && lost.at <= at })
	return lost || f.storeLeapt(from-f.LeaseTTL, at) || l.on.budgetTroubled(from, at)
}

func (in *instance) budgetTroubled(from, to time.Duration) bool {
	return slices.ContainsFunc(in.budgetTroubles, func(s span) bool { return s.touches(from, to) })
}

// checkPlaces holds that no more than Loads run, whenever a load begins or takes
// back the place that it has lent. One instance keeps to that whatever happens.
func (f *fleet) checkPlaces(l *load) {
	starts := []moment{l.begin}
	for _, y := range l.yields {
		starts = append(starts, y.end)
	}
	for _, m := range starts {
		var own, all int
		for _, other := range f.loads {
			if m.before(other.begin) || !other.runsAt(m) || other.readsAt(m) {
				continue
			}
			if other.on == l.on {
				own++
			}
			if !f.outsideBudget(other, m.at) {
				all++
			}
		}
		if f.BudgetLoads > 0 && max(own, all) > f.BudgetLoads {
			f.violate("P18", "%d loads run at once at %v", max(own, all), m)
		}
	}
}

// checkRate holds that no more than Rate + 1 begin in the second that ends with a load's start.
func (f *fleet) checkRate(l *load) {
	n := 0
	for _, other := range f.loads {
		within := !l.begin.before(other.begin) && l.begin.at-other.begin.at <= time.Second
		if within && other.begin.before(other.on.crashed) && !f.outsideBudget(other, l.begin.at) {
			n++
		}
	}
	if f.BudgetRate > 0 && float64(n) > f.BudgetRate+1 {
		f.violate("P18", "%d loads begin within a second, up to %v", n, l.begin)
	}
}

// checkPaused holds that a load does not begin during a pause that its instance must know of.
func (f *fleet) checkPaused(l *load) {
	for _, p := range f.pauses {
		from := p.end.at + f.tripTime()
		if p.on != l.on {
			from += f.budgetLag()
		}
		if l.begin.at <= from || l.begin.at+tick >= p.begin.at+p.lasts || p.on.closing.begin.before(p.end) {
			continue
		}
		dropped := f.storeLeapt(p.begin.at, l.begin.at) || slices.ContainsFunc(f.losses, func(lost *loss) bool { return p.begin.before(lost.moment) })
		if p.on == l.on || p.err == nil && !dropped && !l.on.budgetTroubled(p.begin.at, l.begin.at) {
			f.violate("P18", "the load at %v begins in the pause from %v", l.begin, p.begin)
		}
	}
}

// checkLeaseIsUsed holds that a load follows its lease at once, and so that
// nothing waits for a slot or for the budget while it holds one.
func (f *fleet) checkLeaseIsUsed(l *load) {
	for _, key := range l.keys {
		grants := slices.DeleteFunc(slices.Clone(l.on.grants[key]), func(m moment) bool { return l.begin.before(m) })
		if len(grants) == 0 {
			continue
		}
		granted := grants[len(grants)-1]
		used := slices.ContainsFunc(f.loads, func(other *load) bool {
			return other.on == l.on && granted.before(other.begin) && other.begin.before(l.begin) && slices.Contains(other.keys, key)
		})
		if !used && l.begin.at > granted.at+f.tripTime() && f.undisturbed(key, granted.at-f.tripTime(), l.begin.at) {
			f.violate("P18", "the lease of %s was held from %v until its load at %v", key, granted, l.begin)
		}
	}
}

// checkNotIdle holds that a call does not wait for long while the whole fleet
// loads nothing: places change hands, and a dead instance's come back.
func (f *fleet) checkNotIdle(c *call) {
	limit := 2*f.LeaseTTL + f.BatchWait + f.lag() + f.budgetLag()
	if f.BudgetRate > 0 || c.length() <= limit || c.inside != nil || f.StoreClock || f.BudgetPauses || f.FaultyCalls > 0 {
		return
	}
	troubled := slices.ContainsFunc(f.instances, func(in *instance) bool {
		from, to := c.begin.at-f.LeaseTTL, min(c.end.at, in.crashed.at-tick)
		return from <= to && (in.troubled(from, to) || in.budgetTroubled(from, to))
	})
	idleFrom := c.begin.at
	for _, l := range f.loads {
		if l.begin.at <= idleFrom+limit {
			idleFrom = max(idleFrom, l.over())
		}
	}
	if !troubled && idleFrom+limit < c.end.at {
		f.violate("P18", "%v waited while the budget was idle, from %v", c, idleFrom)
	}
}

func (f *fleet) checkOriginBudget() {
	for _, l := range f.loads {
		if l.begin.before(l.on.crashed) {
			f.checkPlaces(l)
			f.checkRate(l)
			f.checkPaused(l)
			f.checkLeaseIsUsed(l)
		}
	}
	for _, c := range f.calls {
		if c.end.before(c.on.crashed) {
			f.checkNotIdle(c)
		}
	}
}
