package limit

// A loader that waits for another load on the same budget lends its place out, or
// a budget of one could never finish. The read may come from the loader itself,
// or from that of a cache in between; so the place goes only while the loader is
// itself waiting, and it is the loader that waits to have it back.

// BeginWait notes that the slot's loader waits for a load, of any cache. Each
// BeginWait is followed by an EndWait.
func (s *Slot) BeginWait() { s.count(&s.waits, 1) }

// Borrow notes that a read which the slot's loader has led to waits for a load
// that may need this gate. Each Borrow is followed by an EndBorrow.
func (s *Slot) Borrow() { s.count(&s.borrowers, 1) }

// EndBorrow ends a Borrow.
func (s *Slot) EndBorrow() { s.count(&s.borrowers, -1) }

func (s *Slot) count(counter *int, n int) {
	g := s.limiter.gate
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	*counter += n
	if s.waits > 0 && s.borrowers > 0 {
		g.takePlace(s)
		g.settle()
	}
}

// EndWait ends a wait. After the loader's last one it blocks until the slot has
// its place again, or is released. That goes before any new load, even in a pause.
func (s *Slot) EndWait() {
	g := s.limiter.gate
	if g == nil {
		return
	}
	g.mu.Lock()
	s.waits--
	if s.waits > 0 || s.place || !s.admitted {
		g.mu.Unlock()
		return
	}
	if s.back == nil {
		s.back, s.returned = g.returning.PushBack(s), make(chan struct{})
	}
	returned := s.returned
	g.settle()
	g.mu.Unlock()
	<-returned
}

func (g *Gate) endReturn(s *Slot) {
	g.returning.Remove(s.back)
	close(s.returned)
	s.back, s.returned = nil, nil
}
