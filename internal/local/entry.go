package local

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/herdless/herdless/internal/tags"
	"github.com/herdless/herdless/store"
)

// Instant is a reading of a tier's clock.
type Instant = time.Duration

// Entry is a local copy. Its exported fields never change once it is in the
// tier; a change is a new entry. The fields of the hit path come first, so that
// they share a cache line.
type Entry[K comparable, V any] struct {
	// state is zero once the entry has left the tier. Until then it is twice
	// the last epoch in which it was known to be valid, plus one if armed.
	state atomic.Uint64
	Quiet Instant       // until then, a read has nothing to do but return Value
	reads atomic.Uint32 // since the load; an estimate above exactReads
	asked atomic.Uint32 // see FirstToAsk
	Key   K
	Value V

	Times
	*Terms
	ID      store.Token // of the stored value that this is a copy of, if any
	Weight  uint32
	history uint32 // the reads of earlier loads of this key, fading
}

// Times are the moments in an entry's life.
type Times struct {
	Loaded  Instant       // the end of the load
	Expires Instant       // the end of the TTL
	Checked Instant       // when the store last vouched for it
	Delta   time.Duration // how long the load took
}

// Terms are the parts of an entry that most entries have in common, and share.
type Terms struct {
	StaleWhileRevalidate, StaleIfError, Retain time.Duration

	Absent bool // the origin has no such key
	Tags   []*tags.Cell
	Values *Values // for its refresh-ahead loads; nil if no caller has given any
}

// Values is what Config.Context made of a caller's context. Entries that point
// to the same Values can be loaded together.
type Values struct{ Context context.Context }

// Until returns when the entry is of no more use to anyone.
func (e *Entry[K, V]) Until() Instant {
	return e.Expires + max(e.StaleWhileRevalidate, e.StaleIfError, e.Retain)
}

// Clone returns an entry with the same content that is in no tier.
func (e *Entry[K, V]) Clone() *Entry[K, V] {
	return &Entry[K, V]{Key: e.Key, Value: e.Value, Times: e.Times, Terms: e.Terms, ID: e.ID, Weight: e.Weight}
}

// Reads returns how often the entry has been read since its load.
func (e *Entry[K, V]) Reads() int { return int(e.reads.Load()) }

// FirstToAsk is true for one caller in every few milliseconds. It keeps the
// readers of a hot key from queueing up to ask for the same refresh.
func (e *Entry[K, V]) FirstToAsk(now Instant) bool {
	tick := uint32(now/(10*time.Millisecond)) + 1
	return e.asked.Load() != tick && e.asked.Swap(tick) != tick
}

// Revoked reports whether one of the entry's tags has been invalidated.
func (e *Entry[K, V]) Revoked() bool {
	for _, cell := range e.Tags {
		if cell.Dead() {
			return true
		}
	}
	return false
}
