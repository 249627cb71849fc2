package storetest

import (
	"time"

	"github.com/herdless/herdless/store"
)

const key = "k"

func missingKey(in *instance) {
	got := in.read(key)
	in.compare(key, got.Record, store.Record{}, "a missing key has the zero Record")
	in.check(!got.Now.IsZero(), "Snapshot.Now is set for a missing record too", got.Now)

	for _, op := range []store.Op{store.Renew, store.Commit, store.Release, store.Date} {
		for _, t := range []store.Token{0, token()} {
			s := store.Step{Op: op, Key: key, Token: t, TTL: long, Value: store.Value{Expires: got.Now.Add(long), Until: got.Now.Add(long)}}
			result := in.step(s, store.Lost, "a missing record has no lease and no mark")
			in.check(!result.Now.IsZero(), "Result.Now is set whatever the status", result)
		}
	}
	in.step(store.Step{Op: store.Delete, Key: key}, store.Done, "Delete is Done for a missing record too")
	in.step(store.Step{Op: store.Expire, Key: key}, store.Done, "Expire is Done for a missing record too")
	in.expect(key, store.Record{}, "a step that adds nothing leaves a missing key missing")
}

func acquire(in *instance) {
	peer, t := in.peer("second"), token()
	won := in.done(store.Step{Op: store.Acquire, Key: key, Token: t, TTL: long + time.Microsecond})
	want := store.Lease{Token: t, Holder: in.from, Since: won.Now, Deadline: won.Now.Add(long + time.Microsecond)}
	in.check(won.Now.Nanosecond()%1000 == 0, "times are whole microseconds", won.Now)
	in.check(sameLease(won.Lease, want), "Acquire grants the lease Token to Batch.From, from Now for TTL", won)
	peer.expect(key, store.Record{Lease: want}, "every handle sees a lease")

	lost := peer.step(store.Step{Op: store.Acquire, Key: key, Token: token(), TTL: long}, store.Held, "a running lease keeps others out")
	in.check(sameLease(lost.Lease, want), "a Held result names the running lease", lost)
	in.step(store.Step{Op: store.Acquire, Key: key, Token: token(), TTL: long}, store.Held, "a lease belongs to its token, not to its holder")
	in.expect(key, store.Record{Lease: want}, "only Done changes the record")
}

func acquireAfterCommit(in *instance) {
	s := store.Step{Op: store.Acquire, Key: key, Token: token(), Seen: token(), TTL: long}
	in.step(s, store.Changed, "Acquire is Changed if the value that was Seen is gone")

	old := in.put(key, "a", "old")
	newest := in.put(key, "b", "new")
	for _, s.Seen = range []store.Token{0, old.ID, newest.ID ^ 1<<63, newest.ID ^ 2} {
		in.step(s, store.Changed, "Acquire is Changed unless Seen is the newest value, in all 64 bits")
	}
	s.Seen = newest.ID
	lease := in.step(s, store.Done, "Acquire is Done if the newest value is Seen").Lease
	in.expect(key, store.Record{Values: []store.Value{newest, old}, Lease: lease}, "Acquire keeps the values")
	in.step(store.Step{Op: store.Acquire, Key: key, Token: token(), TTL: long}, store.Changed, "Changed goes before Held")
}

func acquireOrphan(in *instance) {
	orphan := in.lease(key, long)
	s := store.Step{Op: store.Acquire, Key: key, Token: token(), Orphan: token(), TTL: long}
	in.step(s, store.Held, "Orphan overrides only the lease that it names")
	s.Orphan = orphan.Token
	lease := in.step(s, store.Done, "Acquire takes over from the lease Orphan").Lease
	in.step(commitOf(key, lasting(orphan, "", "late")), store.Lost, "a lease that was taken over cannot commit")
	in.expect(key, store.Record{Lease: lease}, "only Done changes the record")
}

