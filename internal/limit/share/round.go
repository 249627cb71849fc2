package share

// One round, and what an instance does when its rounds fail.

import (
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/herdless/herdless/internal/coord"
	"github.com/herdless/herdless/internal/format/budget"
	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/store"
)

// cutOffAfter is how many rounds in a row must fail before the instance goes on
// alone. Its share is on top of the others' lots, so one lost reply must not do.
const cutOffAfter = 3

// ledger is what one round leaves for the next.
type ledger struct {
	places, starts *stock // nil if they have no limit
	stocks         []*stock
	cooling        time.Duration

	census   census
	waiting  waitLease
	trip     time.Duration // that the last rounds' calls took
	failures int           // in a row

	nextRound time.Time
}

// terms are the times that a round goes by.
type terms struct{ LeaseTTL, trip time.Duration }

// slack lengthens a lease on a slow link, where it would be over before its renewal.
func (t terms) slack() time.Duration {
	if t.trip < t.LeaseTTL/10 {
		return 0
	}
	return 4 * t.trip
}

// turn is how long a lot is kept from a bidder who has none. It is long beside a
// change of hands, during which the lot is idle.
func (t terms) turn() time.Duration {
	return min(max(20*t.trip, 250*time.Millisecond), 600*time.Millisecond)
}

// bidTTL is how long a dead bidder can keep a lot idle.
func (t terms) bidTTL() time.Duration {
	return (min(t.LeaseTTL, time.Second) + t.slack()).Truncate(time.Microsecond)
}

func (m *member) terms() terms { return terms{time.Duration(m.leaseTTL.Load()), m.trip} }

func (m *member) round() {
	err := m.exchange()
	now := time.Now()
	if err != nil {
		if m.ctx.Err() == nil {
			m.fail(now)
		}
		return
	}
	m.failures = 0
	if m.cutOff.Swap(false) {
		m.link.Log.Log(slog.LevelInfo, "herdless: the budget is shared with the fleet again")
	}
	m.gate.Allow(func(limit.Usage) limit.Allowance { return m.allowance(now) }, m.wake)
	m.nextRound = now.Add(idlePause - rand.N(idlePause/10))
	for _, s := range m.stocks {
		m.nextRound = earlier(m.nextRound, s.nextRound(now, m.terms()))
	}
}

// exchange reads the records, plans, and takes the steps.
func (m *member) exchange() error {
	usage := m.gate.Usage()
	records := append(m.census.records(m.name), m.name.Pause())
	ends := []int{len(records)}
	for _, s := range m.stocks {
		records = append(records, s.records(s.useIn(usage))...)
		ends = append(ends, len(records))
	}
	sent := time.Now()
	read, err := m.link.ReadContext(m.ctx, records)
	if err != nil {
		return err
	}
	// A slow trip counts in full, and is forgotten by halves.
	m.trip = max(time.Since(sent), m.trip/2)
	pause := read[ends[0]-1]
	if left := pause.Mark.Until.Sub(pause.Now); left > 0 {
		m.gate.Pause(left)
	}

	r := &round{now: time.Now(), terms: m.terms()}
	m.census.plan(r, m.name, read[:ends[0]-1], pause.Now)
	// The gate stops using a lot at the instant that it is found to be idle.
	m.gate.Allow(func(u limit.Usage) limit.Allowance {
		for i, s := range m.stocks {
			r.use = s.useIn(u)
			s.plan(r, read[ends[i]:ends[i+1]])
		}
		m.waiting.plan(r, m.name.Wait(m.link.Instance), u)
		return m.allowance(r.now)
	}, nil)
	if m.failures > 0 && len(r.steps) == 0 { // a store may answer reads, and refuse writes
		r.add(store.Step{Op: store.Pin, Key: m.name.Census(pause.Now), Token: coord.NewToken(), TTL: censusTTL}, nil)
	}

	err = m.apply(r)
	m.instances.Store(int64(m.census.size()))
	return err
}

// apply takes a round's steps. It makes one try, as a late second one could
// outlive the plan that it belongs to.
func (m *member) apply(r *round) error {
	sent := time.Now()
	results, err := m.link.ApplyContext(m.ctx, r.steps)
	if err != nil {
		return err
	}
	m.trip = max(m.trip, time.Since(sent))
	for i, then := range r.then {
		if then != nil {
			then(results[i])
		}
	}
	return nil
}

func (m *member) fail(now time.Time) {
	m.failures++
	if m.failures < cutOffAfter {
		m.nextRound = now.Add(10 * time.Millisecond)
		return
	}
	if !m.cutOff.Swap(true) {
		m.link.Log.Log(slog.LevelError, "herdless: the budget cannot use the store; keeping to this instance's share")
	}
	m.gate.Allow(func(limit.Usage) limit.Allowance { return m.allowance(now) }, nil)
	m.nextRound = now.Add(holdingPause - rand.N(holdingPause/2))
}

func (m *member) allowance(now time.Time) limit.Allowance {
	if m.cutOff.Load() {
		return equalShare(m.cfg, m.census.size())
	}
	return limit.Allowance{Places: m.places.quota(now), Starts: m.starts.quota(now), Cooling: m.cooling}
}

// equalShare is the allowance of one of so many instances that cannot reach the
// store. Zero instances means that it has never seen the fleet.
func equalShare(cfg Config, instances int) limit.Allowance {
	a := limit.Whole(cfg.Loads, cfg.Rate)
	switch {
	case instances == 0:
		a.Places.Limit = 1
		return a
	case cfg.Loads > 0:
		a.Places.Limit = max(cfg.Loads/instances, 1)
	}
	if rate := cfg.Rate / float64(instances); rate > 0 {
		a.Starts.Limit = max(int(rate), 1) // rounded down, so that the bursts add up to no more than Rate
		a.Cooling = max(limit.Cooling(a.Starts.Limit, rate), a.Cooling)
	}
	return a
}

// lastRound gives everything back. If it fails, the leases lapse.
func (m *member) lastRound() {
	r, usage := &round{now: time.Now(), terms: m.terms()}, m.gate.Usage()
	for _, s := range m.stocks {
		r.use = s.useIn(usage)
		s.leave(r)
	}
	m.waiting.plan(r, m.name.Wait(m.link.Instance), usage)
	_ = m.apply(r)
}

// censusTTL keeps a window's count through the next window.
const censusTTL = 3 * budget.CensusWindow

// census counts the fleet: each instance adds one in each window.
type census struct {
	storeTime time.Time // at the last round
	counted   string    // the last window that has this instance in it
	counts    [4]int    // the most seen during each of its last windows
}

func (c *census) records(name budget.Name) []string {
	if c.storeTime.IsZero() {
		return nil
	}
	return []string{name.Census(c.storeTime), name.Census(c.storeTime.Add(-budget.CensusWindow))}
}

func (c *census) plan(r *round, name budget.Name, read []store.Snapshot, storeTime time.Time) {
	c.storeTime = storeTime
	for _, s := range read {
		c.see(s.Mark)
	}
	if window := name.Census(storeTime); window != c.counted {
		r.add(store.Step{Op: store.Tick, Key: window, Token: coord.NewToken(), TTL: censusTTL}, func(result store.Result) {
			copy(c.counts[1:], c.counts[:])
			c.counted, c.counts[0] = window, 0
			c.see(result.Mark)
		})
	}
}

func (c *census) see(m store.Mark) { c.counts[0] = max(c.counts[0], int(m.Stamp.Count)) }

// size errs on the large side, which makes the shares smaller.
func (c *census) size() int { return slices.Max(c.counts[:]) }

// waitLease tells operators that the instance is waiting. Nothing depends on it.
type waitLease struct {
	token   store.Token
	written time.Time
}

func (w *waitLease) plan(r *round, record string, u limit.Usage) {
	switch waiting := u.LongestWait >= holdingPause; {
	case waiting && r.now.Sub(w.written) >= idlePause:
		token := budget.Wait{Loads: u.Waiting, Longest: u.LongestWait}.Token()
		step := store.Step{Op: store.Acquire, Key: record, Token: token, Orphan: w.token, TTL: 3 * idlePause}
		if token == w.token {
			step.Op = store.Renew
		}
		r.add(step, func(result store.Result) { w.token, w.written = result.Lease.Token, r.now })
	case !waiting && w.token != 0:
		r.add(store.Step{Op: store.Renew, Key: record, Token: w.token, TTL: lapse}, nil)
		w.token = 0
	}
}
