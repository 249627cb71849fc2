package herdless

import (
	"cmp"
	"slices"
	"time"
)

// Stats is what one instance of a cache has done since New, and its state now.
// Each key of a GetMany is one read; Peek and Warm are none. Every read is one
// of LocalHits, StoreHits and Misses.
type Stats struct {
	LocalHits uint64 // reads answered from memory, or by the filter
	StoreHits uint64 // reads answered from the store, perhaps after another instance's load
	Misses    uint64 // reads answered by a load in this process, or with an error
	StaleHits uint64 // the hits that were past their TTL
	// Prevented counts reads that would have run the loader, but took another's
	// load or a stale value instead.
	Prevented uint64

	Loads      uint64      // loader calls begun
	LoadErrors uint64      // loader calls that failed or timed out
	LoadCounts []LoadCount // loader calls ended, for every cause and outcome
	LoadTime   Histogram   // of loader calls
	WaitTime   Histogram   // of reads that waited for a load, here or elsewhere

	Filtered     uint64 // loads that the filter ruled out
	Takeovers    uint64 // lapsed leases that this instance took over
	Voided       uint64 // results not kept: they were invalidated, or their lease was lost
	Unshared     uint64 // values too large for the store, or not encodable
	Changed      uint64 // sampled values that the default codec did not bring back the same
	Fallbacks    uint64 // keys loaded under FallbackLoad
	WaitTimeouts uint64 // flights for which MaxWait ran out
	Overloads    uint64 // flights that ended with ErrOverloaded
	StoreErrors  uint64 // store calls that failed

	Entries       int // in the local tier, expired ones included
	ActiveFlights int
	Waiters       int           // reads on those flights
	OldestFlight  time.Duration // zero if there is none
	Queued        int           // keys waiting for a load slot
	Unsent        int           // invalidations waiting to be replayed

	HasStore  bool
	StoreDown bool // the breaker is open, so the store is not being asked
	Listening bool // notices are arriving
}

// LoadCount is the number of loader calls with one cause and one outcome.
type LoadCount struct {
	Cause   Cause
	Outcome Outcome
	Count   uint64
}

// Histogram is a distribution of durations.
type Histogram struct {
	Count   uint64
	Seconds float64  // their sum
	Buckets []Bucket // by rising bound
}

// Bucket is the number of durations that were at most UpTo, so it includes the
// buckets before it.
type Bucket struct {
	UpTo  time.Duration
	Count uint64
}

// Flight describes a running flight.
type Flight struct {
	Key     string // as text
	Cause   Cause
	Phase   Phase
	Holder  string // the instance that it is waiting for, if any
	Waiters int
	Age     time.Duration
}

// Phase is what a flight is doing.
type Phase string

// The phases of a flight.
const (
	PhaseReading Phase = "reading" // the store
	PhaseWaiting Phase = "waiting" // for another holder
	PhaseQueued  Phase = "queued"  // for a load slot
	PhaseLoading Phase = "loading"
)

// Stats returns the cache's counts. They are not all read at one instant.
func (c *Cache[K, V]) Stats() Stats {
	n := &c.stats
	s := Stats{
		LocalHits: c.local.Hits().Sum(), StoreHits: n.storeHits.Load(), Misses: n.misses.Load(),
		StaleHits: n.staleHits.Sum(), Prevented: n.prevented.Sum(),
		LoadTime: n.loadTime.snapshot(), WaitTime: n.waitTime.snapshot(),
		Filtered: n.filtered.Load(), Takeovers: n.takeovers.Load(), Voided: n.voided.Load(),
		Unshared: n.unshared.Load(), Fallbacks: n.fallbacks.Load(),
		WaitTimeouts: n.waitTimeouts.Load(), Overloads: n.overloaded.Load(),
		Entries: c.local.Len(), Queued: c.limiter.Queued(), Listening: c.listening.Load(),
	}
	for i, cause := range causes {
		for j, outcome := range outcomes {
			count := n.ended[i][j].Load()
			s.LoadCounts = append(s.LoadCounts, LoadCount{cause, outcome, count})
			if outcome == OutcomeFailed || outcome == OutcomeTimedOut {
				s.LoadErrors += count
			}
		}
	}
	s.Loads = n.loads.Load()
	s.Changed = samplerOf(c.cfg.Codec).Changed()
	if c.link != nil {
		s.HasStore, s.StoreDown, s.StoreErrors, s.Unsent = true, c.link.Down(), c.link.Errors(), c.link.Unsent()
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.local.Now()
	for f := range c.allFlights() {
		if f.kind != writing {
			s.ActiveFlights++
			s.Waiters += f.waiters
			s.OldestFlight = max(s.OldestFlight, now-f.began)
		}
	}
	return s
}

// Flights returns up to n of the running flights, the oldest first.
func (c *Cache[K, V]) Flights(n int) []Flight {
	type running struct {
		Flight
		key K
	}
	var all []running
	c.mu.Lock()
	now := c.local.Now()
	for f := range c.allFlights() {
		if f.kind == writing {
			continue
		}
		r := running{Flight{Cause: f.group.req.cause, Phase: f.phase, Waiters: f.waiters, Age: now - f.began}, f.key}
		if f.phase == PhaseWaiting {
			r.Holder = f.holder
		}
		all = append(all, r)
	}
	c.mu.Unlock()

	slices.SortFunc(all, func(a, b running) int { return cmp.Compare(b.Age, a.Age) })
	flights := make([]Flight, min(max(n, 0), len(all)))
	for i := range flights {
		flights[i] = all[i].Flight
		flights[i].Key = c.keyText(all[i].key)
	}
	return flights
}
