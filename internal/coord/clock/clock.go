// Package clock keeps lifetimes and leases right when a wall clock is set.
//
// Records are dated by the store's clock, which may step either way. A step
// forward only ends things early. A step back would make them last longer, so
// each instance compares the store's clock with its own monotonic one
// ([Follower]), and adds a step to the age of what was written before it
// ([Steps]). A date in the store's future shows a step even to an instance that
// did not see it ([Steps.Age], [LeaseWatch]).
package clock

import (
	"time"

	"github.com/herdless/herdless/store"
)

// Tolerance is how far two readings may disagree before a clock counts as set.
const Tolerance = time.Second

// Wall reads an instance's wall clock.
type Wall func() time.Time

// WallSource is a store that supplies the wall clock of the cache that uses it.
// It lets a test set the clock of one instance.
type WallSource interface{ WallClock() Wall }

// WallOf returns the wall clock of a cache with this store, which may be nil.
func WallOf(s store.Store) Wall {
	if source, ok := s.(WallSource); ok {
		return source.WallClock()
	}
	return time.Now
}