func seize(in *instance) {
	peer, old, t := in.peer("second"), in.fill(key), token()
	result := peer.step(store.Step{Op: store.Seize, Key: key, Token: t, TTL: long, Announce: 2 * long}, store.Done, "Seize waits for nobody")
	lease := store.Lease{Token: t, Holder: peer.from, Since: result.Now, Deadline: result.Now.Add(long)}
	in.check(sameLease(result.Lease, lease) && result.Mark.ID == 0, "a Result has the lease and mark as the step left them", result)
	in.expect(key, store.Record{Lease: lease, Announced: result.Now.Add(2 * long)}, "Seize deletes, announces and grants the lease")
	in.step(commitOf(key, lasting(old.Lease, "", "late")), store.Lost, "Seize revokes the earlier lease")
	peer.done(commitOf(key, lasting(lease, "", "new")))
}

func renew(in *instance) {
	peer, want := in.peer("second"), in.fill(key)
	for _, ttl := range []time.Duration{3 * long, long / 2} {
		result := peer.done(store.Step{Op: store.Renew, Key: key, Token: want.Lease.Token, TTL: ttl})
		want.Lease.Deadline = result.Now.Add(ttl)
		in.check(sameLease(result.Lease, want.Lease), "Renew moves the deadline to TTL from Now", result)
		in.expect(key, want, "Renew changes the deadline and nothing else")
	}
	in.step(store.Step{Op: store.Renew, Key: key, Token: token(), TTL: long}, store.Lost, "only the lease's token renews it")
	in.expect(key, want, "only Done changes the record")
}

func commit(in *instance) {
	peer, want := in.peer("second"), in.fill(key)
	v := lasting(want.Lease, "", "new")
	s := commitOf(key, v)
	s.Token ^= 2
	in.step(s, store.Lost, "only the lease's token commits")
	in.expect(key, want, "only Done changes the record")

	s.Token, s.Value.ID = v.ID, token()
	result := in.done(s)
	in.check(sameLease(result.Lease, store.Lease{}) && sameMark(result.Mark, want.Mark), "a Result has the lease and mark as the step left them", result)
	want.Values, want.Lease = []store.Value{v}, store.Lease{}
	peer.expect(key, want, "Commit stores the value with Token as its ID, ends the lease and keeps the rest")
}

func release(in *instance) {
	want := in.fill(key)
	lease := want.Lease
	in.step(store.Step{Op: store.Release, Key: key, Token: token()}, store.Lost, "only the lease's token releases it")
	in.expect(key, want, "only Done changes the record")

	in.done(store.Step{Op: store.Release, Key: key, Token: lease.Token})
	want.Lease = store.Lease{}
	in.expect(key, want, "Release ends the lease and keeps the rest")
	in.step(commitOf(key, lasting(lease, "", "late")), store.Lost, "a released lease cannot commit")
	in.peer("second").lease(key, long)
}

func deleteStep(in *instance) {
	peer, old := in.peer("second"), in.fill(key)
	for _, announce := range []time.Duration{0, long / 2} {
		peer.done(store.Step{Op: store.Delete, Key: key, Announce: announce})
		in.expect(key, store.Record{Announced: old.Announced}, "Delete removes values, lease and mark, and never shortens an announcement")
	}
	in.step(store.Step{Op: store.Renew, Key: key, Token: old.Lease.Token, TTL: long}, store.Lost, "Delete revokes the lease")
	in.step(commitOf(key, lasting(old.Lease, "", "late")), store.Lost, "Delete revokes the lease")

	result := peer.done(store.Step{Op: store.Delete, Key: key, Announce: 2 * long})
	in.expect(key, store.Record{Announced: result.Now.Add(2 * long)}, "Delete announces the key for Announce from Now")

	in.put("plain", "", "old")
	peer.done(store.Step{Op: store.Delete, Key: "plain"})
	in.expect("plain", store.Record{}, "Delete without Announce leaves nothing")
}

func expire(in *instance) {
	want := in.fill(key)
	past := lasting(want.Lease, "other", "past")
	past.Expires = want.Lease.Since.Add(-time.Minute)
	in.done(commitOf(key, past))
	lease := in.lease(key, long)

	result := in.peer("second").done(store.Step{Op: store.Expire, Key: key})
	fresh := want.Values[0]
	fresh.Expires = result.Now
	want.Values, want.Lease = []store.Value{past, fresh}, store.Lease{}
	in.expect(key, want, "Expire lowers each Expires to Now, removes the lease and keeps the rest")
	in.step(commitOf(key, lasting(lease, "", "late")), store.Lost, "Expire revokes the lease")
}

