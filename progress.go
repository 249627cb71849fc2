package herdless

import (
	"time"

	"github.com/herdless/herdless/internal/clock"
	"github.com/herdless/herdless/internal/payload"
	"github.com/herdless/herdless/store"
)

// progress is what a flight has learnt so far.
type progress[K comparable, V any] struct {
	replaces store.Token  // the fresh value that it was started to replace
	storeErr error        // the store failed its first caller a moment ago
	base     *entry[K, V] // the local copy, as of the latest look
	looked   bool
	earlier  []store.Token // the values at the first look; any other was waited for

	// From the latest look, for the lease and the commit.
	seen, orphan  store.Token
	slot          string
	takeover      bool             // the lease is a lapsed one
	failures      int              // in a row
	ownFailures   int              // in a row, on this instance
	localFailures []payload.Digest // the instances that the note blames
	permanent     bool             // the last of them forbids stale values
	resultUntil   time.Time        // when the store forgets the present result
	noteUntil     time.Time        // and the present note

	awaited      store.Lease // the last lease that was in the way
	awaitedSince instant     // by local.Clock.Awake, like askAgainAt
	watch        clock.LeaseWatch
	voidRounds   int
	refusals     int
	askAgainAt   instant // for the lease, after a refusal

	mode      mode
	marker    store.Token // the Unshared result that an unleased load stands under
	granted   clock.Grant
	grantTrip time.Duration // how long the reply to the acquire took
}

// mode is the terms on which a flight loads.
type mode uint8

const (
	leased mode = iota // under the lease; the result goes to both tiers
	alone              // the result stays in this process
	unkept             // the result goes to the callers only
)

// learn takes from a sighting what the later steps need.
func (p *progress[K, V]) learn(s *sighting[K, V], orphaned bool) {
	if !p.looked {
		p.looked = true
		for _, v := range s.Values {
			p.earlier = append(p.earlier, v.ID)
		}
	}
	if p.awaited.Token != 0 && p.awaited.Token != s.Lease.Token {
		// A lease that neither lapsed nor left anything behind was revoked.
		if s.Now.Before(p.awaited.Deadline) && (s.Newest() == 0 || s.Newest() == p.seen) {
			p.voidRounds++
		}
		p.awaited = store.Lease{}
	}
	p.seen, p.slot, p.orphan = s.Newest(), s.slot, 0
	if orphaned {
		p.orphan = s.Lease.Token
	}
	p.takeover = s.Lease.Token != 0 && !orphaned
	p.failures, p.localFailures, p.permanent, p.noteUntil = 0, nil, false, s.noteUntil
	if s.note != nil {
		if p.permanent = s.note.Permanent; !s.note.cut() {
			p.failures, p.localFailures = s.note.Failures, payload.DecodeNote(s.note.Body).LocalFailures
		}
	}
	if s.result != nil {
		p.resultUntil = s.result.until
	}
}

// refused notes that the record had changed since the look. Once is a race. More
// often, reads and steps may disagree for a moment on whether an old value has
// run out, so the flight gives that time to pass.
func (p *progress[K, V]) refused(now instant) {
	if p.refusals++; p.refusals > 1 {
		p.askAgainAt = now + time.Millisecond<<p.refusals
	}
}

// await notes the lease that stands in the flight's way.
func (p *progress[K, V]) await(lease store.Lease, now instant) {
	if lease.Token != p.awaited.Token {
		p.awaitedSince = now
	}
	p.awaited = lease
}
