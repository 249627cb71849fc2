package herdless

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/herdless/herdless/internal/link"
	"github.com/herdless/herdless/internal/tags"
	"github.com/herdless/herdless/store"
)

// leases are those that one loader call holds. They are renewed three times in
// each LeaseTTL until stop.
type leases[K comparable, V any] struct {
	flights []*flight[K, V]
	tags    tags.Load

	mu      sync.Mutex
	timer   *time.Timer // nil if there is nothing to renew
	stopped bool
}

// takeLeases asks for the leases that the group needs. It returns the flights
// that are to load, with a lease or without, and those that were refused.
func (c *Cache[K, V]) takeLeases(g *group[K, V]) (l *leases[K, V], won, lost []*flight[K, V]) {
	l = &leases[K, V]{}
	var asking []*flight[K, V]
	var steps []store.Step
	c.mu.Lock()
	for _, f := range g.flights {
		f.phase, f.since, f.ownFailures = PhaseLoading, c.local.Epoch(), c.failures[f.key].streak(c.local.Now())
		if f.mode != leased {
			f.failures = f.ownFailures
			won = append(won, f)
			continue
		}
		f.token, f.disowned = c.link.NewLeaseToken(), false
		asking = append(asking, f)
		steps = append(steps, store.Step{
			Op: store.Acquire, Key: f.storeKey, Token: f.token, Seen: f.seen, Orphan: f.orphan, TTL: c.cfg.LeaseTTL,
		})
	}
	c.mu.Unlock()
	if len(asking) == 0 {
		return l, won, nil
	}

	results, asked, err := c.acquire(asking, steps)
	now := c.local.Awake()
	for i, result := range results {
		switch f := asking[i]; {
		case err != nil:
		case result.Status == store.Done:
			f.granted, f.grantTrip = c.link.Clock.Grant(result.Now), now-asked
			l.flights = append(l.flights, f)
			if f.takeover {
				c.stats.takeovers.Add(1)
			}
		case g.req.unprotected:
			f.mode, won = unkept, append(won, f)
		case result.Status == store.Held:
			f.await(result.Lease, now)
			lost = append(lost, f)
		default:
			f.refused(now)
			lost = append(lost, f)
		}
	}
	if err == nil && len(l.flights) > 0 {
		c.startRenewing(l)
		asking = l.flights
		if l.tags, err = tags.Begin(c.link, knownTagsOf(asking), c.cfg.Tags != nil, c.cfg.LoadTimeout+store.LeaseGrace); err != nil {
			l.stop()
		}
	}
	if err == nil {
		return l, append(won, l.flights...), lost
	}
	for _, f := range asking {
		if c.storeFailed(g.req, f, err) == stepLoad {
			won = append(won, f)
		}
	}
	return &leases[K, V]{}, won, lost
}

// knownTagsOf returns the tags to pin before the flights' load.
func knownTagsOf[K comparable, V any](flights []*flight[K, V]) (names []string) {
	for _, f := range flights {
		if checkTags(f.tags) == nil {
			names = append(names, f.tags...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// acquire takes the flights' Acquire steps. If the process stalled it asks once
// more, and takes the first try's leases for orphans. It returns when the last
// try began.
func (c *Cache[K, V]) acquire(flights []*flight[K, V], steps []store.Step) (results []store.Result, asked instant, err error) {
	asked = c.local.Awake()
	if results, err = c.link.Acquire(steps); !errors.Is(err, link.ErrStalled) {
		return results, asked, err
	}
	c.mu.Lock()
	for i, f := range flights {
		steps[i].Orphan, f.token = f.token, c.link.NewLeaseToken()
		steps[i].Token = f.token
	}
	c.mu.Unlock()
	asked = c.local.Awake()
	results, err = c.link.ApplyContext(context.Background(), steps)
	return results, asked, err
}

func (c *Cache[K, V]) startRenewing(l *leases[K, V]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = time.AfterFunc(c.cfg.LeaseTTL/3, func() { c.renew(l) })
}

func (c *Cache[K, V]) renew(l *leases[K, V]) {
	l.mu.Lock()
	if l.stopped {
		l.mu.Unlock()
		return
	}
	// The next renewal does not wait for this one, which may be slow.
	l.timer.Reset(c.cfg.LeaseTTL / 3)
	c.work.Add(1) // not from zero: the holder's goroutine runs until stop
	defer c.work.Done()

	var renewing []*flight[K, V]
	var steps []store.Step
	c.mu.Lock()
	for _, f := range l.flights {
		if !f.lost && !f.disowned {
			renewing = append(renewing, f)
			steps = append(steps, store.Step{Op: store.Renew, Key: f.storeKey, Token: f.token, TTL: c.cfg.LeaseTTL})
		}
	}
	c.mu.Unlock()
	l.mu.Unlock()

	asked := word{c.local.Now(), c.local.Epoch()}
	results, err := c.link.Renew(steps)
	if err != nil {
		return // two more tries come before the lease lapses
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, f := range renewing {
		// After stop, the lease may be gone because it was committed.
		if results[i].Status == store.Lost && !l.stopped {
			f.lost, f.standby = true, standby[K, V]{}
		}
		if results[i].Status == store.Done && asked.at > f.renewed.at {
			f.renewed = asked
			if f.preview != nil {
				f.tell() // callers who came too late for it may have it now
			}
		}
	}
}

func (l *leases[K, V]) stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped = true; l.timer != nil {
		l.timer.Stop()
	}
}

// release frees leases whose commit failed, so that no waiter has to sit out
// the rest of LeaseTTL. If the store is down, they lapse.
func (c *Cache[K, V]) release(flights []*flight[K, V]) {
	steps := make([]store.Step, len(flights))
	for i, f := range flights {
		steps[i] = store.Step{Op: store.Release, Key: f.storeKey, Token: f.token}
	}
	if _, err := c.link.Apply(steps); err != nil {
		c.log.Log(slog.LevelDebug, "herdless: a lease could not be released, and will lapse", slog.Any("error", err))
	}
}
