package herdless

// Calling the user's code, and surviving it.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime/debug"
	"time"

	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/internal/local"
	"github.com/herdless/herdless/internal/payload"
)

// result is one key's share of a loader call, or the value of a Set.
type result[K comparable, V any] struct {
	kind  payload.Kind
	times local.Times
	life  Lifetime // for a failure, the TTL is the backoff

	entry *entry[K, V] // unless it failed
	tags  []string
	body  []byte
	err   error // why it failed, or why it could not be shared

	note     payload.Note // unless there is an entry
	backsOff int          // this instance's failures in a row, if it failed
	untagged bool         // it cannot carry its tags, so it is not kept

	refused     bool // the store would not take it: it was void
	storeFailed bool // when it was to be committed
}

// answer is what a loader call comes to.
type answer[K comparable, V any] struct {
	results []result[K, V] // nil if the call as a whole went wrong
	err     error
}

// callLoader makes one loader call for the flights. It returns by LoadTimeout
// whatever the loader does, which is why that has a goroutine of its own.
func (c *Cache[K, V]) callLoader(req *request[K, V], flights []*flight[K, V], slot *limit.Slot) []result[K, V] {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(req.values), c.cfg.LoadTimeout)
	defer cancel()
	timedOut := ctx.Done()
	ctx, report := c.observeLoad(ctx, req, flights)
	s := c.enterScope(ctx, req, flights, slot)
	defer c.leaveScope(s)

	began := s.ctx.began
	done := make(chan answer[K, V], 1)
	go func() {
		a := answer[K, V]{err: errGoexit}
		defer func() {
			if a.err == errGoexit { //nolint:errorlint // the initial value
				a.err = fmt.Errorf("%w\n\n%s", errGoexit, debug.Stack())
			}
			done <- a
		}()
		a.err = guard(func() (err error) {
			a.results, err = c.ask(&s.ctx, req, flights, began)
			return err
		})
	}()

	var a answer[K, V]
	outcome := OutcomeFailed
	select {
	case a = <-done:
	case <-timedOut:
		a.err = fmt.Errorf("LoadTimeout of %v ran out: %w", c.cfg.LoadTimeout, context.DeadlineExceeded)
	case <-c.aborted.Done():
		a.err, outcome = ErrClosed, OutcomeCanceled
	}
	switch {
	case a.err == nil && len(flights) == 1 && a.results[0].kind == payload.Absent:
		outcome = OutcomeAbsent
	case a.err == nil:
		outcome = OutcomeLoaded
	case outcome == OutcomeFailed && errors.Is(ctx.Err(), context.DeadlineExceeded):
		outcome = OutcomeTimedOut
	}
	report(outcome, c.local.Now()-began, a.err)

	if a.results == nil {
		a.results = make([]result[K, V], len(flights))
	}
	for i, f := range flights {
		if r := &a.results[i]; r.kind == 0 {
			r.tags = f.tags
			c.recordFailure(f, r, a.err, began)
		} else if r.kind == payload.Absent && req.blind() {
			c.recordUndecided(f, r)
		}
	}
	return a.results
}

// ask runs the loader and the user's other functions. It leaves the results of
// the keys that failed without a kind.
func (c *Cache[K, V]) ask(ctx context.Context, req *request[K, V], flights []*flight[K, V], began instant) ([]result[K, V], error) {
	var (
		one  V
		many map[K]V
		err  error
	)
	batch := c.loadsMany(req)
	switch {
	case batch:
		keys := make([]K, len(flights))
		for i, f := range flights {
			keys[i] = f.key
		}
		many, err = c.cfg.LoadMany(ctx, keys)
	case req.load != nil:
		one, err = req.load(ctx)
	default:
		one, err = c.cfg.Load(ctx, flights[0].key)
	}
	now := c.local.Now()
	times := local.Times{Loaded: now, Checked: began, Delta: now - began}

	results, failed := make([]result[K, V], len(flights)), error(nil)
	for i, f := range flights {
		value, found, absent := one, err == nil, err != nil && c.isAbsence(err)
		if batch {
			value, found = many[f.key]
			absent = err == nil
		}
		switch {
		case found:
			results[i] = c.prepare(f.key, value, req.lifetime, f.tags, times)
			c.attachValues(results[i].entry, req.kept)
			if f.mode == leased {
				c.encode(f.key, &results[i])
			}
		case absent:
			results[i] = c.absence(f.key, f.tags, times)
			c.attachValues(results[i].entry, req.kept)
		default:
			failed = err
		}
	}
	return results, failed
}

// prepare works out a value's lifetime, tags and weight.
func (c *Cache[K, V]) prepare(key K, value V, life Lifetime, known []string, times local.Times) result[K, V] {
	r := result[K, V]{kind: payload.Present, life: life, tags: known}
	r.life.TTL = jittered(r.life.TTL, c.cfg.Jitter, uniform())
	if c.cfg.Lifetime != nil {
		r.life = c.cfg.Lifetime(key, value, r.life)
	}
	if r.life = r.life.clamped(); r.life == (Lifetime{}) {
		r.kind = payload.Unshared
	}
	if c.cfg.Tags != nil {
		r.tags = mergeTags(known, c.cfg.Tags(key, value))
	}
	times.Expires = times.Loaded + r.life.TTL
	r.times = times
	r.entry = &entry[K, V]{Key: key, Value: value, Times: times, Terms: c.termsOf(r.life, false), Weight: c.weigh(key, value)}
	if c.cfg.MaxWeight > 0 && int64(r.entry.Weight) > c.cfg.MaxWeight {
		c.log.Log(slog.LevelWarn, "herdless: a value weighs more than Config.MaxWeight, so it is not kept in memory", c.keyAttr(key))
	}
	if err := checkTags(r.tags); err != nil {
		c.untag(key, &r, err)
	}
	return r
}

