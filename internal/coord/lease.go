package coord

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/herdless/herdless/internal/coord/clock"
	"github.com/herdless/herdless/internal/flight"
	"github.com/herdless/herdless/store"
)

// Claim asks for the lease of one key.
type Claim struct {
	Record *Record  // the claim is refused if the key has a newer value than this
	Orphan bool     // the record's lease is for the taking
	Tags   []string // that are known before the load
}

// Lease is the answer to a claim.
type Lease struct {
	Status store.Status // Done, Held or Changed; zero if there was no answer
	Lease  flight.Lease // the claimant's if Done, the rival's if Held
	// Takeover says that the lease replaces one that has lapsed.
	Takeover bool

	record  *Record
	granted clock.Grant
	trip    time.Duration // how long the reply to the claim took
	tags    tagWatch      // shared by the leases of one Acquire
}

// Acquire implements [Coordinator].
func (f *Fleet) Acquire(claims []Claim) ([]Lease, error) {
	if f.asking.enter(len(claims)) {
		defer f.asking.leave()
	}
	leases, steps := make([]Lease, len(claims)), make([]store.Step, len(claims))
	for i, c := range claims {
		leases[i] = Lease{record: c.Record}
		steps[i] = store.Step{
			Op: store.Acquire, Key: c.Record.name, Token: f.newLeaseToken(), Seen: c.Record.Summary.Newest, TTL: f.terms.LeaseTTL,
		}
		if c.Orphan || c.Record.overdue {
			steps[i].Orphan = c.Record.Summary.Lease.Token
		}
	}
	results, trip, err := f.claim(steps)
	if err != nil {
		return leases, err
	}

	var known []string
	granted := false
	for i, result := range results {
		l, c := &leases[i], &claims[i]
		l.Status = result.Status
		if result.Status == store.Done || result.Status == store.Held {
			l.Lease = flight.Lease{Token: result.Lease.Token, Deadline: result.Lease.Deadline}
		}
		if result.Status == store.Done {
			l.Lease.Token, l.granted, l.trip = steps[i].Token, f.Clock.Grant(result.Now), trip
			l.Takeover = c.Record.Summary.Lease.Token != 0 && !c.Orphan
			known, granted = append(known, c.Tags...), true
		}
	}
	if !granted {
		return leases, nil
	}
	slices.Sort(known)
	watch, err := f.watchTags(slices.Compact(known), f.terms.ValueTags, f.terms.LoadTimeout+store.LeaseGrace)
	for i := range leases {
		leases[i].tags = watch
	}
	return leases, err
}

// claim takes Acquire steps, and says how long the reply took. If the process
// stalled it asks once more, with new tokens: the first try could yet arrive after
// an invalidation, and would give a revoked token its permit back.
func (f *Fleet) claim(steps []store.Step) ([]store.Result, time.Duration, error) {
	asked := time.Now()
	results, err := firstTry(f.Link, steps, f.admitAndApply)
	if errors.Is(err, ErrStalled) {
		for i := range steps {
			steps[i].Orphan, steps[i].Token = steps[i].Token, f.newLeaseToken()
		}
		asked = time.Now()
		results, err = f.ApplyContext(context.Background(), steps)
	}
	return results, time.Since(asked), err
}

// Renew implements [Coordinator]. It tries even while the breaker is open:
// nobody waits for a renewal, and one that gets through saves a second load.
func (f *Fleet) Renew(leases []*Lease) ([]bool, error) {
	results, err := inChunks(context.Background(), f.Link, stepsOn(leases, store.Renew, f.terms.LeaseTTL), f.apply)
	held := make([]bool, len(results))
	for i, result := range results {
		held[i] = result.Status == store.Done
	}
	return held, err
}

// Release implements [Coordinator].
func (f *Fleet) Release(leases []*Lease) {
	if _, err := f.Apply(stepsOn(leases, store.Release, 0)); err != nil {
		f.Log.Log(slog.LevelDebug, "herdless: a lease could not be released, and will lapse", slog.Any("error", err))
	}
}

func stepsOn(leases []*Lease, op store.Op, ttl time.Duration) []store.Step {
	steps := make([]store.Step, len(leases))
	for i, l := range leases {
		steps[i] = store.Step{Op: op, Key: l.record.name, Token: l.Lease.Token, TTL: ttl}
	}
	return steps
}
