package herdless

// The decisions of the cache, as functions with no I/O and no state. Where one
// needs chance, it is given u, uniform in (0, 1].

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/herdless/herdless/internal/local"
	"github.com/herdless/herdless/internal/payload"
)

type (
	instant                    = local.Instant
	entry[K comparable, V any] = local.Entry[K, V]
)

// never is later than any deadline, yet far from overflowing in a sum.
const never = 4 * payload.MaxDuration

func uniform() float64 { return 1 - rand.Float64() }

// stage is how far an entry has come in its life. Later stages allow less.
type stage int

const (
	fresh        stage = iota
	revalidating       // serve it, and refresh behind
	reserve            // serve it only if the load fails or is slow
	spent              // at most of use to Previous
)

func stageOf[K comparable, V any](e *entry[K, V], now instant) stage {
	switch {
	case e == nil:
		return spent
	case now < e.Expires:
		return fresh
	case now < e.Expires+e.StaleWhileRevalidate:
		return revalidating
	case now < e.Expires+e.StaleIfError:
		return reserve
	default:
		return spent
	}
}

// refreshesEarly is XFetch (Vattani, Chierichetti and Lowenstein, 2015). It is
// true with probability exp(−remaining/(Δβ)).
func refreshesEarly(t local.Times, now instant, beta, u float64) bool {
	return now >= earlyWindow(t, beta) && -float64(t.Delta)*beta*math.Log(u) >= float64(t.Expires-now)
}

// earlyWindow returns when the draws of XFetch begin. Before 20Δβ a draw would
// succeed twice in a billion, which is not worth a slower hit. And an entry
// rests for half its TTL, and for as long as its load took, so that a slow
// loader is not run back to back.
func earlyWindow(t local.Times, beta float64) instant {
	ttl := t.Expires - t.Loaded
	lead := time.Duration(min(20*beta*float64(t.Delta), float64(ttl/2)))
	return min(max(t.Expires-lead, t.Loaded+t.Delta), t.Expires)
}

// refreshAheadAt returns when a popular entry is reloaded. Without a fixed lead
// that fits in its TTL, it allows for a load that takes several times as long as the last, and the
// more readers would suffer, the more it allows.
func refreshAheadAt(t local.Times, lead time.Duration, reads float64) instant {
	ttl := t.Expires - t.Loaded
	if t.Delta >= ttl { // no lead is long enough, and trying would never let up
		return t.Expires
	}
	if lead == 0 || lead >= ttl {
		margin := float64(t.Delta)*(2+math.Log1p(reads)) + float64(ttl/20)
		lead = max(time.Duration(min(margin, float64(ttl/2))), t.Delta+t.Delta/4)
	}
	return max(t.Expires-lead, t.Loaded+ttl/10)
}

// jittered moves d by up to the given share of it, either way.
func jittered(d time.Duration, share, u float64) time.Duration {
	d = min(d, payload.MaxDuration)
	return d + time.Duration(float64(d)*share*(2*u-1))
}

// backoff returns the pause after that many failures in a row. Jitter only
// shortens it, so that the cap holds.
func backoff(failures int, u float64) time.Duration {
	const first = 100 * time.Millisecond
	pause := min(first<<min(failures-1, 8), maxBackoff)
	return pause - time.Duration(float64(pause)*0.2*(1-u))
}

// safetyNet returns how long an instance relies on the notice of a load's end.
func safetyNet(leaseTTL time.Duration) time.Duration { return min(leaseTTL/4, time.Second) }

// pollPause returns how long a waiter sleeps before it looks at the store
// again. With notices that is only a safety net. Without, it costs a waiter a
// small share of the time that it has waited already.
func pollPause(listening bool, leaseTTL, waited time.Duration, u float64) time.Duration {
	pause := safetyNet(leaseTTL)
	if !listening {
		pause = min(pause, 4*time.Millisecond+waited/4, 200*time.Millisecond)
	}
	return jittered(pause, 0.2, u).Truncate(time.Microsecond)
}

func (l Lifetime) clamped() Lifetime {
	clamp := func(d time.Duration) time.Duration { return min(max(d, 0), payload.MaxDuration) }
	return Lifetime{clamp(l.TTL), clamp(l.StaleWhileRevalidate), clamp(l.StaleIfError), clamp(l.Retain)}
}

// total returns how long the entry is of any use.
func (l Lifetime) total() time.Duration {
	return l.TTL + max(l.StaleWhileRevalidate, l.StaleIfError, l.Retain)
}
