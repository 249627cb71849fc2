package herdless

// The caller's side of a read that is not a plain hit.

import (
	"cmp"
	"context"
	"errors"

	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/internal/local"
	"github.com/herdless/herdless/store"
)

// errNothing is how a Peek ends when it finds no value.
var errNothing = errors.New("herdless: nothing cached")

// request is one call's way of reading. A flight keeps that of its first caller.
type request[K comparable, V any] struct {
	ctx     context.Context                  // the caller's; a flight's copy has none
	values  context.Context                  // the values of its loads; see takeValues
	kept    *local.Values                    // the same, if Config.Context made them
	loaders *loaders                         // the running loaders, of any cache, that led to this call
	load    func(context.Context) (V, error) // from GetOrLoad, or nil
	options
	cause Cause
	batch bool         // prefer LoadMany
	peek  bool         // never load
	scope *scope[K, V] // the running loader that makes this call, if any

	reloads bool // it is a Reload, which rejects what was loaded by tooOld
	tooOld  instant

	// When the call began. It accepts no result that had been invalidated, or
	// had expired, by then.
	arrived instant
	epoch   local.Epoch
}

// read is one key of a request, on its way to an answer.
type read[K comparable, V any] struct {
	key      K
	storeKey string
	owned    bool // the key is a copy, and storeKey is set

	flight   *flight[K, V] // the one that it is on
	leads    bool          // it started that flight
	checked  bool          // the store has been asked about the local copy
	storeErr error         // and failed, so do not pay for asking again
	rejected store.Token   // the stored value that was too old for a Reload

	done     bool
	entry    Entry[V]
	err      error
	served   bool    // the answer is a value or an absence
	shared   bool    // the answer is that of another's load
	ran      bool    // the loader ran for this read
	refresh  Cause   // if set, the answer calls for a refresh behind it
	loadedAt instant // of the entry that is to be refreshed
}

func (c *Cache[K, V]) request(ctx context.Context) request[K, V] {
	return request[K, V]{ctx: ctx, options: c.cfg.options(), cause: CauseMiss}
}

// counted reports whether the request is a caller's use of the value.
func (req *request[K, V]) counted() bool { return !req.peek && req.cause != CauseWarm }

// blind reports whether the request has no caller's values, so that its loader
// may find nothing where a caller's would.
func (req *request[K, V]) blind() bool { return req.cause == CauseAhead && req.kept == nil }

// takes reports whether the request is content with an entry at this stage
// while a better one could be had.
func (req *request[K, V]) takes(s stage) bool {
	return s == fresh || s == revalidating && req.counted()
}

func (req *request[K, V]) rank() limit.Rank {
	switch {
	case req.scope != nil:
		return limit.Nested
	case req.cause == CauseMiss:
		return limit.Caller
	default:
		return limit.Background
	}
}

func (c *Cache[K, V]) canLoad(req *request[K, V]) bool {
	return !req.peek && (req.load != nil || c.cfg.Load != nil || c.cfg.LoadMany != nil)
}

func (c *Cache[K, V]) readOne(req request[K, V], key K) (Entry[V], error) {
	reads := [1]read[K, V]{{key: key}}
	c.read(&req, reads[:])
	return reads[0].entry, reads[0].err
}

// read answers each of the reads. It goes round again after a flight that only
// checked a local copy, or whose result was void before the call began.
func (c *Cache[K, V]) read(req *request[K, V], reads []read[K, V]) {
	if c.cfg.Strict && c.cfg.LocalTTL == Off {
		// Clocks are too coarse to tell whether the store was asked before this call.
		c.mu.Lock()
		c.local.Advance()
		c.mu.Unlock()
	}
	req.arrived, req.epoch = c.local.Now(), c.local.Epoch()
	for !c.readLocal(req, reads) {
		if c.board(req, reads) {
			c.awaitAll(req, reads)
		}
	}
	c.tally(req, reads)
	c.refreshBehind(req, reads)
}

// readLocal answers what it can from the local tier, and reports whether every
// read now has its answer.
func (c *Cache[K, V]) readLocal(req *request[K, V], reads []read[K, V]) bool {
	all := true
	for i := range reads {
		if r := &reads[i]; !r.done {
			// The epoch is read before closed, so Close disarms whatever is armed here.
			if e, standing := c.local.Lookup(r.key); c.closed.Load() || !c.serveLocal(req, r, e, standing) {
				all = false
			}
		}
	}
	return all
}

func (c *Cache[K, V]) serveLocal(req *request[K, V], r *read[K, V], e *entry[K, V], standing local.Standing) bool {
	if e == nil {
		return false
	}
	now := c.local.Now()
	if !req.takes(stageOf(e, now)) || req.rejects(e) || !c.trusts(e, standing, now) {
		return false
	}
	c.serve(req, r, e, FromLocal, now >= e.Expires)
	if req.counted() && !e.Absent && (c.ahead == nil || e.Reads() >= c.cfg.RefreshAhead.MinReads) {
		c.local.Arm(e, standing)
	}
	return true
}

