// Package share divides a budget among the instances of a fleet, through the store
// that they share. It sets the allowance of each instance's [limit.Gate].
//
// # How it works
//
// The places are divided into lots, and so are the starts. A lot is a lease in the
// store, so no two instances have it at once, and a dead one's lapse. The gate
// hands out what the instance's lots come to, so a load costs no round trip.
//
// An instance that is short takes free lots. If there are none it bids: each lot
// has a second lease, which goes to the bidder with the fewest lots, and among those
// to the one that has waited longest (hunt.go). A holder gives way when it can spare
// the lot, has two more than the bidder, or has had its turn (stock.go).
//
// All of that happens in rounds, each one read and at most one write (round.go). A
// round is begun by a timer, by a notice or by the gate; no goroutine is kept in
// between. If rounds fail, the instance keeps to an equal share (outage.go).
//
// Only the leases keep the fleet within its budget. Bids, notices and
// estimates decide no more than who gets how much, and how soon.
package share

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/herdless/herdless/internal/coord"
	"github.com/herdless/herdless/internal/format/budget"
	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/internal/support/ratelog"
	"github.com/herdless/herdless/store"
)

// Config is herdless.BudgetConfig.
type Config struct {
	Name  string
	Store store.Store
	Loads int
	Rate  float64
}

// Terms are the settings that a budget takes from its caches.
type Terms struct {
	LeaseTTL, StoreTimeout, MaxStoreWait time.Duration
	Logger                               *slog.Logger
}

// ErrClosed is returned for a budget that has been closed.
var ErrClosed = errors.New("the budget is closed")

// Budget is one instance's part in a budget. It is safe for concurrent use.
type Budget struct {
	cfg  Config
	gate *limit.Gate

	mu     sync.Mutex
	terms  Terms
	member *member // nil without a store, and until the first cache joins
	closed bool
}

// New returns a budget, which keeps to those terms until a cache joins.
func New(cfg Config, t Terms) *Budget {
	allowed := limit.Whole(cfg.Loads, cfg.Rate)
	if cfg.Store != nil {
		allowed.Places.Limit, allowed.Starts.Limit = 0, 0 // until the first round
	}
	return &Budget{cfg: cfg, gate: limit.NewGate(allowed), terms: t}
}

// Gate returns the budget's gate, or nil for a nil budget.
func (b *Budget) Gate() *limit.Gate {
	if b == nil {
		return nil
	}
	return b.gate
}

// Join adds a cache. The first makes the instance a member of the fleet, on its
// terms; the others can only shorten the leases.
func (b *Budget) Join(t Terms) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
		return ErrClosed
	case b.member != nil:
		b.member.shortenLeases(t.LeaseTTL)
	case b.cfg.Store != nil:
		b.terms = t
		b.member = newMember(b.cfg, b.gate, b.newLink(), t.LeaseTTL)
	}
	return nil
}

// newLink needs mu.
func (b *Budget) newLink() *coord.Link {
	return coord.NewLink(coord.Config{
		Store: b.cfg.Store, Cache: budget.Cache, Instance: coord.NewInstance(),
		Timeout: b.terms.StoreTimeout, MaxWait: b.terms.MaxStoreWait,
		Log: ratelog.New(b.terms.Logger.With(slog.String("budget", b.cfg.Name))),
	})
}

// Pause lets no load begin for that long: here, and then wherever the store is read.
func (b *Budget) Pause(ctx context.Context, d time.Duration) error {
	b.mu.Lock()
	if b.closed {
		b.mu.Unlock()
		return ErrClosed
	}
	b.gate.Pause(d)
	if b.cfg.Store == nil || d < time.Microsecond {
		b.mu.Unlock()
		return nil
	}
	link := b.newLink() // of its own, as the member's breaker may be open
	b.mu.Unlock()
	defer link.Close(ctx)

	record := budget.Name(b.cfg.Name).Pause()
	pin := store.Step{Op: store.Pin, Key: record, Token: coord.NewToken(), TTL: d.Truncate(time.Microsecond)}
	if _, err := link.ApplyContext(ctx, []store.Step{pin}); err != nil {
		return err
	}
	// This is only for its notice. Without that, the next round finds the mark.
	_, _ = link.ApplyContext(ctx, []store.Step{{Op: store.Expire, Key: record}})
	return nil
}

// Close refuses new loads, and gives the instance's lots back once the running
// ones have ended. If ctx ends first, that happens later.
func (b *Budget) Close(ctx context.Context) error {
	b.mu.Lock()
	m, drained := b.member, b.gate.Close()
	if m != nil && !b.closed {
		go m.leaveAfter(drained)
	}
	b.closed = true
	b.mu.Unlock()

	select {
	case <-drained:
	case <-ctx.Done():
	}
	select {
	case <-drained:
	default:
		return fmt.Errorf("loads are still running: %w", ctx.Err())
	}
	if m != nil {
		defer context.AfterFunc(ctx, m.cancel)()
		<-m.left
	}
	return nil
}

// Stats is what herdless.BudgetStats is made of.
type Stats struct {
	Config
	limit.Usage
	Instances int
	CutOff    bool
}

// Stats returns the budget's state on this instance.
func (b *Budget) Stats() Stats {
	b.mu.Lock()
	m := b.member
	b.mu.Unlock()
	s := Stats{Config: b.cfg, Usage: b.gate.Usage()}
	for _, use := range []*limit.Use{&s.Places, &s.Starts} {
		if use.Limit == math.MaxInt {
			use.Limit = 0
		}
	}
	switch {
	case m != nil:
		s.Instances, s.CutOff = int(m.instances.Load()), m.cutOff.Load()
	case b.cfg.Store == nil:
		s.Instances = 1
	}
	return s
}
