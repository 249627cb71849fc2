package share

// When rounds take place.

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/herdless/herdless/internal/coord"
	"github.com/herdless/herdless/internal/format/budget"
	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/store"
)

// The pauses between rounds.
const (
	shortestPause = 2 * time.Millisecond
	glancePause   = 15 * time.Millisecond  // with no notices, for lots that should soon come free
	holdingPause  = 200 * time.Millisecond // so that bids and pauses are seen with no notices
	idlePause     = time.Second            // so that the instance is in every census
)

// member is an instance in the fleet of a budget.
type member struct {
	cfg  Config
	name budget.Name
	gate *limit.Gate
	link *coord.Link

	ledger // only one round at a time uses it

	leaseTTL  atomic.Int64
	instances atomic.Int64 // in the fleet, as last known
	cutOff    atomic.Bool
	listening atomic.Bool

	ctx         context.Context // of the store's calls; it ends when Close has run out of time
	cancel      context.CancelFunc
	unsubscribe func()
	rounds      sync.WaitGroup
	left        chan struct{}

	mu      sync.Mutex // may be taken under the gate's lock
	timer   *time.Timer
	watched map[string]bool // the records whose notices call for a round
	heard   []string        // the notices that came during a round
	busy    bool            // a round or a glance is running
	woken   bool            // a round is due, whatever the time
	stopped bool
}

func newMember(cfg Config, gate *limit.Gate, link *coord.Link, leaseTTL time.Duration) *member {
	m := &member{cfg: cfg, name: budget.Name(cfg.Name), gate: gate, link: link, unsubscribe: func() {}, left: make(chan struct{})}
	whole := limit.Whole(cfg.Loads, cfg.Rate)
	m.places = newStock(m.name, budget.Places, link.Instance, whole.Places, 0)
	m.starts = newStock(m.name, budget.Starts, link.Instance, whole.Starts, whole.Cooling)
	m.stocks = slices.DeleteFunc([]*stock{m.places, m.starts}, func(s *stock) bool { return s == nil })
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.cooling = whole.Cooling
	m.leaseTTL.Store(int64(leaseTTL))

	m.mu.Lock()
	m.timer = time.AfterFunc(0, m.run)
	m.mu.Unlock()
	if notifier, ok := cfg.Store.(store.Notifier); ok {
		m.unsubscribe = notifier.Subscribe(budget.Cache, m.hear)
	}
	return m
}

func (m *member) shortenLeases(ttl time.Duration) {
	m.leaseTTL.Store(min(m.leaseTTL.Load(), int64(ttl)))
}

func (m *member) hear(n store.Notice) {
	if n.Event == store.Listening || n.Event == store.Deaf {
		m.listening.Store(n.Event == store.Listening)
	}
	if name, _, _ := budget.Parse(n.Key); n.From == m.link.Instance || n.Key != "" && name != m.name {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case n.Key == "" || m.watched[n.Key]:
		m.wakeLocked()
	case m.busy: // the round may be about to watch it
		m.heard = append(m.heard, n.Key)
	}
}

// wake asks for a round as soon as possible.
func (m *member) wake() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wakeLocked()
}

func (m *member) wakeLocked() {
	if !m.woken && !m.busy && !m.stopped {
		m.timer.Reset(0)
	}
	m.woken = true
}

// run is the timer's function.
func (m *member) run() {
	m.mu.Lock()
	if m.busy || m.stopped {
		m.mu.Unlock()
		return
	}
	woken := m.woken
	m.busy, m.woken = true, false
	m.rounds.Add(1)
	m.mu.Unlock()
	defer m.rounds.Done()

	if woken || !time.Now().Before(m.nextRound) || m.glance() {
		m.round()
	}
	pause := time.Until(m.nextRound)
	if m.failures == 0 && !m.listening.Load() && len(m.awaited()) > 0 {
		pause = min(pause, glancePause)
	}
	watched := m.watchList()

	m.mu.Lock()
	defer m.mu.Unlock()
	m.woken = m.woken || slices.ContainsFunc(m.heard, func(record string) bool { return watched[record] })
	m.busy, m.watched, m.heard = false, watched, nil
	if m.woken {
		pause = 0
	}
	if !m.stopped {
		m.timer.Reset(max(pause, shortestPause))
	}
}

func (m *member) watchList() map[string]bool {
	watched := map[string]bool{m.name.Pause(): true}
	for _, s := range m.stocks {
		for _, record := range s.watched() {
			watched[record] = true
		}
	}
	return watched
}

func (m *member) awaited() (records []string) {
	for _, s := range m.stocks {
		for _, n := range s.awaited {
			records = append(records, m.name.Lot(s.kind, n))
		}
	}
	return records
}

// glance stands in for notices: it reports whether a lot that is awaited is free.
func (m *member) glance() bool {
	read, err := m.link.ReadContext(m.ctx, m.awaited())
	return err != nil || slices.ContainsFunc(read, func(s store.Snapshot) bool { return !running(s) })
}

// leaveAfter takes the instance out of the fleet, once its loads have ended.
func (m *member) leaveAfter(drained <-chan struct{}) {
	defer close(m.left)
	defer m.cancel()
	<-drained
	m.mu.Lock()
	m.stopped = true
	m.timer.Stop()
	m.mu.Unlock()
	m.unsubscribe()

	m.rounds.Wait()
	m.lastRound()
	_ = m.link.Close(m.ctx) // it has no invalidations to report
}
