package clock

import (
	"time"

	"github.com/herdless/herdless/store"
)

// LeaseWatch times another holder's lease by the monotonic clock, so that a
// dead holder is replaced on time even if the store's clock has gone back. A
// live holder keeps its lease, since each renewal starts the watch again.
type LeaseWatch struct {
	token    store.Token
	deadline time.Time // on the store's clock
	lapses   time.Time // on the monotonic clock
	doubted  bool      // the deadline may be from before a step back, and is too far off
}

// Deadline returns when a lease lapses, on the store's clock as it now stands.
// If that is not the lease's own deadline, the store will only grant the next
// lease to an Acquire that names this one as its Orphan.
//
// The watch starts when a reply was received and is read as of when a call was
// sent, so no slow call or paused process takes a lease from a live holder.
func (w *LeaseWatch) Deadline(lease store.Lease, r Reading, steps Steps, leaseTTL time.Duration) time.Time {
	if lease.Token == 0 {
		return lease.Deadline
	}
	if lease.Token != w.token || !lease.Deadline.Equal(w.deadline) {
		left, seems := lease.Deadline.Sub(r.Store), r.Store.Sub(lease.Since)
		doubted := left > leaseTTL && steps.Age(lease.Token, seems, r.Sent) > seems
		if doubted {
			left = leaseTTL
		}
		*w = LeaseWatch{lease.Token, lease.Deadline, r.Received.Add(left), doubted}
	}
	watched := r.Store.Add(w.lapses.Sub(r.Sent))
	if early := lease.Deadline.Sub(watched); early > Tolerance || early > 0 && w.doubted {
		return watched
	}
	return lease.Deadline
}
