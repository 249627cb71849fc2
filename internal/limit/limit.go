// Package limit is the gate in front of the origin. It caps how many loads run at
// once, and queues the rest by rank.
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
	free   int        // positive only while the queues are empty; negative after a hurried Resume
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
	place    *list.Element
	rank     Rank
	keys     int
	claimant Claimant      // nil if Resume put it there
	resumed  chan struct{} // closed when it leaves the queue, if Resume put it there
}

// New returns a limiter with that many slots.
func New(slots int) *Limiter { return &Limiter{free: slots} }

// Claimant is whoever waits for a queued slot.
type Claimant interface {
	// Granted is called under the limiter's lock, so it must not block.
	Granted()
}

// Claim asks for a slot for a load of that many keys, and reports whether it is
// held at once. If not, the slot is queued, and the claimant is told when its turn
// comes. If the queue is full, Claim returns no slot.
func (l *Limiter) Claim(rank Rank, keys int, c Claimant) (_ *Slot, held bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	room := MaxQueued
	if rank == Background {
		room /= 2
	}
	if l.free <= 0 && l.queued+keys > room {
		return nil, false
	}
	s := &Slot{limiter: l}
	s.take(rank, keys, c)
	return s, s.held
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
// held again, or released. If hurry is closed first, the slot is taken although
// none is free, and the next to come free makes up for it.
func (s *Slot) Resume(hurry <-chan struct{}) {
	l := s.limiter
	l.mu.Lock()
	s.yields--
	if s.yields > 0 || s.over {
		l.mu.Unlock()
		return
	}
	resumed := make(chan struct{})
	s.take(Nested, 0, nil)
	queued := s.place != nil
	if queued {
		s.resumed = resumed
	}
	l.mu.Unlock()
	if !queued {
		return
	}

	select {
	case <-resumed:
	case <-hurry:
		l.mu.Lock()
		defer l.mu.Unlock()
		if s.resumed == resumed {
			s.leaveQueue()
			s.held = true
			l.free--
		}
	}
}

// Release gives up the slot, or the place in the queue, for good.
func (s *Slot) Release() {
	s.limiter.mu.Lock()
	defer s.limiter.mu.Unlock()
	s.over = true
	s.letGo()
}

func (s *Slot) take(rank Rank, keys int, c Claimant) {
	l := s.limiter
	if l.free > 0 {
		l.free--
		s.held = true
		return
	}
	l.queued += keys
	s.rank, s.keys, s.claimant, s.place = rank, keys, c, l.queues[rank].PushBack(s)
}

func (s *Slot) leaveQueue() {
	s.limiter.queues[s.rank].Remove(s.place)
	s.limiter.queued -= s.keys
	s.place = nil
	if s.resumed != nil {
		close(s.resumed)
		s.resumed = nil
	}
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
	l.free++
	if next := l.first(); next != nil && l.free > 0 {
		l.free--
		next.held = true
		next.leaveQueue()
		if next.claimant != nil {
			next.claimant.Granted()
		}
	}
}

// first returns the slot whose turn is next, if any.
func (l *Limiter) first() *Slot {
	for rank := ranks; rank > 0; rank-- {
		if front := l.queues[rank-1].Front(); front != nil {
			return front.Value.(*Slot)
		}
	}
	return nil
}
