package storetest

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/herdless/herdless/store"
)

// No check depends on how fast the machine is: a part either outlasts the test,
// or is waited out on the store's own clock.
const (
	long     = time.Hour
	short    = 30 * time.Millisecond
	patience = time.Minute // for one call, or one notice
)

// instance is one member of a fleet, with its own handle on the backend. Its
// methods end the test on an error, so only the test's goroutine calls them.
type instance struct {
	*testing.T
	open  func(*testing.T) store.Store
	store store.Store
	cache string
	from  string
}

func newInstance(t *testing.T, open func(*testing.T) store.Store) *instance {
	return &instance{T: t, open: open, store: open(t), cache: fmt.Sprintf("t%016x", token()), from: "first"}
}

// peer returns another instance of the same cache.
func (in *instance) peer(from string) *instance {
	peer := *in
	peer.store, peer.from = in.open(in.T), from
	return &peer
}

// on returns the instance's view of another cache.
func (in *instance) on(cache string) *instance {
	other := *in
	other.cache = cache
	return &other
}

func token() store.Token { return store.Token(rand.Uint64() | 1) }

func (in *instance) context() (context.Context, context.CancelFunc) {
	return context.WithTimeout(in.Context(), patience)
}

// tryApply is safe on any goroutine.
func (in *instance) tryApply(steps ...store.Step) ([]store.Result, error) {
	ctx, cancel := in.context()
	defer cancel()
	results, err := in.store.Apply(ctx, store.Batch{Cache: in.cache, From: in.from, Steps: steps})
	if err == nil && len(results) != len(steps) {
		err = fmt.Errorf("got %d results for %d steps", len(results), len(steps))
	}
	return results, err
}

func (in *instance) apply(steps ...store.Step) []store.Result {
	in.Helper()
	results, err := in.tryApply(steps...)
	if err != nil {
		in.Fatalf("Apply: %v", err)
	}
	return results
}

// step takes one step, which by the rule must end with the given status.
func (in *instance) step(s store.Step, want store.Status, rule string) store.Result {
	in.Helper()
	result := in.apply(s)[0]
	if result.Status != want {
		in.Fatalf("broken rule: %s\n%s of %.40q is %s, want %s", rule, opName(s.Op), s.Key, statusName(result.Status), statusName(want))
	}
	return result
}

// done takes a step that nothing stands in the way of.
func (in *instance) done(s store.Step) store.Result {
	in.Helper()
	return in.step(s, store.Done, "a step whose condition holds is Done")
}

func (in *instance) readAll(keys ...string) []store.Snapshot {
	in.Helper()
	ctx, cancel := in.context()
	defer cancel()
	snapshots, err := in.store.Read(ctx, store.Query{Cache: in.cache, Keys: keys})
	if err != nil {
		in.Fatalf("Read: %v", err)
	}
	in.check(len(snapshots) == len(keys), "Read returns one snapshot for each key", len(snapshots))
	return snapshots
}

func (in *instance) read(key string) store.Snapshot {
	in.Helper()
	return in.readAll(key)[0]
}

func (in *instance) clear() {
	in.Helper()
	ctx, cancel := in.context()
	defer cancel()
	sweep := store.Sweep{Cache: in.cache, From: in.from}
	for {
		cursor, err := in.store.Clear(ctx, sweep)
		if err != nil {
			in.Fatalf("Clear: %v", err)
		}
		sweep.Cursor = cursor
		if cursor == "" {
			return
		}
	}
}

// lease takes the lease of a key that has none.
func (in *instance) lease(key string, ttl time.Duration) store.Lease {
	in.Helper()
	return in.done(store.Step{Op: store.Acquire, Key: key, Token: token(), Seen: in.read(key).Newest(), TTL: ttl}).Lease
}

// put commits a lasting value under a lease of its own.
func (in *instance) put(key, slot, data string) store.Value {
	in.Helper()
	v := lasting(in.lease(key, long), slot, data)
	in.done(commitOf(key, v))
	return v
}