// serve answers a read with an entry, and notes any refresh that is due.
func (c *Cache[K, V]) serve(req *request[K, V], r *read[K, V], e *entry[K, V], source Source, stale bool) {
	now := c.local.Now()
	r.done, r.served = true, true
	switch {
	case !e.Absent:
		r.entry = Entry[V]{Value: e.Value, Source: source, Age: now - e.Loaded, Stale: stale}
	case req.peek:
		r.err = errNothing
	default:
		r.entry.Source, r.err = source, c.cfg.NotFound
	}
	if !req.counted() {
		return
	}
	if reads := c.local.Count(e); c.ahead != nil && reads == c.cfg.RefreshAhead.MinReads {
		c.planRefresh(e, req.options)
	}
	switch r.loadedAt = e.Loaded; {
	case source == FromOrigin || e.Absent:
	case stale && stageOf(e, now) == revalidating && e.FirstToAsk(now):
		r.refresh = CauseStale
	case now < e.Expires && refreshesEarly(e.Times, now, c.cfg.Beta, uniform()) && e.FirstToAsk(now):
		r.refresh = CauseEarly
	}
}

// fail answers a read with an error, or with the standby if that may be served.
func (c *Cache[K, V]) fail(req *request[K, V], r *read[K, V], err error, sb standby[K, V]) {
	if s := sb.stage(c.local.Now()); s == fresh || s <= reserve && req.cause != CauseWarm {
		c.serve(req, r, sb.entry, sb.source, s != fresh)
		return
	}
	r.done, r.err = true, err
}

// board puts each open read on a flight, starts the flights that are new, and
// reports whether there is anything to wait for.
func (c *Cache[K, V]) board(req *request[K, V], reads []read[K, V]) (boarded bool) {
	for i := range reads {
		if r := &reads[i]; !r.done && !r.owned {
			r.key, r.owned = c.ownKey(r.key), true
			r.storeKey, r.err = c.storeKey(r.key)
			r.done = r.err != nil
		}
	}
	c.takeValues(req)
	scope, _ := req.loaders.scopeOf(c).(*scope[K, V])
	gone := req.ctx.Err()

	var started []*flight[K, V]
	c.mu.Lock()
	req.scope = scope.ifRunning()
	for i := range reads {
		if r := &reads[i]; !r.done {
			if c.boardOne(req, r, gone); r.leads {
				started = append(started, r.flight)
			}
			boarded = boarded || r.flight != nil
		}
	}
	c.launch(req, started)
	c.mu.Unlock()

	for i := range reads { // errors that name the key may run its marshaler
		if r := &reads[i]; r.err == errNoLoader || r.err == errCycle { //nolint:errorlint // not yet wrapped
			r.err = c.keyError(r.key, r.err)
		}
	}
	return boarded
}

// boardOne needs mu. It looks at the local tier again, because of this race:
//
//  1. Caller A misses, and is descheduled.
//  2. Caller B misses, loads the key and stores it. Its flight is gone.
//  3. A resumes and finds no flight. Without the second look, it would load.
func (c *Cache[K, V]) boardOne(req *request[K, V], r *read[K, V], gone error) {
	if c.closed.Load() && req.scope == nil {
		r.done, r.err = true, ErrClosed
		return
	}
	e, standing := c.local.Lookup(r.key)
	if !c.closed.Load() && c.serveLocal(req, r, e, standing) {
		return
	}
	now := c.local.Now()
	known := c.standbyOf(e, standing, now)
	if c.cfg.Strict && c.cfg.LocalTTL == Off && known.entry != nil {
		known.word.epoch = c.local.ValidIn(e)
	}
	if r.checked && known.entry != nil && !standing.Doubted && c.reaches(known.word, req) {
		known.vouched = true // for this caller, however short LocalTTL is
	}
	if gone != nil {
		c.fail(req, r, gone, known.atDeadline(gone).ifVouched())
		return
	}

	// A copy that would do if the store vouched for it needs no load, so its
	// readers must not end up waiting for one.
	kind, f, ask := loading, c.openFlight(r.key, loading), false
	if f != nil {
		_, ask = c.standbyFor(req, r, f.standby)
	}
	if c.link != nil && !r.checked && (req.takes(stageOf(e, now)) && !req.rejects(e) || ask || !c.canLoad(req)) {
		kind, f = checking, c.openFlight(r.key, checking)
	}
	switch backoff := c.backoffError(r.key, now); {
	case kind == checking:
	case req.peek:
		c.fail(req, r, errNothing, known.ifVouched())
		return
	case req.scope.wouldDeadlock(r.key, f):
		c.fail(req, r, errCycle, standby[K, V]{})
		return
	case f == nil && !c.canLoad(req):
		c.fail(req, r, errNoLoader, known.ifVouched())
		return
	case req.unprotected && c.canLoad(req):
		if f != nil {
			f, kind = nil, bypassing
		}
	case f == nil && backoff != nil && (known.vouched || known.stage(now) == spent && !c.failures[r.key].covered):
		c.fail(req, r, backoff, known)
		r.shared = true
		return
	}
	if r.leads = f == nil; r.leads {
		f = c.newFlight(r.key, r.storeKey, kind, known)
		f.storeErr, f.replaces = r.storeErr, r.rejected
		if req.rejects(e) {
			f.replaces = cmp.Or(r.rejected, e.ID)
		}
	}
	r.flight = f
	f.admit(req)
}
