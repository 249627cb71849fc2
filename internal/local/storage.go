package local

import (
	"iter"

	"github.com/maypok86/otter/v2"
)

// storage is a bounded set of entries, found by the hash of their keys. Keys
// with the same hash, which is 64 bits and secret, only evict each other.
type storage struct{ cache *otter.Cache[uint64, *Entry] }

// departure is why an entry left its storage.
type departure uint8

const (
	removed departure = iota
	replaced
	evicted
)

// newStorage bounds a storage by entries or by weight. It calls retire before
// the call that takes an entry out returns.
func newStorage(entries int, weight uint64, retire func(uint64, *Entry, departure)) storage {
	options := &otter.Options[uint64, *Entry]{
		MaximumSize:   entries,
		MaximumWeight: weight,
		Executor:      func(maintain func()) { maintain() },
		OnAtomicDeletion: func(d otter.DeletionEvent[uint64, *Entry]) {
			switch d.Cause {
			case otter.CauseReplacement:
				retire(d.Key, d.Value, replaced)
			case otter.CauseOverflow:
				retire(d.Key, d.Value, evicted)
			default:
				retire(d.Key, d.Value, removed)
			}
		},
	}
	if weight > 0 {
		// Otter never evicts an entry that weighs nothing.
		options.Weigher = func(_ uint64, e *Entry) uint32 { return max(e.Weight, 1) }
	}
	return storage{otter.Must(options)}
}

// get does not count as a read. The entry may be that of another key.
//
//go:noinline
func (s storage) get(hash uint64) *Entry {
	found, _ := s.cache.GetEntryQuietly(hash)
	return found.Value
}

// touch counts as a read.
func (s storage) touch(hash uint64) { s.cache.GetIfPresent(hash) }

func (s storage) put(hash uint64, e *Entry) { s.cache.Set(hash, e) }

// drop removes e if it is still there.
func (s storage) drop(hash uint64, e *Entry) {
	s.cache.ComputeIfPresent(hash, func(current *Entry) (*Entry, otter.ComputeOp) {
		if current == e {
			return nil, otter.InvalidateOp
		}
		return current, otter.CancelOp
	})
}

func (s storage) all() iter.Seq2[uint64, *Entry] { return s.cache.All() }
func (s storage) size() int                      { return s.cache.EstimatedSize() }
