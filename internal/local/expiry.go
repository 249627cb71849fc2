package local

// Freeing the entries that can no longer be served. Otter could do it, but it
// would keep a goroutine for each tier.

import (
	"sync"
	"time"
)

// calendar lists, for each second, the hashes of the entries that are of no more
// use by then. A hash stays listed when its entry is replaced or evicted.
type calendar struct {
	mu      sync.Mutex
	seconds map[int64][]uint64
	next    int64 // no earlier second is listed
	size    int
}

func (c *calendar) add(hash uint64, until Instant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seconds == nil {
		c.seconds = map[int64][]uint64{}
	}
	second := max(int64(until/time.Second)+1, c.next)
	c.seconds[second] = append(c.seconds[second], hash)
	c.size++
}

// take removes and returns the hashes that are due, and says how many remain.
func (c *calendar) take(now Instant) (due []uint64, left int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := int64(now / time.Second)
	visit := func(second int64) {
		due = append(due, c.seconds[second]...)
		delete(c.seconds, second)
	}
	if last-c.next < int64(len(c.seconds)) {
		for second := c.next; second <= last; second++ {
			visit(second)
		}
	} else { // the machine may have slept for years
		for second := range c.seconds {
			if second <= last {
				visit(second)
			}
		}
	}
	c.next, c.size = last+1, c.size-len(due)
	return due, c.size
}

func (c *calendar) reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seconds, c.size = nil, 0
}

// FreeExpired frees the entries whose last window has ended. Its cost follows
// their number, and it may run concurrently with anything.
func (t *Tier) FreeExpired() {
	now := t.Now()
	due, left := t.expiries.take(now)
	for _, hash := range due {
		if e := t.stored(hash); e != nil && now >= e.Until() {
			t.home(e).drop(hash, e)
		}
	}
	if left > 2*t.Len()+1024 { // most are of entries that have gone
		t.Sweep()
	}
}

// Sweep frees the entries that have been invalidated. It visits every entry,
// and may run concurrently with anything.
func (t *Tier) Sweep() {
	t.expiries.reset()
	for _, s := range [...]storage{t.values, t.absences} {
		for hash, e := range s.all() {
			if t.valid(e) {
				t.expiries.add(hash, e.Until())
			} else {
				s.drop(hash, e)
			}
		}
	}
}
