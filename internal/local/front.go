package local

import (
	"hash/maphash"
	"math/bits"
	"sync/atomic"
)

// front is a lossy table of pointers to entries. A key may stand in either of
// two neighbouring slots. Losing a pointer costs one slower read, so nothing
// here needs a lock.
type front[K comparable, V any] struct {
	table atomic.Pointer[table[K, V]]
}

type table[K comparable, V any] struct {
	seed  maphash.Seed
	slots []atomic.Pointer[Entry[K, V]] // a power of two of them
}

const minSlots, maxSlots = 1 << 6, 1 << 20

func (f *front[K, V]) slots(key K) (first, second *atomic.Pointer[Entry[K, V]]) {
	t := f.table.Load()
	i := maphash.Comparable(t.seed, key) & uint64(len(t.slots)-1)
	return &t.slots[i], &t.slots[i^1]
}

func (f *front[K, V]) get(key K) *Entry[K, V] {
	first, second := f.slots(key)
	if e := first.Load(); e != nil && e.Key == key {
		return e
	}
	if e := second.Load(); e != nil && e.Key == key {
		return e
	}
	return nil
}

// put gives e a free slot, or that of the less read of its two rivals.
func (f *front[K, V]) put(e *Entry[K, V]) {
	slot, second := f.slots(e.Key)
	if a, b := slot.Load(), second.Load(); a != nil && (b == nil || b.Reads() < a.Reads()) {
		slot = second
	}
	slot.Store(e)
	if e.state.Load() == 0 { // retired meanwhile, and remove may have come first
		slot.CompareAndSwap(e, nil)
	}
}

func (f *front[K, V]) remove(e *Entry[K, V]) {
	first, second := f.slots(e.Key)
	first.CompareAndSwap(e, nil)
	second.CompareAndSwap(e, nil)
}

// resize keeps at least two slots for each entry. A grown table starts empty.
func (f *front[K, V]) resize(entries int) {
	want := min(max(2*entries, minSlots), maxSlots)
	if t := f.table.Load(); t == nil || len(t.slots) < want {
		slots := make([]atomic.Pointer[Entry[K, V]], 1<<bits.Len(uint(want-1)))
		f.table.Store(&table[K, V]{seed: maphash.MakeSeed(), slots: slots})
	}
}
