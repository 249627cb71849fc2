// Package local is the local tier: bounded storage of immutable entries, and
// the hit path.
//
// Otter holds the entries and chooses what to evict. In front of it stands a
// lock-free table of pointers, which answers most reads and passes a sample of
// them on. Three invariants make the table safe:
//
//  1. An entry is retired, for good, before the call that removes or replaces
//     it returns. A pointer left in the table is then harmless.
//  2. [Tier.Hit] returns only an entry that is armed in the current epoch.
//     Whatever affects many entries at once starts a new epoch, and so costs
//     the same for any number of them.
//  3. [Tier.Arm] is given the epoch that was read before the entry was judged,
//     so a judgement never outlives the epoch that it was made in.
//
// Reads may run concurrently with anything. The caller serialises the methods
// that change the tier: Put, Remove, Advance, Doubt and Clear.
package local

import (
	"cmp"
	"sync/atomic"

	"github.com/maypok86/otter/v2"
)

// Tier is a local tier.
type Tier[K comparable, V any] struct {
	epoch atomic.Uint64 // as an entry's state when it is armed in this epoch
	front front[K, V]
	Clock

	// Entries last valid in an epoch before these are gone, or need a check.
	cleared, doubted atomic.Uint64

	values *otter.Cache[K, *Entry[K, V]]
	// Absences have room of their own, so no flood of them can evict a value.
	absences  *otter.Cache[K, *Entry[K, V]]
	anyAbsent atomic.Bool // one has been stored; until then a miss need not look

	departed departed[K]
	owed     owedReads
	hits     Counter
}

// Limits bound a tier. One of Entries and Weight is set.
type Limits struct {
	Entries  int
	Weight   uint64
	Absences int
}

// Epoch numbers the periods between events that affect many entries.
type Epoch = uint64

// New returns an empty tier. It starts no goroutine.
func New[K comparable, V any](limits Limits) *Tier[K, V] {
	t := &Tier[K, V]{}
	t.start()
	t.front.most = min(cmp.Or(limits.Entries, maxInFront), maxInFront)
	t.front.resize(0)
	t.epoch.Store(armed(1))
	t.values = t.storage(limits.Entries, limits.Weight)
	t.absences = t.storage(limits.Absences, 0)
	return t
}

func (t *Tier[K, V]) storage(entries int, weight uint64) *otter.Cache[K, *Entry[K, V]] {
	options := &otter.Options[K, *Entry[K, V]]{
		MaximumSize:      entries,
		MaximumWeight:    weight,
		Executor:         func(maintain func()) { maintain() },
		OnAtomicDeletion: t.retire,
	}
	if weight > 0 {
		// Otter never evicts an entry that weighs nothing.
		options.Weigher = func(_ K, e *Entry[K, V]) uint32 { return max(e.Weight, 1) }
	}
	return otter.Must(options)
}

func armed(epoch Epoch) uint64 { return epoch<<1 | 1 }

// Hit returns the key's entry if a read has nothing to do but return it, and
// counts the read. Otherwise it returns nil.
func (t *Tier[K, V]) Hit(key K) *Entry[K, V] {
	now := t.Now() // first, as reading the clock waits for every load before it
	e := t.front.get(key)
	if e == nil {
		if e = t.refill(key); e == nil {
			return nil
		}
	}
	if now >= e.Quiet || e.state.Load() != t.epoch.Load() {
		return nil
	}
	if n := t.hits.Add(); e.reads.Load() < exactReads || sampled(n) {
		t.countSample(e)
	}
	return e
}

// refill finds a value that the front table lacks, and offers it a place there.
func (t *Tier[K, V]) refill(key K) *Entry[K, V] {
	found, ok := t.values.GetEntryQuietly(key)
	if !ok {
		return nil
	}
	t.front.put(found.Value)
	return found.Value
}

// Standing is what the events since an entry was stored have left of it.
type Standing struct {
	Epoch   Epoch // the epoch in which this was found
	Doubted bool  // the store must vouch for the entry before it is trusted
}

