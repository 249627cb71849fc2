package local

import (
	"iter"
	"unsafe"

	"github.com/maypok86/otter/v2"
)

// storage is a bounded set of entries, found by the hash of their keys. Keys
// with the same hash, which is 64 bits and secret, only evict each other.
//
// Otter sees neither K nor V, so it is compiled once, and not again for every
// package that names a Cache. The pointers that it holds are all *Entry[K, V].
type storage[K comparable, V any] struct{ untyped }

type untyped interface {
	peek(hash uint64) unsafe.Pointer
	touch(hash uint64) // counts as a read
	set(hash uint64, entry unsafe.Pointer)
	remove(hash uint64, entry unsafe.Pointer) // if it is still there
	each(yield func(uint64, unsafe.Pointer) bool)
	size() int
}

// departure is why an entry left its storage.
type departure uint8

const (
	removed departure = iota
	replaced
	evicted
)

// newStorage bounds a storage by entries or by weight. It calls retire before
// the call that takes an entry out returns.
func newStorage[K comparable, V any](entries int, weight uint64, retire func(uint64, *Entry[K, V], departure)) storage[K, V] {
	return storage[K, V]{newOtter(entries, weight,
		func(p unsafe.Pointer) uint32 { return (*Entry[K, V])(p).Weight },
		func(hash uint64, p unsafe.Pointer, why departure) { retire(hash, (*Entry[K, V])(p), why) },
	)}
}

// get does not count as a read.
func (s storage[K, V]) get(hash uint64, key K) *Entry[K, V] {
	if e := (*Entry[K, V])(s.peek(hash)); e != nil && e.Key == key {
		return e
	}
	return nil
}

func (s storage[K, V]) put(hash uint64, e *Entry[K, V])  { s.set(hash, unsafe.Pointer(e)) }
func (s storage[K, V]) drop(hash uint64, e *Entry[K, V]) { s.remove(hash, unsafe.Pointer(e)) }

func (s storage[K, V]) all() iter.Seq2[uint64, *Entry[K, V]] {
	return func(yield func(uint64, *Entry[K, V]) bool) {
		s.each(func(hash uint64, p unsafe.Pointer) bool { return yield(hash, (*Entry[K, V])(p)) })
	}
}

type otterStorage struct {
	cache *otter.Cache[uint64, unsafe.Pointer]
}

//go:noinline
func newOtter(entries int, weight uint64, weigh func(unsafe.Pointer) uint32, retire func(uint64, unsafe.Pointer, departure)) untyped {
	options := &otter.Options[uint64, unsafe.Pointer]{
		MaximumSize:   entries,
		MaximumWeight: weight,
		Executor:      func(maintain func()) { maintain() },
		OnAtomicDeletion: func(d otter.DeletionEvent[uint64, unsafe.Pointer]) {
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
		options.Weigher = func(_ uint64, p unsafe.Pointer) uint32 { return max(weigh(p), 1) }
	}
	return otterStorage{otter.Must(options)}
}

func (o otterStorage) peek(hash uint64) unsafe.Pointer {
	found, _ := o.cache.GetEntryQuietly(hash)
	return found.Value
}

func (o otterStorage) touch(hash uint64)                     { o.cache.GetIfPresent(hash) }
func (o otterStorage) set(hash uint64, entry unsafe.Pointer) { o.cache.Set(hash, entry) }

func (o otterStorage) remove(hash uint64, entry unsafe.Pointer) {
	o.cache.ComputeIfPresent(hash, func(current unsafe.Pointer) (unsafe.Pointer, otter.ComputeOp) {
		if current == entry {
			return nil, otter.InvalidateOp
		}
		return current, otter.CancelOp
	})
}

func (o otterStorage) each(yield func(uint64, unsafe.Pointer) bool) { o.cache.All()(yield) }
func (o otterStorage) size() int                                    { return o.cache.EstimatedSize() }
