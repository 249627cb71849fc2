package local

import (
	"math/bits"
	"sync/atomic"
)

// front is a lossy table of pointers to entries. Losing a pointer costs one
// slower read, so nothing here needs a lock.
type front struct {
	table atomic.Pointer[[]bucket]
	most  int // entries that the table will ever be sized for
}

// bucket is one cache line. Byte i of prints is a part of the hash of the key
// in slot i, so that a read seldom touches an entry that is not its own. It is
// only a hint: racing writers may leave a slot with the wrong one.
type bucket struct {
	prints atomic.Uint64
	slots  [7]atomic.Pointer[Entry]
}

const (
	perBucket  = 4 // entries on average, at most; one in fifty then finds no slot
	minBuckets = 8
	maxInFront = 1 << 22

	eachSlot = 0x00_01_01_01_01_01_01_01
)

func (f *front) locate(hash uint64) (b *bucket, fingerprint uint64) {
	buckets := *f.table.Load()
	i, _ := bits.Mul64(hash, uint64(len(buckets)))
	return &buckets[i], hash & 0xff
}

// candidates returns the bucket of a hash, and a set of its slots that includes
// every one with that hash's fingerprint: bit 8i+7 stands for slot i.
func (f *front) candidates(hash uint64) (*bucket, uint64) {
	b, fingerprint := f.locate(hash)
	diff := b.prints.Load() ^ fingerprint*eachSlot
	return b, (diff - eachSlot) &^ diff & (eachSlot << 7)
}

// first returns the entry in the first of a set of slots.
func (b *bucket) first(slots uint64) *Entry { return b.slots[bits.TrailingZeros64(slots)/8].Load() }

// put gives e a free slot, or that of the least read of its rivals.
func (f *front) put(hash uint64, e *Entry) {
	b, fingerprint := f.locate(hash)
	i := b.vacancy()
	b.slots[i].Store(e)
	b.prints.Store(b.prints.Load()&^(0xff<<(8*i)) | fingerprint<<(8*i))
	if e.state.Load() == 0 { // retired meanwhile, and remove may have come first
		b.slots[i].CompareAndSwap(e, nil)
	}
}

func (b *bucket) vacancy() (slot int) {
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
func (f *front) remove(hash uint64, e *Entry) {
	b, _ := f.locate(hash)
	for i := range b.slots {
		if b.slots[i].Load() == e {
			b.slots[i].CompareAndSwap(e, nil)
		}
	}
}

// resize makes room for that many entries. A grown table starts empty.
func (f *front) resize(entries int) {
	if t := f.table.Load(); t == nil || len(*t) < min(entries, f.most)/perBucket {
		buckets := make([]bucket, max(min(2*entries, f.most)/perBucket, minBuckets))
		f.table.Store(&buckets)
	}
}
