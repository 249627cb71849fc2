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
}

// Deadline returns when a lease lapses, on the store's clock as it now stands.
// If that is not the lease's own deadline, the store will only grant the next
// lease to an Acquire that names this one as its Orphan.
//
// The watch starts when a reply was received and is read as of when a call was
// sent, so no slow call or paused process takes a lease from a live holder.
func (w *LeaseWatch) Deadline(lease store.Lease, r Reading, leaseTTL time.Duration) time.Time {
	if lease.Token == 0 {
		return lease.Deadline
	}
	if lease.Token != w.token || !lease.Deadline.Equal(w.deadline) {
		left := lease.Deadline.Sub(r.Store)
		if lease.Since.Sub(r.Store) > Tolerance {
			left = min(left, leaseTTL)
		}
		*w = LeaseWatch{lease.Token, lease.Deadline, r.Received.Add(left)}
	}
	if watched := r.Store.Add(w.lapses.Sub(r.Sent)); lease.Deadline.Sub(watched) > Tolerance {
		return watched
	}
	return lease.Deadline
}
