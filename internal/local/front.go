package local

import (
	"hash/maphash"
	"math/bits"
	"sync/atomic"
)

// front is a lossy table of pointers to entries. Losing a pointer costs one
// slower read, so nothing here needs a lock.
type front[K comparable, V any] struct {
	table atomic.Pointer[table[K, V]]
	most  int // entries that the table will ever be sized for
}

type table[K comparable, V any] struct {
	seed    maphash.Seed
	buckets []bucket[K, V]
}

// bucket is one cache line. Byte i of prints is a part of the hash of the key
// in slot i, so that a read seldom touches an entry that is not its own. It is
// only a hint: racing writers may leave a slot with the wrong one.
type bucket[K comparable, V any] struct {
	prints atomic.Uint64
	slots  [7]atomic.Pointer[Entry[K, V]]
}

const (
	perBucket  = 4 // entries on average, at most; one in fifty then finds no slot
	minBuckets = 8
	maxInFront = 1 << 22

	eachSlot = 0x00_01_01_01_01_01_01_01
)

func (f *front[K, V]) locate(key K) (b *bucket[K, V], fingerprint uint64) {
	t := f.table.Load()
	hash := maphash.Comparable(t.seed, key)
	i, _ := bits.Mul64(hash, uint64(len(t.buckets)))
	return &t.buckets[i], hash & 0xff
}

func (f *front[K, V]) get(key K) *Entry[K, V] {
	b, fingerprint := f.locate(key)
	// This sets the top bit of each byte that matches, and of a few others.
	diff := b.prints.Load() ^ fingerprint*eachSlot
	for found := (diff - eachSlot) &^ diff & (eachSlot << 7); found != 0; found &= found - 1 {
		if e := b.slots[bits.TrailingZeros64(found)/8].Load(); e != nil && e.Key == key {
			return e
		}
	}
	return nil
}

// put gives e a free slot, or that of the least read of its rivals.
func (f *front[K, V]) put(e *Entry[K, V]) {
	b, fingerprint := f.locate(e.Key)
	i := b.vacancy()
	b.slots[i].Store(e)
	b.prints.Store(b.prints.Load()&^(0xff<<(8*i)) | fingerprint<<(8*i))
	if e.state.Load() == 0 { // retired meanwhile, and remove may have come first
		b.slots[i].CompareAndSwap(e, nil)
	}
}

func (b *bucket[K, V]) vacancy() (slot int) {
	for i := range b.slots {
		if b.slots[i].Load() == nil {
			return i
		}
	}
	least := maxReads
	for i := range b.slots {
		if e := b.slots[i].Load(); e != nil && e.Reads() < least {
			slot, least = i, e.Reads()
		}
	}
	return slot
}

// remove ignores the hints, so that no retired entry stays behind a wrong one.
func (f *front[K, V]) remove(e *Entry[K, V]) {
	b, _ := f.locate(e.Key)
	for i := range b.slots {
		if b.slots[i].Load() == e {
			b.slots[i].CompareAndSwap(e, nil)
		}
	}
}

// resize makes room for that many entries. A grown table starts empty.
func (f *front[K, V]) resize(entries int) {
	if t := f.table.Load(); t == nil || len(t.buckets) < min(entries, f.most)/perBucket {
		buckets := make([]bucket[K, V], max(min(2*entries, f.most)/perBucket, minBuckets))
		f.table.Store(&table[K, V]{seed: maphash.MakeSeed(), buckets: buckets})
	}
}