// untag gives up on keeping a result whose tags cannot be stored, as no
// invalidation of them could find it. Its callers still get it.
func (c *Cache[K, V]) untag(key K, r *result[K, V], why error) {
	r.untagged = true
	if r.entry == nil {
		return
	}
	r.life, r.times.Expires = Lifetime{}, r.times.Loaded
	r.entry.Times, r.entry.Terms = r.times, c.termsOf(r.life, r.entry.Absent)
	if r.kind != payload.Absent {
		r.kind, r.body, r.err = payload.Unshared, nil, why
	}
	c.stats.unshared.Add(1)
	c.log.Log(slog.LevelWarn, "herdless: a result is returned but not kept; give it fewer or shorter tags", c.keyAttr(key), slog.Any("error", why))
}

// storedTags returns the tags that go into the store with the result.
func (r *result[K, V]) storedTags() []string {
	if r.untagged {
		return nil
	}
	return r.tags
}

func (c *Cache[K, V]) absence(key K, tags []string, times local.Times) result[K, V] {
	life := Lifetime{TTL: max(c.cfg.NotFoundTTL, 0)}
	times.Expires = times.Loaded + life.TTL
	e := &entry[K, V]{Key: key, Times: times, Terms: c.termsOf(life, true)}
	r := result[K, V]{kind: payload.Absent, life: life, times: times, tags: tags, entry: e}
	if err := checkTags(tags); err != nil {
		c.untag(key, &r, err)
	}
	return r
}

// recordUndecided turns the absence that a blind load found into a note. The
// old value lasts to its TTL with no stale windows, and a caller's load decides.
func (c *Cache[K, V]) recordUndecided(f *flight[K, V], r *result[K, V]) {
	hold := max(c.cfg.NotFoundTTL, time.Second)
	if f.base != nil {
		hold = max(hold, f.base.Expires-r.times.Loaded)
	}
	r.kind, r.entry, r.life = payload.Abandoned, nil, Lifetime{TTL: hold.Truncate(time.Microsecond)}
	f.permanent = true
}

// encode readies a value for the store, or finds that it cannot be shared.
func (c *Cache[K, V]) encode(key K, r *result[K, V]) {
	if r.kind != payload.Present {
		return
	}
	var err error
	if r.body, err = c.cfg.Codec.Marshal(r.entry.Value); err != nil {
		c.unshare(key, r, fmt.Errorf("it cannot be encoded: %w", err))
	}
}

func (c *Cache[K, V]) unshare(key K, r *result[K, V], why error) {
	r.kind, r.body, r.err = payload.Unshared, nil, why
	c.stats.unshared.Add(1)
	c.log.Log(slog.LevelWarn, "herdless: a value is not shared with other instances", c.keyAttr(key), slog.Any("error", why))
}

// recordFailure fills in the result of a key that got no answer.
func (c *Cache[K, V]) recordFailure(f *flight[K, V], r *result[K, V], err error, began instant) {
	r.untagged = checkTags(r.tags) != nil
	now := c.local.Now()
	r.times = local.Times{Loaded: now, Checked: began, Delta: now - began}
	r.kind, r.err = payload.Failed, c.keyError(f.key, ErrLoadFailed, err)
	switch {
	case err == ErrClosed && c.closed.Load(): //nolint:errorlint // ours, not wrapped by a loader
		r.kind, r.err = payload.Abandoned, c.keyError(f.key, ErrClosed)
	case errors.Is(err, ErrOverloaded) && f.scope.overloaded.Load(), errors.Is(err, ErrClosed) && c.closed.Load():
		r.kind = payload.Abandoned // the origin is not at fault, so others may try at once
		r.note.LocalFailures = f.localFailures
	default:
		f.permanent = f.permanent || isPermanent(err)
		if isLocal(err) && f.mode == leased {
			r.note.LocalFailures = withInstance(f.localFailures, c.link.Instance)
			if len(r.note.LocalFailures) < maxLocalFailures {
				r.kind, r.backsOff = payload.Abandoned, f.ownFailures+1
				r.life.TTL = maxBackoff // so that an Expire in any instance's backoff shows on the note
				return
			}
		}
		f.failures++
		r.backsOff, r.note.Errors = f.failures, c.sharedErrorsIn(err)
		r.life.TTL = backoff(f.failures, uniform()).Truncate(time.Microsecond)
	}
}

func (c *Cache[K, V]) weigh(key K, value V) uint32 {
	if c.cfg.Weigh == nil {
		return 1
	}
	return uint32(min(max(c.cfg.Weigh(key, value), 1), math.MaxUint32))
}
