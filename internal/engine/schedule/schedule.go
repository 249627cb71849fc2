// Package schedule is a timetable: each key has at most one time, and the
// earliest is always at hand. It is not safe for concurrent use.
package schedule

import (
	"container/heap"
	"time"
)

// Table maps keys to times, each with a note of type T. The zero Table is empty.
type Table[K comparable, T any] struct {
	slots map[K]*slot[K, T]
	order order[K, T]
}

type slot[K comparable, T any] struct {
	key   K
	note  T
	at    time.Duration
	index int // in order
}

// Set enters a key, or moves it.
func (t *Table[K, T]) Set(key K, at time.Duration, note T) {
	if s, ok := t.slots[key]; ok {
		s.at, s.note = at, note
		heap.Fix(&t.order, s.index)
		return
	}
	if t.slots == nil {
		t.slots = map[K]*slot[K, T]{}
	}
	t.slots[key] = &slot[K, T]{key: key, note: note, at: at}
	heap.Push(&t.order, t.slots[key])
}

// Next returns the earliest time.
func (t *Table[K, T]) Next() (at time.Duration, ok bool) {
	if len(t.order) == 0 {
		return 0, false
	}
	return t.order[0].at, true
}

// Pop removes and returns the earliest key, if it is due by now.
func (t *Table[K, T]) Pop(now time.Duration) (key K, note T, ok bool) {
	if at, ok := t.Next(); !ok || at > now {
		return key, note, false
	}
	s := t.order[0]
	t.remove(s)
	return s.key, s.note, true
}

// Prune removes the keys for which drop is true.
func (t *Table[K, T]) Prune(drop func(K) bool) {
	for key, s := range t.slots {
		if drop(key) {
			t.remove(s)
		}
	}
}

// Len returns the number of keys.
func (t *Table[K, T]) Len() int { return len(t.order) }

func (t *Table[K, T]) remove(s *slot[K, T]) {
	heap.Remove(&t.order, s.index)
	delete(t.slots, s.key)
}

// order is a heap.Interface.
type order[K comparable, T any] []*slot[K, T]

func (o order[K, T]) Len() int           { return len(o) }
func (o order[K, T]) Less(i, j int) bool { return o[i].at < o[j].at }

func (o order[K, T]) Swap(i, j int) {
	o[i], o[j] = o[j], o[i]
	o[i].index, o[j].index = i, j
}

func (o *order[K, T]) Push(x any) {
	s := x.(*slot[K, T])
	s.index = len(*o)
	*o = append(*o, s)
}

func (o *order[K, T]) Pop() any {
	last := len(*o) - 1
	s := (*o)[last]
	(*o)[last], *o = nil, (*o)[:last]
	return s
}
