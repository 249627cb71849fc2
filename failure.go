package herdless

// Sharing a failure, and backing off after it.

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/herdless/herdless/internal/payload"
	"github.com/herdless/herdless/internal/tags"
	"github.com/herdless/herdless/store"
)

const (
	// maxFailures bounds the failures kept in memory. Forgetting one costs a
	// look at the store or, without a store, an early retry.
	maxFailures = 16_384

	maxBackoff = 5 * time.Second

	// failureMemory is how long after its backoff a failure still makes the
	// next backoff longer.
	failureMemory = 30 * time.Second

	// maxLocalFailures is how many instances must fail in a row, each by its own
	// fault, for the failure to be shared.
	maxLocalFailures = 3
)

// failure is a key's last failed load, as this instance knows it.
type failure struct {
	err     error       // nil if a blind load found nothing
	local   bool        // the other instances are not backing off
	id      store.Token // of its note in the store
	count   int         // in a row
	retryAt instant
	checked instant
	tags    []*tags.Cell // those known before the load; invalidating one ends the failure
	covered bool         // the store has a stale value to serve in its place
}

func (f *failure) revoked() bool { return f == nil || slices.ContainsFunc(f.tags, (*tags.Cell).Dead) }

// during returns the error if the backoff is still running.
func (f *failure) during(now instant) error {
	if f.revoked() || now >= f.retryAt {
		return nil
	}
	return f.err
}

// awaitsCaller reports whether a blind load has just found nothing, so that
// another would be of no use.
func (f *failure) awaitsCaller(now instant) bool {
	return !f.revoked() && f.err == nil && now < f.retryAt
}

// withInstance adds an instance to those that have failed by their own fault.
func withInstance(failed []payload.Digest, instance string) []payload.Digest {
	self := payload.DigestOf(instance)
	if len(failed) >= maxLocalFailures || slices.Contains(failed, self) {
		return failed
	}
	return append(slices.Clip(failed), self)
}

// blames reports whether a note lists the instance among its LocalFailures, and
// has not been ended by an Expire.
func (s *stored) blames(instance string) bool {
	return s != nil && !s.cut() && slices.Contains(payload.DecodeNote(s.Body).LocalFailures, payload.DigestOf(instance))
}

// undecided reports whether a note is that of a blind load which found nothing.
func (s *stored) undecided() bool {
	return s != nil && s.Kind == payload.Abandoned && s.TTL > 0 && len(payload.DecodeNote(s.Body).LocalFailures) == 0
}

// sharedErrorsIn returns the digests of the Config.SharedErrors that err matches.
func (c *Cache[K, V]) sharedErrorsIn(err error) (digests []payload.Digest) {
	for _, shared := range c.cfg.SharedErrors {
		if errors.Is(err, shared) {
			digests = append(digests, payload.DigestOf(shared.Error()))
		}
	}
	return digests
}

// errorOf returns the error for a failure that another instance has noted.
func (c *Cache[K, V]) errorOf(key K, note payload.Note) error {
	causes := []error{ErrLoadFailed, fmt.Errorf("on instance %.255q", note.Holder)}
	for _, shared := range c.cfg.SharedErrors {
		if slices.Contains(note.Errors, payload.DigestOf(shared.Error())) {
			causes = append(causes, shared)
		}
	}
	return c.keyError(key, causes...)
}

// leaveToCaller lands a blind flight whose load another instance has tried.
func (c *Cache[K, V]) leaveToCaller(f *flight[K, V], s *sighting[K, V]) step {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !f.void {
		c.remember(f, &failure{retryAt: s.instant(s.note.expires)}, s.note.tagNames())
	}
	c.land(f, outcome[K, V]{goodUntil: -never})
	return stepLanded
}

// streak returns how many failures the next one would follow.
func (f *failure) streak(now instant) int {
	if f.revoked() || now >= f.retryAt+failureMemory {
		return 0
	}
	return f.count
}

// backoffError returns the error of a key that is backing off, if that can be
// told without asking the store. The notice of a success elsewhere may be lost,
// so the store is asked as often as a waiter would poll. It needs mu.
func (c *Cache[K, V]) backoffError(key K, now instant) error {
	f := c.failures[key]
	if f == nil || c.link != nil && !c.link.Down() && now >= f.checked+min(c.localTTL(), safetyNet(c.cfg.LeaseTTL)) {
		return nil
	}
	return f.during(now)
}

// remember keeps the failure that a flight ends with. It needs mu.
func (c *Cache[K, V]) remember(f *flight[K, V], failed *failure, tags []string) {
	failed.tags = c.tags.Cells(tags)
	failed.covered = c.link != nil && f.standby.stage(c.local.Now()) <= reserve
	if c.failures[f.key] == nil && len(c.failures) >= maxFailures {
		for victim := range c.failures {
			delete(c.failures, victim)
			break
		}
	}
	c.failures[f.key] = failed
}

// shareFailure lands a flight with the failure that the store has noted.
func (c *Cache[K, V]) shareFailure(f *flight[K, V], s *sighting[K, V], waited bool) step {
	failed := &failure{
		err:     c.errorOf(f.key, payload.DecodeNote(s.note.Body)),
		id:      s.note.id,
		count:   s.note.Failures,
		retryAt: s.instant(s.note.expires),
		checked: s.at,
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if own := c.failures[f.key]; own != nil && own.id == failed.id {
		failed.err = own.err
	}
	tags := s.note.tagNames()
	if !f.void && c.tags.FirstAfter(f.since, tags) == 0 {
		c.remember(f, failed, tags)
	}
	// Only a caller who surely came after the backoff tries again.
	over := c.local.Now() + s.note.expires.Sub(s.Now)
	c.land(f, outcome[K, V]{err: failed.err, ofLoad: true, waited: waited, goodUntil: max(over, f.began, 1), word: word{s.at, f.since}})
	return stepLanded
}
