package share

// What an instance does when its rounds fail, and when they work again.

import (
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/herdless/herdless/internal/limit"
)

const (
	// cutOffAfter is how many rounds in a row must fail before the instance goes on
	// alone. Its share is on top of the others' lots, so one lost reply must not do.
	cutOffAfter = 3

	// rejoinFor is how long it keeps to its share afterwards. The others are using
	// theirs, with no lots to show for it, until each has probed the store.
	rejoinFor = 2 * time.Second
)

// outage is the part of the ledger that follows failed rounds.
type outage struct {
	failures   int       // in a row
	firstStart time.Time // while it is cut off, no load begins before then
	rejoined   time.Time // when it may have more than its share again
}

func (m *member) fail(now time.Time) {
	m.failures++
	if m.failures < cutOffAfter {
		m.nextRound = now.Add(10 * time.Millisecond)
		return
	}
	if !m.cutOff.Swap(true) {
		m.link.Log.Log(slog.LevelError, "herdless: the budget cannot use the store; keeping to this instance's share")
		m.firstStart = now.Add(m.stagger())
	}
	m.gate.Allow(func(limit.Usage) limit.Allowance { return m.allowance(now) }, nil)
	m.nextRound = now.Add(holdingPause - rand.N(holdingPause/2))
}

// stagger spreads the first loads of a fleet that has more instances than starts.
// All are cut off together, and each has one start.
func (m *member) stagger() time.Duration {
	if m.starts == nil || m.census.size() <= m.starts.total {
		return 0
	}
	return rand.N(equalShare(m.cfg, m.census.size()).Cooling)
}

func (m *member) succeed(now time.Time) {
	m.failures = 0
	if m.cutOff.Swap(false) {
		m.link.Log.Log(slog.LevelInfo, "herdless: the budget is shared with the fleet again")
		m.rejoined = now.Add(rejoinFor)
	}
}

// ceiling returns the most that the instance may ask for.
func (m *member) ceiling(now time.Time) limit.Allowance {
	if m.cutOff.Load() || now.Before(m.rejoined) {
		return equalShare(m.cfg, m.census.size())
	}
	return limit.Allowance{Places: limit.Unlimited, Starts: limit.Unlimited}
}

func (m *member) allowance(now time.Time) limit.Allowance {
	if !m.cutOff.Load() {
		return limit.Allowance{Places: m.places.quota(now), Starts: m.starts.quota(now), Cooling: m.cooling}
	}
	a := equalShare(m.cfg, m.census.size())
	if now.Before(m.firstStart) {
		a.Starts.Limit = 0
	}
	return a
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