func marks(in *instance) {
	peer, pin := in.peer("second"), store.Step{Op: store.Pin, Key: key, Token: token(), TTL: long}
	pinned := in.done(pin)
	id := pinned.Mark.ID
	in.check(id != 0, "Pin gives a record without a mark a new one", pinned)
	want := store.Mark{ID: id, Until: pinned.Now.Add(long)}
	expect := func(result store.Result, rule string) {
		in.Helper()
		in.compare(key, store.Record{Mark: result.Mark}, store.Record{Mark: want}, rule)
		in.expect(key, store.Record{Mark: want}, rule)
	}
	expect(pinned, "Pin keeps a new mark for TTL")
	expect(peer.done(store.Step{Op: store.Pin, Key: key, Token: token(), TTL: long / 2}), "Pin neither replaces nor shortens a mark")

	extended := peer.done(store.Step{Op: store.Pin, Key: key, Token: token(), TTL: 2 * long})
	want.Until = extended.Now.Add(2 * long)
	expect(extended, "Pin keeps the mark for at least TTL")

	stamp := store.Stamp{Epoch: token() | 1<<63, Count: 1<<53 - 2}
	expect(in.step(store.Step{Op: store.Date, Key: key, Token: token(), Stamp: stamp}, store.Lost, "Date needs the mark's ID"), "only Done changes the record")
	want.Stamp = stamp
	expect(in.done(store.Step{Op: store.Date, Key: key, Token: id, Stamp: stamp}), "Date sets the stamp")
	want.Stamp.Count++
	expect(peer.done(store.Step{Op: store.Tick, Key: key, Token: token(), TTL: long / 2}), "Tick adds one to the count, exactly")

	peer.done(store.Step{Op: store.Delete, Key: key})
	in.step(store.Step{Op: store.Date, Key: key, Token: id, Stamp: stamp}, store.Lost, "Delete removes the mark")
	in.waitPast(pinned.Now)
	in.check(in.done(pin).Mark.ID != id, "a Pin that is sent again after a Delete makes another mark", id)

	peer.done(store.Step{Op: store.Delete, Key: key})
	ticked := in.done(store.Step{Op: store.Tick, Key: key, Token: token(), TTL: long})
	in.check(ticked.Mark.ID != 0, "Tick gives a record without a mark a new one", ticked)
	want = store.Mark{ID: ticked.Mark.ID, Stamp: store.Stamp{Count: 1}, Until: ticked.Now.Add(long)}
	expect(ticked, "Tick gives a new mark a count of one")
}

func stepsTakenTwice(in *instance) {
	s := store.Step{Op: store.Acquire, Key: key, Token: token(), TTL: long}
	lease := in.done(s).Lease
	again := in.step(s, store.Done, "Acquire recognises its own lease")
	in.check(sameLease(again.Lease, lease), "Acquire taken twice leaves the lease as it was", again)

	v := lasting(lease, "", "value")
	in.done(commitOf(key, v))
	in.step(commitOf(key, v), store.Done, "Commit recognises its own value")
	next := in.peer("second").lease(key, long)
	in.step(commitOf(key, v), store.Done, "Commit recognises its own value")
	in.expect(key, store.Record{Values: []store.Value{v}, Lease: next}, "Commit taken twice leaves the next lease alone")

	s = store.Step{Op: store.Release, Key: key, Token: next.Token}
	in.done(s)
	in.step(s, store.Lost, "Release finds no lease the second time")

	s = store.Step{Op: store.Seize, Key: key, Token: token(), TTL: long}
	in.done(s)
	lease = in.done(s).Lease
	in.expect(key, store.Record{Lease: lease}, "Seize taken twice leaves its lease")

	in.step(commitOf(key, v), store.Lost, "Commit taken twice does not bring back a deleted value")
}
