package herdless

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"

	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/internal/local"
	"github.com/herdless/herdless/store"
)

// flight is this process's one effort to answer a key. A key has at most one
// open flight of each kind, but void ones may linger beside them.
type flight[K comparable, V any] struct {
	key      K
	storeKey string
	kind     flightKind
	began    instant

	// News is a first standby that is vouched for, a preview, or the landing. It
	// all comes by one channel, as a herd pays for each channel that it waits on.
	firstNews chan struct{} // closed by any news
	landed    atomic.Bool   // outcome is set
	outcome   outcome[K, V]

	// Guarded by Cache.mu. The flight's goroutine is the only writer of since
	// and token, so it reads them freely.
	older       *flight[K, V]
	group       *group[K, V]
	scope       *scope[K, V] // set once its loader is called
	phase       Phase
	holder      string   // whose lease it is waiting for
	tags        []string // known before the load
	waiters     int
	rank        limit.Rank    // the highest among those who boarded
	standby     standby[K, V] // never an entry that this instance knows is invalid
	preview     *preview[V]   // what its loader has given to Offer
	news        chan struct{} // closed by the next news; nil if nobody has asked
	toldStandby bool          // a standby has been news
	reloads     bool          // a Reload has boarded, so no stale value can stand in for a fallback
	void        bool          // the key was invalidated after the flight began
	lost        bool          // a renewal found its lease gone
	renewed     word          // of the latest renewal that found it there
	since       local.Epoch   // in which its latest read or load began
	token       store.Token   // of the lease that it holds or is asking for
	disowned    bool          // that lease is for the taking by this instance

	progress[K, V] // owned by the flight's goroutine
}

type flightKind uint8

const (
	loading   flightKind = iota // gets a value by whatever it takes
	checking                    // only asks the store what it has
	bypassing                   // an Unprotected load beside another flight
	writing                     // a Set, which has to hear of invalidations as a load does
)

// standby is the best entry known for a key while a better one is sought.
type standby[K comparable, V any] struct {
	entry   *entry[K, V]
	source  Source
	vouched bool // the store has confirmed it, or cannot be asked
	word    word // when
}

func (c *Cache[K, V]) standbyOf(e *entry[K, V], standing local.Standing, now instant) standby[K, V] {
	if e == nil || now >= e.Until() {
		return standby[K, V]{}
	}
	sb := standby[K, V]{entry: e, source: FromLocal, vouched: c.trusts(e, standing, now), word: word{e.Checked, standing.Epoch}}
	if c.link != nil && c.trustsBlindly() {
		sb.word = c.noWord(now)
	}
	return sb
}

func (s standby[K, V]) stage(now instant) stage {
	if s.entry != nil && s.entry.Revoked() {
		return spent
	}
	return stageOf(s.entry, now)
}

func (s standby[K, V]) ifVouched() standby[K, V] {
	if !s.vouched {
		return standby[K, V]{}
	}
	return s
}

// atDeadline keeps the standby for a caller that ran out of time. One that was
// cancelled wants no answer.
func (s standby[K, V]) atDeadline(ctxErr error) standby[K, V] {
	if !errors.Is(ctxErr, context.DeadlineExceeded) {
		return standby[K, V]{}
	}
	return s
}

// outcome is how a flight ended: with an entry or an error. A checking flight
// may have both, or neither.
type outcome[K comparable, V any] struct {
	entry    *entry[K, V]
	source   Source
	err      error
	standby  standby[K, V]
	covered  bool  // the standby stands in for FallbackLoad, while it lasts
	storeErr error // if that is why

	ofLoad bool // a load produced it, here or on another instance
	waited bool // it took more than a look at the store

	// Callers who arrived in or after this epoch, if it is set, or after this
	// instant, or beyond the reach of the word, may not have the result and must
	// try again.
	voidFrom  local.Epoch
	goodUntil instant
	word      word
}

// newFlight needs mu.
func (c *Cache[K, V]) newFlight(key K, storeKey string, kind flightKind, sb standby[K, V]) *flight[K, V] {
	f := &flight[K, V]{
		key: key, storeKey: storeKey, kind: kind, began: c.local.Now(),
		older: c.flights[key], phase: PhaseReading, since: c.local.Epoch(),
	}
	f.firstNews = f.nextNews()
	f.setStandby(sb)
	c.flights[key] = f
	return f
}

// openFlight returns the key's flight that a new caller may board. It needs mu.
func (c *Cache[K, V]) openFlight(key K, kind flightKind) *flight[K, V] {
	for f := c.flights[key]; f != nil; f = f.older {
		if f.kind == kind && !f.void && !f.lost {
			return f
		}
	}
	return nil
}

// allFlights needs mu.
func (c *Cache[K, V]) allFlights() iter.Seq[*flight[K, V]] {
	return func(yield func(*flight[K, V]) bool) {
		for _, f := range c.flights {
			for ; f != nil; f = f.older {
				if !yield(f) {
					return
				}
			}
		}
	}
}

// admit takes a caller on board. It needs mu.
func (f *flight[K, V]) admit(req *request[K, V]) {
	f.waiters++
	f.reloads = f.reloads || req.reloads
	req.scope.waitFor(f)
	if rank := req.rank(); rank > f.rank {
		if f.rank = rank; f.phase == PhaseQueued {
			f.wake()
		}
	}
}

// leave takes a caller off a flight that has not landed.
func (c *Cache[K, V]) leave(f *flight[K, V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.waiters--; f.waiters == 0 && f.phase == PhaseQueued {
		f.wake()
	}
}

// setStandby needs mu.
func (f *flight[K, V]) setStandby(sb standby[K, V]) {
	// A checking flight lands as soon as it has a standby.
	if f.standby = sb; sb.vouched && sb.entry != nil && f.kind != checking && !f.toldStandby {
		f.toldStandby = true
		f.tell()
	}
}

// tell has the flight's callers look at it again. It needs mu.
func (f *flight[K, V]) tell() {
	if f.news != nil {
		close(f.news)
		f.news = nil
	}
}

// nextNews needs mu.
func (f *flight[K, V]) nextNews() chan struct{} {
	if f.landed.Load() {
		return f.firstNews // which is closed
	}
	if f.news == nil {
		f.news = make(chan struct{})
	}
	return f.news
}

// wake needs mu.
func (f *flight[K, V]) wake() {
	if f.group == nil {
		return
	}
	select {
	case f.group.wake <- struct{}{}:
	default:
	}
}

// land ends a flight and releases its callers. It needs mu.
func (c *Cache[K, V]) land(f *flight[K, V], out outcome[K, V]) {
	if out.goodUntil == 0 {
		out.goodUntil = never
	}
	out.standby = f.standby.ifVouched()
	f.outcome = out

	switch head := c.flights[f.key]; {
	case head != f:
		for head.older != f {
			head = head.older
		}
		head.older = f.older
	case f.older != nil:
		c.flights[f.key] = f.older
	default:
		delete(c.flights, f.key)
	}
	if f.token != 0 { // others here may be waiting for its lease
		for other := c.flights[f.key]; other != nil; other = other.older {
			other.wake()
		}
	}
	f.landed.Store(true)
	f.tell()
}

func (c *Cache[K, V]) landNow(f *flight[K, V], out outcome[K, V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.land(f, out)
}
