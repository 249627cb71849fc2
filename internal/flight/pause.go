package flight

// How long to leave the store or the origin alone. Where a function needs
// chance, it is given u, uniform in (0, 1].

import (
	"slices"
	"time"

	"github.com/herdless/herdless/internal/format/payload"
)

const (
	// MaxBackoff is the longest pause after a failure.
	MaxBackoff = 5 * time.Second

	// FailureMemory is how long after its backoff a failure still makes the next
	// backoff longer.
	FailureMemory = 30 * time.Second

	// maxBlamed is how many instances must fail in a row, each by its own fault,
	// for the failure to be shared.
	maxBlamed = 3
)

// Backoff returns the pause after that many failures in a row. Jitter only
// shortens it, so that the cap holds.
func Backoff(failures int, u float64) time.Duration {
	pause := doubling(100*time.Millisecond, failures)
	return (pause - time.Duration(float64(pause)*0.2*(1-u))).Truncate(time.Microsecond)
}

// ReplyBackoff is Backoff for failures that come with the origin's reply, which
// callers get meanwhile. One such failure says little, so it has no pause.
func ReplyBackoff(failures int) time.Duration { return doubling(time.Second, failures-1) }

func doubling(first time.Duration, n int) time.Duration {
	if n <= 0 {
		return 0
	}
	return min(first<<min(n-1, 8), MaxBackoff)
}

// Blame adds an instance to those whose loads have just failed by their own
// fault. It reports whether there are now so many that the origin must be at fault.
func Blame(blamed []payload.Digest, instance payload.Digest) (_ []payload.Digest, shared bool) {
	if len(blamed) < maxBlamed && !slices.Contains(blamed, instance) {
		blamed = append(slices.Clip(blamed), instance)
	}
	return blamed, len(blamed) >= maxBlamed
}

// SafetyNet returns how long an instance relies on the notice of a load's end.
func SafetyNet(leaseTTL time.Duration) time.Duration { return min(leaseTTL/4, time.Second) }

// pollPause returns how long a waiter sleeps before it reads the store again.
// With notices that is only a safety net. Without, it costs a waiter a small
// share of the time that it has waited already.
func pollPause(listening bool, leaseTTL, waited time.Duration, u float64) time.Duration {
	pause := SafetyNet(leaseTTL)
	if !listening {
		pause = min(pause, 4*time.Millisecond+waited/4, 200*time.Millisecond)
	}
	return Jittered(pause, 0.2, u).Truncate(time.Microsecond)
}

// queuePollPause is pollPause for a flight in the queue, on a store that sends no
// notices. Thousands may be queued, so each polls ever more seldom.
func queuePollPause(leaseTTL, waited time.Duration, u float64) time.Duration {
	return Jittered(max(SafetyNet(leaseTTL), waited/2), 0.2, u).Truncate(time.Microsecond)
}
