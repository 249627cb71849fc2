package limit

// Resize sets how many keys a queued slot stands for. It returns how many more
// keys of that rank the queue would take, which may be negative.
func (s *Slot) Resize(keys int, rank Rank) (room int) {
	l := s.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	others := l.queued
	if s.place != nil {
		others -= s.keys
		s.keys, l.queued = keys, others+keys
	}
	return rank.room() - others - keys
}

// room returns how full the queue may be once it has taken work of this rank.
func (r Rank) room() int {
	if r == Background {
		return MaxQueued / 2
	}
	return MaxQueued
}