// fill gives a key every part that a record can have.
func (in *instance) fill(key string) store.Record {
	in.Helper()
	deleted := in.done(store.Step{Op: store.Delete, Key: key, Announce: long})
	return store.Record{
		Announced: deleted.Now.Add(long),
		Values:    []store.Value{in.put(key, "", "old")},
		Mark:      in.done(store.Step{Op: store.Tick, Key: key, Token: token(), TTL: long}).Mark,
		Lease:     in.lease(key, long),
	}
}

// waitPast returns when the store's clock has clearly passed t.
func (in *instance) waitPast(t time.Time) {
	in.Helper()
	for start := time.Now(); !in.read("clock").Now.After(t.Add(short)); time.Sleep(short / 3) {
		in.check(time.Since(start) < patience, "the store's clock runs", t)
	}
}

func (in *instance) check(ok bool, rule string, got any) {
	in.Helper()
	if !ok {
		in.Fatalf("broken rule: %s\n got: %+v", rule, got)
	}
}

// expect reads a key, which by the rule must hold the given record.
func (in *instance) expect(key string, want store.Record, rule string) {
	in.Helper()
	in.compare(key, in.read(key).Record, want, rule)
}

func (in *instance) compare(key string, got, want store.Record, rule string) {
	in.Helper()
	if !sameRecord(got, want) {
		in.Fatalf("broken rule: %s\n key: %.40q\n got: %s\nwant: %s", rule, key, describe(got), describe(want))
	}
}

// lasting returns a value, loaded under the lease, that outlasts the test.
func lasting(lease store.Lease, slot, data string) store.Value {
	return store.Value{ID: lease.Token, Slot: slot, Expires: lease.Since.Add(long), Until: lease.Since.Add(2 * long), Data: []byte(data)}
}

// commitOf returns the step that stores v under the lease v.ID.
func commitOf(key string, v store.Value) store.Step {
	s := store.Step{Op: store.Commit, Key: key, Token: v.ID, Value: v}
	s.Value.ID = 0
	return s
}

func holding(values ...store.Value) store.Record { return store.Record{Values: values} }

func sameRecord(a, b store.Record) bool {
	return slices.EqualFunc(a.Values, b.Values, sameValue) &&
		sameLease(a.Lease, b.Lease) && sameMark(a.Mark, b.Mark) && a.Announced.Equal(b.Announced)
}

func sameValue(a, b store.Value) bool {
	return a.ID == b.ID && a.Slot == b.Slot && a.Expires.Equal(b.Expires) && a.Until.Equal(b.Until) && bytes.Equal(a.Data, b.Data)
}

func sameLease(a, b store.Lease) bool {
	return a.Token == b.Token && a.Holder == b.Holder && a.Since.Equal(b.Since) && a.Deadline.Equal(b.Deadline)
}

func sameMark(a, b store.Mark) bool {
	return a.ID == b.ID && a.Stamp == b.Stamp && a.Until.Equal(b.Until)
}

func describe(r store.Record) string {
	var b strings.Builder
	for _, v := range r.Values {
		fmt.Fprintf(&b, "value{ID:%d Slot:%.20q Expires:%v Until:%v Data:%.20q (%d bytes)} ", v.ID, v.Slot, v.Expires, v.Until, v.Data, len(v.Data))
	}
	fmt.Fprintf(&b, "lease%+v mark%+v announced{%v}", r.Lease, r.Mark, r.Announced)
	return b.String()
}

func opName(op store.Op) string {
	return nameOf(int(op), "Acquire", "Seize", "Renew", "Commit", "Release", "Delete", "Expire", "Pin", "Tick", "Date")
}

func statusName(s store.Status) string {
	return nameOf(int(s), "Done", "Held", "Changed", "Lost", "TooLarge")
}

func nameOf(n int, names ...string) string {
	if n < 1 || n > len(names) {
		return fmt.Sprint(n)
	}
	return names[n-1]
}
