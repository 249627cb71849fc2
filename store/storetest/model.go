package storetest

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/herdless/herdless/store"
)

// agreesWithStepApply takes seeded random steps, and takes each again with
// [store.Step.Apply] at the time that the store reports. Lifetimes of a few
// milliseconds make parts run out on the way.
func agreesWithStepApply(in *instance) {
	fleet, keys := []*instance{in, in.peer("second")}, numbered(6)
	random := rand.New(rand.NewPCG(1, 2))
	model := map[string]store.Record{}
	now := in.read(key).Now

	for round := range 200 {
		actor := pick(random, fleet...)
		if round%60 == 59 {
			actor.clear()
			for key, r := range model {
				model[key] = store.Record{Announced: r.Announced}
			}
		}

		var steps []store.Step
		for _, i := range random.Perm(len(keys))[:1+random.IntN(len(keys))] {
			steps = append(steps, randomStep(random, keys[i], model[keys[i]], now))
		}
		for i, got := range actor.apply(steps...) {
			s, before := steps[i], model[steps[i].Key]
			after, want := s.Apply(before, actor.from, got.Now)
			if got.Status != want.Status || !got.Now.Equal(want.Now) || !sameLease(got.Lease, want.Lease) || !sameMark(got.Mark, want.Mark) {
				in.Fatalf("broken rule: a step ends as Step.Apply says\n round %d: %s %+v\nrecord: %s\n   got: %s %+v\n  want: %s %+v",
					round, opName(s.Op), s, describe(before), statusName(got.Status), got, statusName(want.Status), want)
			}
			model[s.Key], now = after, got.Now
		}

		start := time.Now()
		snapshots := pick(random, fleet...).readAll(keys...)
		// A store may read its clock and the record one after the other, so
		// a part that runs out during the call may be there or not.
		margin := time.Since(start) + short
		for i, got := range snapshots {
			in.compare(keys[i], got.Record, got.At(got.Now), "Read leaves out the parts that have run out")
			end := got.Now.Add(margin)
			in.compare(keys[i], got.At(end), model[keys[i]].At(end), fmt.Sprintf("a step leaves the record as Step.Apply says (round %d)", round))
		}
	}
}

// randomStep returns a step that more often than not fits the record.
func randomStep(random *rand.Rand, key string, r store.Record, now time.Time) store.Step {
	fresh := func() store.Token { return store.Token(random.Uint64() | 1) }
	mostly := func(t store.Token) store.Token { return pick(random, t, t, t, t, t, t, fresh(), 0) }
	lifetime := func() time.Duration {
		return pick(random, time.Millisecond, 5*time.Millisecond, long, long) + time.Duration(random.IntN(1000))*time.Microsecond
	}

	s := store.Step{Key: key, Token: fresh()}
	s.Op = pick(random, store.Acquire, store.Acquire, store.Acquire, store.Acquire, store.Commit, store.Commit, store.Commit, store.Commit,
		store.Renew, store.Release, store.Expire, store.Pin, store.Tick, store.Date, pick(random, store.Seize, store.Delete))
	switch s.Op {
	case store.Acquire:
		s.Seen, s.Orphan, s.TTL = mostly(r.Newest()), pick(random, 0, 0, r.Lease.Token), lifetime()
		if r.Lease.Token != 0 && random.IntN(4) == 0 {
			s.Token = r.Lease.Token
		}
	case store.Commit:
		s.Token = mostly(pick(random, r.Lease.Token, r.Lease.Token, r.Lease.Token, r.Newest()))
		s.Value = store.Value{Slot: pick(random, "", "a", "b"), Until: now.Add(lifetime()), Data: fmt.Append(nil, fresh())}
		s.Value.Expires = s.Value.Until.Add(-lifetime() / 2).Truncate(time.Microsecond)
	case store.Renew:
		s.Token, s.TTL = mostly(r.Lease.Token), lifetime()
	case store.Release:
		s.Token = mostly(r.Lease.Token)
	case store.Seize:
		s.TTL, s.Announce = lifetime(), pick(random, 0, lifetime())
	case store.Delete:
		s.Token, s.Announce = 0, pick(random, 0, lifetime())
	case store.Expire:
		s.Token = 0
	case store.Pin, store.Tick:
		s.TTL = lifetime()
	case store.Date:
		s.Token, s.Stamp = mostly(r.Mark.ID), store.Stamp{Epoch: fresh(), Count: random.Uint64N(1 << 52)}
	}
	return s
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }
