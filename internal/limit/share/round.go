package share

// One round: a read, a plan, and its steps.

import (
	"math/rand/v2"
	"time"

	"github.com/herdless/herdless/internal/coord"
	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/store"
)

// ledger is what one round leaves for the next.
type ledger struct {
	places, starts *stock // nil if they have no limit
	stocks         []*stock
	cooling        time.Duration

	census  census
	waiting waitLease
	trip    time.Duration // that the last rounds' calls took

	outage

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
// change of hands, which leaves the lot idle for five trips.
func (t terms) turn() time.Duration {
	return min(max(150*t.trip, 250*time.Millisecond), 600*time.Millisecond)
}

// bidTTL is how long a dead bidder can keep a lot idle.
func (t terms) bidTTL() time.Duration {
	return (min(t.LeaseTTL, time.Second) + t.slack()).Truncate(time.Microsecond)
}

// minLeaseTTL is long beside the pauses between rounds. A lot that lapses under a
// running load takes the fleet over its budget.
const minLeaseTTL = 100 * time.Millisecond

func (m *member) terms() terms {
	return terms{max(time.Duration(m.leaseTTL.Load()), minLeaseTTL), m.trip}
}

func (m *member) round() {
	first := m.census.storeTime.IsZero()
	err := m.exchange()
	now := time.Now()
	if err != nil {
		if m.ctx.Err() == nil {
			m.fail(now)
		}
		return
	}
	m.succeed(now)
	m.gate.Allow(func(limit.Usage) limit.Allowance { return m.allowance(now) }, m.wake)
	switch {
	case first: // only now does it know which census to read
		m.nextRound = now
	case len(m.stocks) == 0 && !m.listening.Load(): // it loads with no lots, and must see a pause
		m.nextRound = now.Add(holdingPause)
	default:
		m.nextRound = now.Add(idlePause - rand.N(idlePause/10))
	}
	for _, s := range m.stocks {
		m.nextRound = earlier(m.nextRound, s.nextRound(now, m.terms()))
	}
}

// exchange reads the records, plans, and takes the steps.
func (m *member) exchange() error {
	usage, ceiling := m.gate.Usage(), m.ceiling(time.Now())
	records := append(m.census.records(m.name), m.name.Pause())
	ends := []int{len(records)}
	for _, s := range m.stocks {
		s.setCeiling(ceiling)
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
	if m.failures > 0 { // a store may answer reads, and steps that change nothing, but refuse writes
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