// Lookup returns the key's entry, whatever its age, or nil if there is none or
// it has been invalidated. It does not count as a read.
func (t *Tier[K, V]) Lookup(key K) (*Entry[K, V], Standing) {
	epoch := t.Epoch()
	e := t.front.get(key)
	if e == nil || e.state.Load() == 0 {
		if e = t.stored(key); e == nil {
			return nil, Standing{Epoch: epoch}
		}
	}
	if !t.valid(e) {
		return nil, Standing{Epoch: epoch}
	}
	return e, Standing{Epoch: epoch, Doubted: t.Doubts(e.state.Load() >> 1)}
}

func (t *Tier[K, V]) stored(key K) *Entry[K, V] {
	found, ok := t.values.GetEntryQuietly(key)
	if !ok && t.anyAbsent.Load() {
		found, _ = t.absences.GetEntryQuietly(key)
	}
	return found.Value
}

func (t *Tier[K, V]) valid(e *Entry[K, V]) bool {
	state := e.state.Load()
	return state != 0 && state>>1 >= t.cleared.Load() && !e.Revoked()
}

// Arm lets Hit return an entry that Lookup returned with this standing.
func (t *Tier[K, V]) Arm(e *Entry[K, V], s Standing) {
	if state := e.state.Load(); !s.Doubted && state != 0 && state < armed(s.Epoch) {
		e.state.CompareAndSwap(state, armed(s.Epoch))
	}
}

// Put stores a new entry, known to be valid in the given epoch, in place of
// the key's old one. The key's read counts carry over.
func (t *Tier[K, V]) Put(e *Entry[K, V], valid Epoch) {
	e.state.Store(valid << 1)
	home, other := t.values, t.absences
	if e.Absent {
		home, other = other, home
		t.anyAbsent.Store(true)
	}
	if old := t.stored(e.Key); old != nil {
		e.inherit(old)
		if old.Absent != e.Absent {
			other.Invalidate(e.Key)
		}
	}
	if heat := t.departed.take(e.Key, t.Now()); heat > 0 {
		e.setHistory(heat)
	}
	home.Set(e.Key, e)
	t.front.resize(t.values.EstimatedSize())
}

// Remove drops the key's entry.
func (t *Tier[K, V]) Remove(key K) {
	if t.stored(key) != nil {
		t.values.Invalidate(key)
		t.absences.Invalidate(key)
	}
}

func (t *Tier[K, V]) retire(d otter.DeletionEvent[K, *Entry[K, V]]) {
	e := d.Value
	e.state.Store(0)
	t.front.remove(e)
	if d.Cause == otter.CauseOverflow {
		t.owed.add()
	}
	if d.Cause != otter.CauseReplacement && !e.Absent && e.reads.Load()+e.history > 1 {
		now := t.Now()
		t.departed.add(e.Key, e.Heat(now), now)
	}
}

// Epoch returns the current epoch.
func (t *Tier[K, V]) Epoch() Epoch { return t.epoch.Load() >> 1 }

// Advance starts a new epoch, in which each entry is judged anew.
func (t *Tier[K, V]) Advance() { t.epoch.Add(2) }

// Doubt starts a new epoch, in which no earlier entry is trusted.
func (t *Tier[K, V]) Doubt() {
	t.doubted.Store(t.Epoch() + 1)
	t.Advance()
}

// Doubts reports whether Doubt has been called since that epoch began.
func (t *Tier[K, V]) Doubts(e Epoch) bool { return e < t.doubted.Load() }

// Clear starts a new epoch, in which every earlier entry is gone. Their memory
// is freed by Sweep, or by eviction.
func (t *Tier[K, V]) Clear() {
	t.cleared.Store(t.Epoch() + 1)
	t.Advance()
}

// Sweep frees the entries that have been invalidated. It visits every entry,
// and may run concurrently with anything.
func (t *Tier[K, V]) Sweep() {
	for _, storage := range [...]*otter.Cache[K, *Entry[K, V]]{t.values, t.absences} {
		for key, e := range storage.All() {
			if t.valid(e) {
				continue
			}
			storage.ComputeIfPresent(key, func(current *Entry[K, V]) (*Entry[K, V], otter.ComputeOp) {
				if current == e {
					return nil, otter.InvalidateOp
				}
				return current, otter.CancelOp
			})
		}
	}
}

// Len returns about how many entries the tier holds.
func (t *Tier[K, V]) Len() int { return t.values.EstimatedSize() + t.absences.EstimatedSize() }

// Hits returns the counter that Hit adds to.
func (t *Tier[K, V]) Hits() *Counter { return &t.hits }
