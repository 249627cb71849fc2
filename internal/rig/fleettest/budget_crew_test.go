package fleettest

// One budget for a fleet of real processes.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/herdless/herdless"
)

// budgeted is the part of a Member that has a budget.
type budgeted struct {
	budget *herdless.Budget
	caches []*cache
}

func (m *Member) openOnBudget(cfg config) (err error) {
	m.budget, err = herdless.NewBudget(herdless.BudgetConfig{Name: "origin", Store: m.store, Loads: m.setup.Loads, Rate: m.setup.Rate})
	for i := 0; err == nil && i < m.setup.Caches; i++ {
		cfg.Name, cfg.Budget = fmt.Sprint("crew", i), m.budget
		m.cache, err = herdless.New(cfg)
		m.caches = append(m.caches, m.cache)
	}
	return err
}

func (b *budgeted) closeBudget(ctx context.Context) (err error) {
	for _, c := range b.caches {
		err = errors.Join(err, c.Close(ctx))
	}
	if b.budget != nil {
		err = errors.Join(err, b.budget.Close(ctx))
	}
	return err
}

// Sweep has Callers read keys that no other member reads, from each cache in turn.
// It ends with the keys, when its time is up, or when the member closes.
func (m *Member) Sweep(j Job, tally *Tally) error {
	var next atomic.Int64
	prefix := fmt.Sprint(rand.Uint64(), "/")
	return j.play(tally, func(s *scorer) {
		for range j.Callers {
			s.running.Go(func() {
				for n, open := int(next.Add(1)), true; open && n <= j.Keys.N && time.Since(j.At) < j.Lasting; n = int(next.Add(1)) {
					s.score(func(ctx context.Context) error {
						_, err := m.caches[n%len(m.caches)].Get(ctx, fmt.Sprint(prefix, n))
						open = !errors.Is(err, herdless.ErrClosed)
						return err
					})
				}
			})
		}
	})
}

// busyFor is a Sweep that does not run out of keys.
func busyFor(d time.Duration, callers int) Job {
	return Job{Keys: Keys{N: 1_000_000}, Callers: callers, Lasting: d}
}

func (c *crew) awaitBudgets(what string, holds func(herdless.BudgetStats) bool) {
	c.t.Helper()
	eventually(c.t, what, func() bool {
		return !slices.ContainsFunc(c.stats(), func(s herdless.Stats) bool { return !holds(*s.Budget) })
	})
}

func TestABudgetHoldsWhileProcessesJoinLeaveAndDie(t *testing.T) {
	t.Parallel()
	c := newCrew(t, Setup{Patient: true, LoadTime: 50 * ms, Loads: 6, Caches: 2})
	c.order(c.join(3), "Sweep", busyFor(patience, 8))
	c.awaitBudgets("each has its share", func(b herdless.BudgetStats) bool { return b.Places == 2 })
	c.leave(c.members[0])
	c.awaitBudgets("the others have its share", func(b herdless.BudgetStats) bool { return b.Places == 3 })
	c.kill(c.members[0]) // whose leases outlast the test
	c.order(c.join(1), "Sweep", busyFor(patience, 8))
	c.awaitBudgets("the newcomer has a share", func(b herdless.BudgetStats) bool { return b.Running > 0 })
	atMost(t, "peak", c.origin.take().peak, 6)
}

func TestBudgetAtFullSize(t *testing.T) {
	if !fullSize {
		t.Skip("set HERDLESS_FULL_SIZE=1 to run it, with no race detector")
	}
	t.Run("allBusy", allBusy)
	t.Run("oneBusy", oneBusy)
	t.Run("loadsThroughChurn", loadsThroughChurn)
	t.Run("rateThroughChurn", rateThroughChurn)
	t.Run("redisDown", redisDown)
}

var twentyLoads = Setup{LoadTime: 50 * ms, Loads: 20, Caches: 5}

