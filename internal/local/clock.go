package local

import (
	"sync/atomic"
	"time"
)

// Clock is the monotonic clock, corrected for the time that the machine spends
// asleep, during which that clock may stand still.
type Clock struct {
	origin time.Time
	slept  atomic.Int64
	last   time.Time // of the last call to CatchUp
}

func (c *Clock) start() {
	c.origin = time.Now()
	c.last = c.origin
}

// Now reads the clock.
func (c *Clock) Now() Instant { return time.Since(c.origin) + time.Duration(c.slept.Load()) }

// CatchUp moves the clock on if the wall clock has leapt ahead of it since the
// last call, and reports whether it did. Calls must not overlap.
func (c *Clock) CatchUp() bool {
	now, last := time.Now(), c.last
	c.last = now
	return c.leap(now.Round(0).Sub(last.Round(0)) - now.Sub(last))
}

func (c *Clock) leap(by time.Duration) bool {
	if by < time.Second { // the wall clock is only being adjusted
		return false
	}
	c.slept.Add(int64(by))
	return true
}
