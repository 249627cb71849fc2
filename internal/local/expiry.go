package local

// Freeing the entries that can no longer be served. Otter could do it, but it
// would keep a goroutine for each tier, and two more pointers for each entry.

import (
	"sync/atomic"
	"time"

	"github.com/herdless/herdless/internal/flight"
)

// sweepPause is the time between sweeps for each entry that a sweep visits. It
// keeps them to about a hundredth of a processor.
const sweepPause = 10 * time.Microsecond

// garbage says when the tier is next worth sweeping.
type garbage struct {
	from      atomic.Int64 // no entry is of no more use before this instant
	notBefore atomic.Int64 // the end of the pause after the last sweep
}

// expect notes that there will be garbage by that time.
func (g *garbage) expect(at Instant) {
	for from := g.from.Load(); int64(at) < from && !g.from.CompareAndSwap(from, int64(at)); {
		from = g.from.Load()
	}
}

// ExpectGarbage tells the tier that a tag of some of its entries was invalidated.
func (t *Tier) ExpectGarbage() { t.garbage.expect(0) }

// Tidy sweeps the tier if that would free anything, and the last sweep is long
// enough ago.
func (t *Tier) Tidy() {
	if now := int64(t.Now()); now >= t.garbage.from.Load() && now >= t.garbage.notBefore.Load() {
		t.Sweep()
	}
}

// Sweep frees the entries that have been invalidated, or whose last window has
// ended. It visits every entry, and may run concurrently with anything.
func (t *Tier) Sweep() {
	now, next := t.Now(), flight.Never
	t.garbage.notBefore.Store(int64(now + time.Duration(t.Len())*sweepPause))
	t.garbage.from.Store(int64(next))
	for _, s := range [...]storage{t.values, t.absences} {
		for hash, e := range s.all() {
			if until := e.Until(); now < until && t.valid(e) {
				next = min(next, until)
				continue
			}
			s.drop(hash, e)
			// One read counts too, or a key that is read once in each lifetime would never be hot.
			if !e.Absent && e.reads.Load()+e.history == 1 {
				t.departed.add(t.KeyOf(hash, e), e.Heat(now), now)
			}
		}
	}
	t.garbage.expect(next)
}
