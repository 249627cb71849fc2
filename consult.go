package herdless

// What a flight does about what it finds in the store.

import (
	"fmt"
	"slices"
	"time"

	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/internal/local"
	"github.com/herdless/herdless/internal/payload"
	"github.com/herdless/herdless/store"
)

// A key that is invalidated faster than it loads must not starve its readers.
// After this many leases that end with nothing, or this many refusals of its
// own, a flight loads without a lease and keeps nothing.
const maxVoidRounds, maxRefusals = 2, 6

// step is what a flight does next.
type step uint8

const (
	stepLanded step = iota
	stepLoad
	stepWait
)

// consult looks at the store and lands the flights that it answers. It returns
// the rest, and how long those that wait may sleep.
func (c *Cache[K, V]) consult(g *group[K, V]) (toLoad, toWait []*flight[K, V], pause time.Duration) {
	c.beginLook(g)
	if len(g.flights) == 0 {
		return nil, nil, 0
	}
	var sightings []sighting[K, V]
	var err error
	if c.link != nil {
		if i := slices.IndexFunc(g.flights, func(f *flight[K, V]) bool { return f.storeErr != nil }); i >= 0 {
			err = g.flights[i].storeErr
		} else {
			sightings, err = c.look(g.flights)
		}
	}

	pause = never
	for i, f := range g.flights {
		var next step
		switch {
		case c.link == nil:
			next = c.withoutStore(f)
		case err != nil:
			next = c.storeFailed(g.req, f, err)
		default:
			next = c.judge(g.req, f, &sightings[i])
		}
		switch next {
		case stepLoad:
			toLoad = append(toLoad, f)
		case stepWait:
			toWait, pause = append(toWait, f), min(pause, c.pauseFor(f, &sightings[i]))
		case stepLanded:
		}
	}
	return toLoad, toWait, pause
}

