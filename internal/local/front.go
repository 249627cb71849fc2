package local

import (
	"math/bits"
	"sync/atomic"
)

// front is a lossy table of pointers to entries. Losing a pointer costs one
// slower read, so nothing here needs a lock.
type front[K comparable, V any] struct {
	table atomic.Pointer[[]bucket[K, V]]
	most  int // entries that the table will ever be sized for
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

func (f *front[K, V]) locate(hash uint64) (b *bucket[K, V], fingerprint uint64) {
	buckets := *f.table.Load()
	i, _ := bits.Mul64(hash, uint64(len(buckets)))
	return &buckets[i], hash & 0xff
}

func (f *front[K, V]) get(hash uint64, key K) *Entry[K, V] {
	b, fingerprint := f.locate(hash)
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
func (f *front[K, V]) put(hash uint64, e *Entry[K, V]) {
	b, fingerprint := f.locate(hash)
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
func (f *front[K, V]) remove(hash uint64, e *Entry[K, V]) {
	b, _ := f.locate(hash)
	for i := range b.slots {
		if b.slots[i].Load() == e {
			b.slots[i].CompareAndSwap(e, nil)
		}
	}
}

// resize makes room for that many entries. A grown table starts empty.
func (f *front[K, V]) resize(entries int) {
	if t := f.table.Load(); t == nil || len(*t) < min(entries, f.most)/perBucket {
		buckets := make([]bucket[K, V], max(min(2*entries, f.most)/perBucket, minBuckets))
		f.table.Store(&buckets)
	}
}
