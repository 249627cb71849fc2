package storetest

import (
	"time"

	"github.com/herdless/herdless/store"
)

func partsRunOut(in *instance) {
	putBrief := func(key string) store.Value {
		v := lasting(in.lease(key, long), "brief", "value")
		v.Until = in.read(key).Now.Add(short)
		v.Expires = v.Until
		in.done(commitOf(key, v))
		return v
	}
	in.done(store.Step{Op: store.Delete, Key: key, Announce: short})
	kept := in.put(key, "kept", "value")
	putBrief(key)
	alone := putBrief("alone")
	mark := in.done(store.Step{Op: store.Tick, Key: key, Token: token(), TTL: short}).Mark
	in.waitPast(mark.Until)

	in.expect(key, holding(kept), "a value, a mark and an announcement each run out by themselves")
	in.expect("alone", store.Record{}, "a record runs out with its last part")
	in.step(store.Step{Op: store.Acquire, Key: "alone", Token: token(), Seen: alone.ID, TTL: long}, store.Changed, "a value that has run out is not the newest")
	in.step(store.Step{Op: store.Acquire, Key: key, Token: token(), Seen: kept.ID, TTL: long}, store.Done, "a value that has run out is not the newest")
	in.step(store.Step{Op: store.Date, Key: key, Token: mark.ID}, store.Lost, "a mark that has run out is gone")
	pinned := in.done(store.Step{Op: store.Pin, Key: key, Token: token(), TTL: long})
	in.check(pinned.Mark.ID != mark.ID && pinned.Mark.Stamp == store.Stamp{}, "a mark that has run out does not come back", pinned)
}

func lapsedLease(in *instance) {
	peer := in.peer("second")
	renewed, committed, taken := in.lease("renewed", short), in.lease("committed", short), in.lease("taken", short)
	in.waitPast(taken.Deadline)

	const rule = "a lapsed lease stays its holder's for LeaseGrace, unless another takes over"
	peer.expect("renewed", store.Record{Lease: renewed}, rule)
	in.step(store.Step{Op: store.Renew, Key: "renewed", Token: renewed.Token, TTL: long}, store.Done, rule)
	peer.step(store.Step{Op: store.Acquire, Key: "renewed", Token: token(), TTL: long}, store.Held, "a renewed lease runs again")
	in.step(commitOf("committed", lasting(committed, "", "value")), store.Done, rule)

	next := peer.step(store.Step{Op: store.Acquire, Key: "taken", Token: token(), TTL: long}, store.Done, "a lapsed lease can be taken over").Lease
	for _, s := range []store.Step{
		{Op: store.Renew, Key: "taken", Token: taken.Token, TTL: long},
		{Op: store.Release, Key: "taken", Token: taken.Token},
		commitOf("taken", lasting(taken, "", "late")),
	} {
		in.step(s, store.Lost, "a lease that was taken over is lost")
	}
	in.expect("taken", store.Record{Lease: next}, "the old holder touches nothing")
}

func longLifetimes(in *instance) {
	const day = 24 * time.Hour
	for _, life := range []time.Duration{30*day - time.Second, 30 * day, 31 * day, 400 * day, 100 * 365 * day} {
		key := life.String()
		lease := in.lease(key, long)
		v := lasting(lease, "", "value")
		v.Expires, v.Until = lease.Since.Add(life-time.Microsecond), lease.Since.Add(life)
		in.done(commitOf(key, v))
		in.expect(key, holding(v), "a lifetime of any length is kept to the microsecond")

		mark := in.done(store.Step{Op: store.Pin, Key: key, Token: token(), TTL: life})
		want := store.Record{Values: []store.Value{v}, Mark: store.Mark{ID: mark.Mark.ID, Until: mark.Now.Add(life)}}
		in.expect(key, want, "a lifetime of any length is kept to the microsecond")
	}
}