// beginLook notes the state that the look will be compared with, and drops the
// flights that are of no more use to anyone.
func (c *Cache[K, V]) beginLook(g *group[K, V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	g.flights = slices.DeleteFunc(g.flights, func(f *flight[K, V]) bool {
		if f.void && f.waiters == 0 {
			c.land(f, outcome[K, V]{})
			return true
		}
		var standing local.Standing
		f.base, standing = c.local.Lookup(f.key)
		f.since, f.token = standing.Epoch, 0
		return false
	})
}

func (c *Cache[K, V]) withoutStore(f *flight[K, V]) step {
	if (f.base == nil || c.local.Now() >= f.base.Until()) && c.denies(f.key) {
		return c.landFiltered(f, word{})
	}
	if f.mode = alone; f.kind == bypassing {
		f.mode = unkept
	}
	return stepLoad
}

// judge decides a flight's next step from a sighting.
func (c *Cache[K, V]) judge(req *request[K, V], f *flight[K, V], s *sighting[K, V]) step {
	waited := f.looked
	// A result or failure that came while the flight waited is the one that it
	// waited for, however short its life.
	current := func(v *stored) bool {
		return v != nil && (s.Now.Before(v.expires) || waited && !v.cut() && !slices.Contains(f.earlier, v.id))
	}
	answered := current(s.result) && s.result.id != f.replaces
	if answered && !waited && s.entry != nil && s.result.Kind != payload.Unshared {
		// After a slight step back of the store's clock, this instance may know better.
		answered = f.began <= s.entry.Expires+2*c.cfg.StoreTimeout
	}
	lands := f.kind == checking || answered && s.result.Kind != payload.Unshared

	c.mu.Lock()
	f.toldStandby = f.toldStandby || lands // so its callers are woken once, by the landing
	out := c.believe(f, s)
	if lands {
		out.ofLoad, out.waited = waited, waited
		if f.kind != checking {
			// The first caller takes even a value that expired as it came, unless the
			// commit was later than any healthy store call explains.
			out.goodUntil = max(s.entry.Expires, min(f.began, s.entry.Expires+2*c.cfg.StoreTimeout), 1)
		}
		c.land(f, out)
		c.mu.Unlock()
		return stepLanded
	}
	orphaned := s.Lease.Holder == c.link.Instance && !c.holds(f.key, s.Lease.Token)
	backoff := c.failures[f.key].during(c.local.Now())
	// Unless the note blames this instance, the key has been loaded or invalidated since.
	failsHere := backoff != nil && c.failures[f.key].local && s.note.blames(c.link.Instance)
	if failsHere {
		c.failures[f.key].checked = s.at
	}
	c.mu.Unlock()
	deadline := f.watch.Deadline(s.Lease, s.clock, c.cfg.LeaseTTL)
	f.learn(s, orphaned)
	if deadline.Before(s.Lease.Deadline) { // the store's clock went back, so it will not see the lease lapse
		s.Lease.Deadline = deadline
		if !deadline.After(s.Now) {
			f.orphan = s.Lease.Token
		}
	}

	held := s.Lease.Deadline.After(s.Now) && !orphaned
	switch {
	case answered && req.unprotected:
		f.mode = unkept
	case answered && backoff != nil: // without a lease, failures are known only here
		c.landNow(f, outcome[K, V]{err: backoff, ofLoad: true})
		return stepLanded
	case answered:
		f.mode, f.marker = alone, s.result.id
	case waited && s.garbled != 0 && !slices.Contains(f.earlier, s.garbled):
		// Not even the repair decodes. Taking turns at the lease would be a convoy.
		f.mode, f.marker = alone, 0
	case current(s.note) && s.note.Kind == payload.Failed && !req.unprotected:
		return c.shareFailure(f, s, waited)
	case req.blind() && s.note.undecided() && s.Now.Before(s.note.expires):
		return c.leaveToCaller(f, s)
	case failsHere && !held && !req.unprotected:
		c.landNow(f, outcome[K, V]{err: backoff, ofLoad: true, waited: waited, word: out.word})
		return stepLanded
	case !held && s.result == nil && s.Announced.IsZero() && c.denies(f.key):
		return c.landFiltered(f, out.word)
	case f.kind == bypassing, held && req.unprotected, f.voidRounds >= maxVoidRounds, f.refusals >= maxRefusals:
		f.mode = unkept
	case held:
		return c.waitFor(f, s.Lease)
	case c.local.Awake() < f.askAgainAt:
		return stepWait
	default:
		f.mode = leased
	}
	return stepLoad
}

// believe takes the store's word on a key: it replaces or drops the local copy
// and the standbys, and returns the result as an outcome. It needs mu.
func (c *Cache[K, V]) believe(f *flight[K, V], s *sighting[K, V]) outcome[K, V] {
	e := s.entry
	out := outcome[K, V]{entry: e, source: FromStore, voidFrom: c.tags.FirstAfter(f.since, s.tags), word: word{s.at, f.since}}
	if f.void || out.voidFrom != 0 {
		if old := f.standby.entry; old != nil && (e == nil || e.ID != old.ID) {
			f.standby = standby[K, V]{} // the store no longer has it
		}
		return out
	}
	sb := standby[K, V]{entry: e, source: FromStore, vouched: true, word: out.word}
	// Another flight may have stored something newer while this one looked.
	now, _ := c.local.Lookup(f.key)
	overtaken := now != nil && now != f.base
	if e != nil {
		c.attachTags(e, s.tags)
		values := f.group.req.kept
		if f.base != nil && f.base.Values != nil {
			values = f.base.Values
		}
		c.attachValues(e, values)
	}
	if s.note == nil && c.failures[f.key].awaitsCaller(c.local.Now()) {
		delete(c.failures, f.key)
	}
	if !overtaken {
		c.keep(f.key, e, s.tags, f.since)
	}
	for other := c.flights[f.key]; other != nil; other = other.older {
		// Replies may pass each other, and the later look has the last word.
		if !other.void && (other.standby.word.at <= s.at || other == f && !f.standby.vouched) {
			other.setStandby(sb)
		}
	}
	if !overtaken && !f.group.req.reloads && stageOf(e, c.local.Now()) <= revalidating {
		f.rank = limit.Background // its callers are about to leave
	}
	return out
}

// holds reports whether a flight here is using the lease. If none is, a lease
// in this instance's name is an orphan: its acquire or release timed out. It
// needs mu.
func (c *Cache[K, V]) holds(key K, token store.Token) bool {
	for f := c.flights[key]; f != nil; f = f.older {
		if f.token == token && !f.disowned {
			return true
		}
	}
	return false
}

func (c *Cache[K, V]) waitFor(f *flight[K, V], lease store.Lease) step {
	now := c.local.Awake()
	if f.await(lease, now); now >= f.awaitedSince+c.cfg.MaxWait {
		return c.waitTimedOut(f, fmt.Errorf("%q still holds the lease", lease.Holder))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	f.phase, f.holder = PhaseWaiting, lease.Holder
	return stepWait
}

// pauseFor returns how long a waiting flight may sleep: to its next poll, the
// lease's deadline or the end of MaxWait.
func (c *Cache[K, V]) pauseFor(f *flight[K, V], s *sighting[K, V]) time.Duration {
	now := c.local.Awake()
	if f.awaited.Token == 0 || !s.Lease.Deadline.After(s.Now) {
		return f.askAgainAt - now
	}
	waited := now - f.awaitedSince
	return min(pollPause(c.listening.Load(), c.cfg.LeaseTTL, waited, uniform()),
		s.Lease.Deadline.Sub(s.Now), c.cfg.MaxWait-waited)
}
