package herdless

// Putting results in the store and the local tier.

import (
	"errors"
	"log/slog"
	"time"

	"github.com/herdless/herdless/internal/local"
	"github.com/herdless/herdless/internal/payload"
	"github.com/herdless/herdless/store"
)

var errTooLarge = errors.New("it is over the store's size limit")

// finish commits the results of a loader call and lands its flights.
func (c *Cache[K, V]) finish(l *leases[K, V], flights []*flight[K, V], results []result[K, V]) {
	// The leased flights come last; see takeLeases.
	first := len(flights) - len(l.flights)
	epoch, at := c.local.Epoch(), c.local.Now()
	err := c.commit(l, results[first:])

	for i, f := range flights {
		r, valid := &results[i], f.since
		if i >= first && err == nil && !r.refused {
			r.times.Checked, valid = at, epoch
		}
		r.storeFailed = i >= first && err != nil
		if unseen := c.landResult(f, r, valid); unseen && r.backsOff > 0 {
			c.log.Log(slog.LevelWarn, "herdless: a load failed, and no caller was told", slog.Any("error", r.err))
		}
	}
	if err != nil {
		c.release(l.flights)
	}
}

// commit stores one result under each lease, which ends the leases. The store
// refuses a result whose lease or tags were invalidated during the load.
func (c *Cache[K, V]) commit(l *leases[K, V], results []result[K, V]) error {
	defer l.stop()
	if len(results) == 0 {
		return nil
	}
	var keepTags map[string]time.Duration
	for i := range results {
		for _, name := range results[i].storedTags() {
			if keepTags == nil {
				keepTags = map[string]time.Duration{}
			}
			keepTags[name] = max(keepTags[name], c.storeLife(results[i].life)+time.Minute)
		}
	}
	marks, err := l.tags.Finish(keepTags)
	if err != nil {
		return err
	}
	l.stop()

	open := make([]int, len(results))
	for i := range open {
		open[i] = i
	}
	for len(open) > 0 {
		steps := make([]store.Step, len(open))
		for n, i := range open {
			steps[n] = c.commitStep(l.flights[i], &results[i], marks)
		}
		outcomes, err := c.link.Apply(steps)
		if err != nil {
			return err
		}
		again := open[:0]
		for n, i := range open {
			switch r := &results[i]; {
			case outcomes[n].Status == store.TooLarge && r.kind == payload.Present:
				c.unshare(l.flights[i].key, r, errTooLarge)
				again = append(again, i)
			case outcomes[n].Status == store.TooLarge && len(r.storedTags()) > 0:
				c.untag(l.flights[i].key, r, errTooLarge)
				again = append(again, i)
			case outcomes[n].Status == store.TooLarge:
				return errTooLarge
			default:
				r.refused = outcomes[n].Status != store.Done || steps[n].Op != store.Commit
			}
		}
		open = again
	}
	return nil
}

func (c *Cache[K, V]) commitStep(f *flight[K, V], r *result[K, V], marks map[string]store.Token) store.Step {
	p := payload.Payload{
		Kind: r.kind,
		// Dating the result here means that a slow commit cannot extend its life.
		Loaded:   c.link.Clock.Now(f.granted).Add(r.times.Loaded - c.local.Now()).Truncate(time.Microsecond),
		Delta:    r.times.Delta,
		Lifetime: payload.Lifetime(r.life),
		Body:     r.body,
	}
	if r.entry == nil {
		// A value errs on the old side. A failure must not, or a slow reply to the
		// acquire would use up its backoff.
		p.Loaded = p.Loaded.Add(f.grantTrip).Truncate(time.Microsecond)
	}
	for _, name := range r.storedTags() {
		if marks[name] == 0 {
			return store.Step{Op: store.Release, Key: f.storeKey, Token: f.token}
		}
		p.Tags = append(p.Tags, payload.Tag{Name: name, Mark: marks[name]})
	}
	v := store.Value{Slot: f.slot, Expires: p.Expires(), Until: p.Loaded.Add(c.storeLife(r.life))}
	if r.entry != nil && f.noteUntil.After(v.Until) {
		v.Until = f.noteUntil // or the failures that it ends would count again
	}
	if r.entry == nil {
		// The error's text stays out of the store: it may hold anything.
		r.note.Holder = c.link.Instance
		p.Failures, p.Permanent, p.Body = f.failures, f.permanent, r.note.Encode()
		if v.Slot, v.Until = c.slots.note, v.Until.Add(failureMemory); f.permanent && f.resultUntil.After(v.Until) {
			v.Until = f.resultUntil
		}
	}
	v.Data = p.Encode()
	return store.Step{Op: store.Commit, Key: f.storeKey, Token: f.token, Value: v}
}

// storeLife returns how long the store keeps a result: at least until a waiter
// that missed the notice has polled.
func (c *Cache[K, V]) storeLife(life Lifetime) time.Duration {
	return (max(life.total(), 2*time.Second+2*c.cfg.StoreTimeout) + time.Microsecond - 1).Truncate(time.Microsecond)
}

// landResult keeps a result if it may be kept, and hands it to the callers. It
// reports whether none of them is left to see an error.
func (c *Cache[K, V]) landResult(f *flight[K, V], r *result[K, V], valid local.Epoch) (unseen bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	out := outcome[K, V]{entry: r.entry, source: FromOrigin, ofLoad: true, waited: true}
	out.voidFrom = c.tags.FirstAfter(f.since, r.tags)
	void := f.void || f.lost || r.refused || out.voidFrom != 0
	if void && r.entry != nil {
		c.stats.voided.Add(1)
	}
	if void || r.entry != nil && (!r.storeFailed || c.cfg.Strict) {
		// A notice may have been lost, so it is trusted like any copy.
		out.word = word{r.times.Checked, valid}
	}

	id := f.marker
	if f.mode == leased {
		id = f.token
	}
	switch keeps := !void && f.mode != unkept; {
	case r.entry == nil:
		out.err = r.err
		if f.permanent {
			c.forbidStale(f)
		}
		failed := &failure{err: r.err, id: id, count: r.backsOff, retryAt: r.times.Loaded + r.life.TTL, checked: r.times.Checked}
		if r.kind == payload.Abandoned && r.backsOff > 0 {
			failed.local, failed.retryAt = true, r.times.Loaded+backoff(r.backsOff, uniform())
		}
		if keeps && (r.backsOff > 0 || r.err == nil) {
			c.remember(f, failed, r.tags)
		}
		if r.err == nil {
			out.goodUntil = -never // its callers load for themselves
		}
	case keeps:
		r.entry.ID, r.entry.Checked = id, r.times.Checked
		if r.storeFailed { // so that it is plainly unchecked since its load, however short that was
			r.entry.Checked = min(r.entry.Checked, r.entry.Loaded-1)
		}
		c.keep(f.key, r.entry, r.tags, valid)
		delete(c.failures, f.key)
	}
	c.land(f, out)
	return f.waiters == 0 || out.standby.stage(c.local.Now()) <= reserve
}
