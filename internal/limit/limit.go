// Package limit caps how many loads run at once, and queues the rest by rank.
package limit

import (
	"container/list"
	"sync"
)

// MaxQueued is how many keys may wait for a slot.
const MaxQueued = 16_384

// Rank orders the queue. A higher rank goes first; equals go in turn.
type Rank uint8

// The ranks.
const (
	Background Rank = iota // nobody is held up; may fill only half of the queue
	Caller                 // a caller is waiting
	Nested                 // a loader is waiting, with a lease and a timeout running
	ranks
)

// Limiter hands out slots.
type Limiter struct {
	mu     sync.Mutex // guards the limiter and all of its slots
	free   int        // positive only while the queues are empty
	queues [ranks]list.List
	queued int // keys in the queues
}

// Slot is a claim on the limiter: queued, held, lent out or over.
type Slot struct {
	limiter *Limiter
	held    bool
	over    bool
	yields  int // waits in progress, during which the slot is lent out

	// While it is queued:
	place *list.Element
	rank  Rank
	keys  int
	ready chan struct{} // closed on leaving the queue
}

// New returns a limiter with that many slots.
func New(slots int) *Limiter { return &Limiter{free: slots} }

// Claim takes a slot for a load of that many keys. If none is free it returns a
// channel too, which is closed when the slot is held. If the queue is full it
// returns no slot.
func (l *Limiter) Claim(rank Rank, keys int) (*Slot, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	room := MaxQueued
	if rank == Background {
		room /= 2
	}
	if l.free == 0 && l.queued+keys > room {
		return nil, nil
	}
	s := &Slot{limiter: l}
	return s, s.take(rank, keys)
}

// Queued returns how many keys are waiting for a slot.
func (l *Limiter) Queued() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.queued
}

// Promote raises the rank of a queued slot.
func (s *Slot) Promote(rank Rank) {
	l := s.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.place != nil && rank > s.rank {
		l.queues[s.rank].Remove(s.place)
		s.rank, s.place = rank, l.queues[rank].PushBack(s)
	}
}

// Yield lends the slot out while its loader waits for another load. Each Yield
// is followed by a Resume.
func (s *Slot) Yield() {
	s.limiter.mu.Lock()
	defer s.limiter.mu.Unlock()
	s.yields++
	s.letGo()
}

// Resume ends a wait. After the loader's last wait it blocks until the slot is
// held again, or released.
func (s *Slot) Resume() {
	var ready <-chan struct{}
	s.limiter.mu.Lock()
	if s.yields--; s.yields == 0 && !s.over {
		ready = s.take(Nested, 0)
	}
	s.limiter.mu.Unlock()
	if ready != nil {
		<-ready
	}
}

// Release gives up the slot, or the place in the queue, for good.
func (s *Slot) Release() {
	s.limiter.mu.Lock()
	defer s.limiter.mu.Unlock()
	s.over = true
	s.letGo()
}

func (s *Slot) take(rank Rank, keys int) <-chan struct{} {
	l := s.limiter
	if l.free > 0 {
		l.free--
		s.held = true
		return nil
	}
	l.queued += keys
	s.rank, s.keys, s.ready, s.place = rank, keys, make(chan struct{}), l.queues[rank].PushBack(s)
	return s.ready
}

func (s *Slot) leaveQueue() {
	s.limiter.queues[s.rank].Remove(s.place)
	s.limiter.queued -= s.keys
	s.place = nil
	close(s.ready)
}

func (s *Slot) letGo() {
	if s.place != nil {
		s.leaveQueue()
	}
	if !s.held {
		return
	}
	s.held = false
	l := s.limiter
	for rank := ranks; rank > 0; rank-- {
		if first := l.queues[rank-1].Front(); first != nil {
			next := first.Value.(*Slot)
			next.held = true
			next.leaveQueue()
			return
		}
	}
	l.free++
}
