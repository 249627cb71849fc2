package limit

// What a gate tells whoever sets its allowance.

import "time"

// Usage is the state of a gate.
type Usage struct {
	Places, Starts Use

	Waiting     int           // loads, with the loaders that want their place back
	LongestWait time.Duration // of those that are first in line
	Waits       uint64        // loads that had to wait, and were then let in
	Waited      time.Duration // the sum of their waits
	Paused      time.Duration // what is left of the pause
}

// Use is how many places, or starts, a gate has a use for.
type Use struct {
	Limit  int
	Used   int
	Wanted int    // with those that are used
	Peak   int    // of Wanted, since the last Allow
	Passed uint64 // rises with each place that is given
	Urgent bool   // a loader is waiting, with a lease and a timeout running
}

// Usage returns the gate's state.
func (g *Gate) Usage() Usage {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.usage(time.Now())
}

// Allow sets the allowance to what decide makes of the usage, which cannot change
// meanwhile. If wake is not nil, it is called once when a quota asks for it. Both
// run under the gate's lock, so they must not block.
func (g *Gate) Allow(decide func(Usage) Allowance, wake func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.allowed, g.wake, g.peaks = decide(g.usage(time.Now())), wake, [2]int{}
	g.settle()
}

func (g *Gate) usage(now time.Time) Usage {
	u := Usage{Waiting: g.queue.len + g.returning.Len(), Waits: g.waits, Waited: g.waited, Paused: max(g.paused.Sub(now), 0)}
	u.Places, u.Starts = g.uses(now)
	for rank := range ranks {
		if s := g.queue.firstOf(rank); s != nil {
			u.LongestWait = max(u.LongestWait, now.Sub(s.arrived))
		}
	}
	return u
}

// uses asks for starts only for the loads that have a place to go to. Otherwise
// two instances could each hold what the other lacks.
func (g *Gate) uses(now time.Time) (places, starts Use) {
	ready, running := g.queue.len, g.places+g.returning.Len()
	if now.Before(g.paused) {
		ready = 0
	}
	urgent := g.returning.Len() > 0 || g.queue.firstOf(Nested) != nil
	places = Use{Limit: g.allowed.Places.Limit, Used: g.places, Wanted: running + ready, Passed: g.passed, Urgent: urgent}
	starts = Use{Limit: g.allowed.Starts.Limit, Used: g.starts(now), Passed: g.passed, Urgent: urgent}
	starts.Wanted = starts.Used + min(ready, max(places.Limit-running, 0))
	places.Peak, starts.Peak = max(g.peaks[0], places.Wanted), max(g.peaks[1], starts.Wanted)
	return places, starts
}

// watch keeps the peaks, and wakes whoever has asked for that.
func (g *Gate) watch(now time.Time) {
	places, starts := g.uses(now)
	g.peaks = [2]int{places.Peak, starts.Peak}
	if wake := g.wake; wake != nil && (g.allowed.Places.wakes(places) || g.allowed.Starts.wakes(starts)) {
		g.wake = nil
		wake()
	}
}

func (q Quota) wakes(u Use) bool {
	return q.WakeIfShort && u.Wanted > q.Limit || max(u.Used, min(u.Wanted, q.Limit)) < q.WakeBelow
}
