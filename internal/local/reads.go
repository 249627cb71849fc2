package local

import (
	"math/bits"
	"sync/atomic"
)

const (
	// An entry's reads are counted one by one up to exactReads, and then by a
	// sample that halves whenever they double. So the readers of a hot key
	// seldom write to its memory, and the count stays within a few percent.
	exactReads  = 128
	maxHalvings = 10

	// Otter hears of an entry's first reads, which tell it from one that is read
	// once, and of at most one in forwardRate after that.
	forwardedReads = 4
	forwardRate    = 256

	// Each eviction has otter hear of this many more. So it knows the most when
	// it has the most to decide, and the cost stays small beside that of the misses.
	readsPerEviction = 16
	maxExtraReads    = 1024

	maxReads = 1 << 30
)

// sample returns how many reads the nth hit stands for, on an entry that has
// had so many. It has no period for a loop over keys to fall in step with.
func sample(n uint64, had uint32) (reads uint32) {
	halvings := min(bits.Len32(had/exactReads), maxHalvings)
	if n*0x9E3779B97F4A7C15>>(64-halvings) != 0 {
		return 0
	}
	return 1 << halvings
}

// Count records one read of an entry that did not come from Hit, and returns
// the number of its reads.
func (t *Tier) Count(hash uint64, e *Entry) int { return int(t.count(hash, e, 1)) }

func (t *Tier) count(hash uint64, e *Entry, reads uint32) uint32 {
	n := e.reads.Add(reads)
	if n > maxReads {
		e.reads.Store(maxReads)
	}
	// The first read is the one that stored the entry, which otter has seen.
	if n == 1 || n > forwardedReads && n%forwardRate >= reads && !t.extra.take() {
		return n
	}
	t.home(e).touch(hash)
	return n
}

// extraReads is how many reads otter is to hear of beyond its sample. Races may
// leave it a little outside its bounds.
type extraReads struct{ n atomic.Int32 }

func (o *extraReads) add() {
	if o.n.Load() < maxExtraReads {
		o.n.Add(readsPerEviction)
	}
}

func (o *extraReads) take() bool { return o.n.Load() > 0 && o.n.Add(-1) >= 0 }
