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
	"hash/maphash"
	"sync/atomic"
)

// Tier is a local tier.
type Tier[K comparable, V any] struct {
	epoch atomic.Uint64 // as an entry's state when it is armed in this epoch
	seed  maphash.Seed
	front front[K, V]
	Clock

	// Entries last valid in an epoch before these are gone, or need a check.
	cleared, doubted atomic.Uint64

	values storage[K, V]
	// Absences have room of their own, so no flood of them can evict a value.
	absences  storage[K, V]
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
	t := &Tier[K, V]{seed: maphash.MakeSeed()}
	t.start()
	t.front.most = min(cmp.Or(limits.Entries, maxInFront), maxInFront)
	t.front.resize(0)
	t.epoch.Store(armed(1))
	t.values = newStorage(limits.Entries, limits.Weight, t.retire)
	t.absences = newStorage(limits.Absences, 0, t.retire)
	return t
}

func (t *Tier[K, V]) hash(key K) uint64 { return maphash.Comparable(t.seed, key) }

func armed(epoch Epoch) uint64 { return epoch<<1 | 1 }

// Hit returns the key's entry if a read has nothing to do but return it, and
// counts the read. Otherwise it returns nil.
func (t *Tier[K, V]) Hit(key K) *Entry[K, V] {
	now := t.Now() // first, as reading the clock waits for every load before it
	hash := t.hash(key)
	e := t.front.get(hash, key)
	if e == nil {
		if e = t.values.get(hash, key); e == nil {
			return nil
		}
		t.front.put(hash, e)
	}
	if now >= e.Quiet || e.state.Load() != t.epoch.Load() {
		return nil
	}
	if reads := sample(t.hits.Add(), e.reads.Load()); reads > 0 {
		t.count(e, reads)
	}
	return e
}

// Standing is what the events since an entry was stored have left of it.
type Standing struct {
	Epoch   Epoch // the epoch in which this was found
	Doubted bool  // the store must vouch for the entry before it is trusted
}

// Lookup returns the key's entry, whatever its age, or nil if there is none or
// it has been invalidated. It does not count as a read.
func (t *Tier[K, V]) Lookup(key K) (*Entry[K, V], Standing) {
	epoch, hash := t.Epoch(), t.hash(key)
	e := t.front.get(hash, key)
	if e == nil || e.state.Load() == 0 {
		if e = t.stored(hash, key); e == nil {
			return nil, Standing{Epoch: epoch}
		}
	}
	if !t.valid(e) {
		return nil, Standing{Epoch: epoch}
	}
	return e, Standing{Epoch: epoch, Doubted: t.Doubts(e.state.Load() >> 1)}
}

func (t *Tier[K, V]) stored(hash uint64, key K) *Entry[K, V] {
	e := t.values.get(hash, key)
	if e == nil && t.anyAbsent.Load() {
		return t.absences.get(hash, key)
	}
	return e
}

func (t *Tier[K, V]) home(e *Entry[K, V]) storage[K, V] {
	if e.Absent {
		return t.absences
	}
	return t.values
}

func (t *Tier[K, V]) valid(e *Entry[K, V]) bool {
	state := e.state.Load()
	return state != 0 && state>>1 >= t.cleared.Load() && !e.Revoked()
}

// ValidIn returns the last epoch in which an entry was known to be valid, or 1.
func (t *Tier[K, V]) ValidIn(e *Entry[K, V]) Epoch { return max(e.state.Load()>>1, 1) }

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
	if e.Absent {
		t.anyAbsent.Store(true)
	}
	hash := t.hash(e.Key)
	if old := t.stored(hash, e.Key); old != nil {
		e.inherit(old)
		if old.Absent != e.Absent {
			t.home(old).drop(hash, old)
		}
	}
	if heat := t.departed.take(e.Key, t.Now()); heat > 0 {
		e.setHistory(heat)
	}
	t.home(e).put(hash, e)
	t.front.resize(t.values.size())
}

// Remove drops the key's entry.
func (t *Tier[K, V]) Remove(key K) {
	hash := t.hash(key)
	if e := t.stored(hash, key); e != nil {
		t.home(e).drop(hash, e)
	}
}

func (t *Tier[K, V]) retire(hash uint64, e *Entry[K, V], why departure) {
	e.state.Store(0)
	t.front.remove(hash, e)
	if why == evicted {
		t.owed.add()
	}
	if why != replaced && !e.Absent && e.reads.Load()+e.history > 1 {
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
	for _, s := range [...]storage[K, V]{t.values, t.absences} {
		for hash, e := range s.all() {
			if !t.valid(e) {
				s.drop(hash, e)
			}
		}
	}
}

// Len returns about how many entries the tier holds.
func (t *Tier[K, V]) Len() int { return t.values.size() + t.absences.size() }

// Hits returns the counter that Hit adds to.
func (t *Tier[K, V]) Hits() *Counter { return &t.hits }
