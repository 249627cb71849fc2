package storetest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/herdless/herdless/store"
)

// odd returns keys that backends are known to trip over, or to confuse.
func odd() []string {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	longest := strings.Repeat("x", store.MaxKeyLen-1)
	return []string{
		"", " ", "k", "K", "k ", "k\x00", "k\x00a", "k\x00b", "\xff", "\xfe", "\u00e9", "e\u0301", "1", "01", "1.0",
		"u{1}x", "a}b", "{}", "*", "?", "[a-z]", `\`, "%", "_", ":", "'", "k\r\nend\r\n", string(everyByte),
		strings.Repeat("x", 250), strings.Repeat("x", 251), longest + "a", longest + "b",
	}
}

func numbered(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint("k", i)
	}
	return keys
}

// putAll commits to each of some missing keys a value of its own, in two batches.
func (in *instance) putAll(keys []string) []store.Value {
	in.Helper()
	steps, values := make([]store.Step, len(keys)), make([]store.Value, len(keys))
	for i, key := range keys {
		steps[i] = store.Step{Op: store.Acquire, Key: key, Token: token(), TTL: long}
	}
	for i, result := range in.apply(steps...) {
		in.check(result.Status == store.Done && result.Lease.Token == steps[i].Token, "each key has its own lease, and results are in the order of the steps", result)
		values[i] = lasting(result.Lease, "", fmt.Sprint("value ", i))
		steps[i] = commitOf(keys[i], values[i])
	}
	for _, result := range in.apply(steps...) {
		in.check(result.Status == store.Done, "each holder in a batch can commit", result)
	}
	return values
}

func slots(in *instance) {
	names := []string{"", "\x00", strings.Repeat("\xff", 255)}
	names = append(names, numbered(store.MaxValues-len(names))...)
	var want []store.Value
	for _, slot := range names {
		want = slices.Insert(want, 0, in.put(key, slot, "in "+slot))
	}
	in.expect(key, holding(want...), "a record has one value for each slot, newest first")

	replaced := in.put(key, want[3].Slot, "replaced")
	want = slices.Insert(slices.Delete(want, 3, 4), 0, replaced)
	in.expect(key, holding(want...), "a value replaces the one in its slot, and comes first")

	want = slices.Insert(want[:store.MaxValues-1], 0, in.put(key, "one more", "last"))
	in.expect(key, holding(want...), "beyond MaxValues the oldest value goes")
}

func valueSizes(in *instance) {
	for _, size := range []int{0, 1, 255, 256, 64 << 10, 3 << 20} {
		want := in.fill(key)
		v := lasting(want.Lease, "", "")
		v.Data = make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(v.Data) // never fails

		result := in.apply(commitOf(key, v))[0]
		if result.Status == store.TooLarge && size > 64<<10 {
			in.check(sameLease(result.Lease, want.Lease), "a Commit that is TooLarge leaves the lease with its holder", result)
			in.expect(key, want, "only Done changes the record")
			in.done(store.Step{Op: store.Release, Key: key, Token: v.ID})
			continue
		}
		in.check(result.Status == store.Done, "a Commit of up to 64 KiB is Done, and a larger one Done or TooLarge", result)
		want.Values, want.Lease = []store.Value{v}, store.Lease{}
		in.expect(key, want, "data is stored byte for byte")
	}
}

func oddKeys(in *instance) {
	keys := odd()
	values := in.putAll(keys)
	for i, got := range in.peer("second").readAll(keys...) {
		in.compare(keys[i], got.Record, holding(values[i]), "different keys never share a record")
	}
	for i, key := range keys {
		in.expect(key, holding(values[i]), "Delete touches no other key")
		in.done(store.Step{Op: store.Delete, Key: key})
		in.expect(key, store.Record{}, "any key can be deleted")
	}
	for _, in.from = range []string{"", "a b\x00:\n", strings.Repeat("\xff", 255)} {
		in.done(store.Step{Op: store.Seize, Key: key, Token: token(), TTL: long})
		lease := in.read(key).Lease
		in.check(lease.Holder == in.from, "a holder is any 255 bytes or fewer", lease)
	}
}

func cachesAreApart(in *instance) {
	keys := []string{"", "b", ".b", ":b", "b:b"}
	var caches []*instance
	var values [][]store.Value
	for _, name := range []string{
		in.cache, in.cache + ".b", in.cache + "b", in.cache + "_", in.cache + ".", in.cache + "-",
		strings.ToUpper(in.cache), in.cache + strings.Repeat("x", 64-len(in.cache)),
	} {
		caches = append(caches, in.on(name))
		values = append(values, in.on(name).putAll(keys))
	}
	for c, cache := range caches {
		for i, got := range cache.readAll(keys...) {
			in.compare(keys[i], got.Record, holding(values[c][i]), "neither a step nor a Clear touches another cache")
		}
		cache.clear()
	}
}

func largeBatch(in *instance) {
	keys := numbered(500)
	values := in.putAll(keys)
	for i, got := range in.readAll(keys...) {
		in.compare(keys[i], got.Record, holding(values[i]), "snapshots are in the order of the keys")
	}
	for i, got := range in.readAll(keys[7], "missing", keys[7]) {
		want := []store.Record{holding(values[7]), {}, holding(values[7])}[i]
		in.compare(keys[7], got.Record, want, "a key that is read twice has two snapshots")
	}

	mixed := []struct {
		op   store.Op
		want store.Status
	}{{store.Acquire, store.Changed}, {store.Delete, store.Done}, {store.Release, store.Lost}, {store.Pin, store.Done}}
	steps := make([]store.Step, len(keys))
	for i, key := range keys {
		steps[i] = store.Step{Op: mixed[i%len(mixed)].op, Key: key, Token: token(), TTL: long}
	}
	for i, result := range in.apply(steps...) {
		in.check(result.Status == mixed[i%len(mixed)].want, "each step of a batch ends by itself", result)
	}
}

func emptyCalls(in *instance) {
	in.readAll()
	in.apply()
	in.clear()
}

func requestsAreNotKept(in *instance) {
	v := lasting(in.lease(key, long), "", "value")
	steps := []store.Step{commitOf(key, v)}
	in.apply(steps...)
	in.check(steps[0].Key == key && steps[0].Value.ID == 0 && string(v.Data) == "value", "a store does not change a request's slices", steps)

	clear(v.Data)
	v.Data = []byte("value")
	before := in.read(key)
	in.compare(key, before.Record, holding(v), "a store does not keep a request's slices")
	in.done(store.Step{Op: store.Expire, Key: key})
	in.put(key, "", "other")
	in.compare(key, before.Record, holding(v), "later calls leave a snapshot as it was")

	keys := []string{"b", "a"}
	in.readAll(keys...)
	in.check(slices.Equal(keys, []string{"b", "a"}), "a store does not change a request's slices", keys)
}

func doneContext(in *instance) {
	cancelled, cancel := context.WithCancel(in.Context())
	cancel()
	late, cancel := context.WithDeadline(in.Context(), time.Now().Add(-time.Second))
	defer cancel()

	for _, ctx := range []context.Context{cancelled, late} {
		_, err := in.store.Read(ctx, store.Query{Cache: in.cache, Keys: []string{key}})
		in.check(errors.Is(err, ctx.Err()), "Read with a done context returns the context's error", err)
		_, err = in.store.Apply(ctx, store.Batch{Cache: in.cache, From: in.from, Steps: []store.Step{{Op: store.Delete, Key: key}}})
		in.check(errors.Is(err, ctx.Err()), "Apply with a done context returns the context's error", err)
		_, err = in.store.Clear(ctx, store.Sweep{Cache: in.cache, From: in.from})
		in.check(errors.Is(err, ctx.Err()), "Clear with a done context returns the context's error", err)
	}
	other := in.on(in.cache + ".other") // the failed calls may still happen
	other.expect(key, holding(other.put(key, "", "value")), "a failed call leaves the store usable")
}

func clearCache(in *instance) {
	peer, keys := in.peer("second"), append(numbered(600), odd()...)
	in.putAll(keys)
	old, lease := in.fill("full"), in.lease("leased", long)

	peer.clear()
	for i, got := range in.readAll(keys...) {
		in.compare(keys[i], got.Record, store.Record{}, "Clear removes every value")
	}
	in.expect("full", store.Record{Announced: old.Announced}, "Clear removes values, lease and mark, and keeps an announcement")
	in.step(commitOf("leased", lasting(lease, "", "late")), store.Lost, "Clear revokes every lease")
	in.step(store.Step{Op: store.Renew, Key: "full", Token: old.Lease.Token, TTL: long}, store.Lost, "Clear revokes every lease")
	in.step(store.Step{Op: store.Date, Key: "full", Token: old.Mark.ID}, store.Lost, "Clear removes every mark")

	v := in.put("full", "", "new")
	peer.expect("full", store.Record{Values: []store.Value{v}, Announced: old.Announced}, "a cleared cache takes new values")
	in.clear()
	peer.expect("full", store.Record{Announced: old.Announced}, "a second Clear works like the first")
}

func listLeases(in *instance) {
	lister, ok := in.peer("second").store.(store.LeaseLister)
	if !ok {
		in.Skip("the store is not a LeaseLister")
	}
	want := map[string]store.Lease{"lapsed": in.lease("lapsed", short), "full": in.fill("full").Lease}
	for _, key := range odd() {
		want[key] = in.lease(key, long)
	}
	in.put("committed", "", "value")
	in.on(in.cache+".b").lease("elsewhere", long)
	in.waitPast(want["lapsed"].Deadline)

	ctx, cancel := in.context()
	defer cancel()
	leases, err := lister.Leases(ctx, in.cache)
	if err != nil {
		in.Fatalf("Leases: %v", err)
	}
	for _, got := range leases {
		lease, ok := want[got.Key]
		in.check(ok && sameLease(got.Lease, lease) && !got.Now.IsZero(), "Leases lists each lease of the cache once, with the store's clock, and nothing else", got)
		delete(want, got.Key)
	}
	in.check(len(want) == 0, "Leases leaves none out, even if it has lapsed", len(leases))
}