// settle starts 30 processes, and begins once they know of each other.
func settle(t *testing.T, s Setup) *crew {
	c := newCrew(t, s)
	c.join(30)
	c.awaitBudgets("the fleet is counted", func(b herdless.BudgetStats) bool { return b.Instances >= 30 })
	c.begin()
	return c
}

// sweep has some members load that many keys, and checks the origin's throughput.
func (c *crew) sweep(members []*process, keys, callers int) {
	j := Job{At: c.soon(), Keys: Keys{N: (keys + len(members) - 1) / len(members)}, Callers: callers, Lasting: 3 * patience}
	tally := c.order(members, "Sweep", j)()
	took, u := time.Since(j.At), c.outcome(tally)
	share := u.busy.Seconds() / float64(c.setup.Loads) / took.Seconds()
	c.t.Logf("%.1f%% of the ideal throughput, for loads that took %v at the origin", 100*share, u.busy/time.Duration(u.loads))
	equal(c.t, "peak", u.peak, c.setup.Loads)
	atMost(c.t, "the throughput that was lost", 1-share, 0.15)
}

func allBusy(t *testing.T) {
	for _, loadTime := range []time.Duration{50 * ms, 100 * ms} {
		t.Run(loadTime.String(), func(t *testing.T) {
			c := settle(t, Setup{LoadTime: loadTime, Loads: 20, Caches: 5})
			c.sweep(c.members, 20_000, 20)
		})
	}
}

func oneBusy(t *testing.T) {
	c := settle(t, twentyLoads)
	c.sweep(c.members[:1], 5_000, 200)
}

// churn keeps every member busy for 20 seconds. In each, one leaves or is killed, and another joins.
func (c *crew) churn(callers int) usage {
	const lasting = 20 * time.Second
	end := time.Now().Add(lasting)
	waits := []func() Tally{c.order(c.members, "Sweep", busyFor(lasting, callers))}
	for n := 0; time.Until(end) > time.Second; n++ {
		time.Sleep(time.Second)
		// The one that holds the most does the most harm.
		stats := c.stats()
		most := slices.MaxFunc(stats, func(a, b herdless.Stats) int {
			return a.Budget.Places + a.Budget.Starts - b.Budget.Places - b.Budget.Starts
		})
		p := c.members[slices.IndexFunc(stats, func(s herdless.Stats) bool { return s.Budget == most.Budget })]
		if n%2 == 0 {
			c.kill(p)
		} else {
			c.leave(p)
		}
		waits = append(waits, c.order(c.join(1), "Sweep", busyFor(time.Until(end), callers)))
	}
	var tallies []Tally
	for _, wait := range waits {
		tallies = append(tallies, wait())
	}
	u := c.outcome(tallies...)
	c.t.Logf("%.1f loads a second", float64(u.loads)/u.starts[len(u.starts)-1].Sub(u.starts[0]).Seconds())
	return u
}

func loadsThroughChurn(t *testing.T) {
	equal(t, "peak", settle(t, twentyLoads).churn(10).peak, 20)
}

func rateThroughChurn(t *testing.T) {
	c := settle(t, Setup{LoadTime: 50 * ms, Rate: 10, Caches: 5})
	atMost(t, "loads in a second", c.churn(1).busiestSecond(), 11)
}

func redisDown(t *testing.T) {
	for _, loads := range []int{20, 90} {
		t.Run(fmt.Sprint(loads), func(t *testing.T) {
			c := settle(t, Setup{LoadTime: 50 * ms, Loads: loads, Caches: 5})
			wait := c.order(c.members, "Sweep", busyFor(10*time.Second, 10))
			time.Sleep(2 * time.Second)
			c.server.Kill()
			c.awaitBudgets("all are cut off", func(b herdless.BudgetStats) bool { return b.CutOff && b.Running <= b.Places })
			t.Logf("until all were cut off, the peak was %d", c.origin.take().peak)
			equal(t, "peak", c.outcome(wait()).peak, max(loads, 30))
		})
	}
}
