package store_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/herdless/herdless/store"
)

// Package storetest checks every step on real time. These tests take the edges
// that only a chosen time can show.

var epoch = time.Unix(1_800_000_000, 0)

func at(seconds int) time.Time { return epoch.Add(time.Duration(seconds) * time.Second) }

func full() store.Record {
	return store.Record{
		Values: []store.Value{
			{ID: 1, Slot: "a", Expires: at(1), Until: at(2), Data: []byte("a")},
			{ID: 2, Slot: "b", Expires: at(3), Until: at(4), Data: []byte("b")},
		},
		Lease:     store.Lease{Token: 3, Holder: "holder", Since: at(0), Deadline: at(5)},
		Mark:      store.Mark{ID: 4, Until: at(6)},
		Announced: at(7),
	}
}

func TestEachPartRunsOutAtItsOwnTime(t *testing.T) {
	r := full()
	for name, test := range map[string]struct {
		part store.Record
		end  time.Time
	}{
		"value":        {store.Record{Values: r.Values[:1]}, at(2)},
		"lease":        {store.Record{Lease: r.Lease}, at(5).Add(store.LeaseGrace)},
		"mark":         {store.Record{Mark: r.Mark}, at(6)},
		"announcement": {store.Record{Announced: r.Announced}, at(7)},
	} {
		if got := test.part.Until(); !got.Equal(test.end) {
			t.Errorf("the %s lasts until %v, want %v", name, got, test.end)
		}
		if got := test.part.At(test.end.Add(-time.Microsecond)); !reflect.DeepEqual(got, test.part) {
			t.Errorf("just before its end, the %s is %+v", name, got)
		}
		if got := test.part.At(test.end); !reflect.DeepEqual(got, store.Record{}) {
			t.Errorf("at its end, the %s is %+v", name, got)
		}
	}
}

func TestRecordLastsAsLongAsItsLastPart(t *testing.T) {
	r := full()
	if got, want := r.Until(), at(5).Add(store.LeaseGrace); !got.Equal(want) {
		t.Errorf("got %v, want %v", got, want)
	}
	r.Values[1].Until = at(100)
	if !r.Until().Equal(at(100)) {
		t.Errorf("got %v, want the end of the older value", r.Until())
	}
	if got := (store.Record{}).Until(); !got.IsZero() {
		t.Errorf("an empty record lasts until %v", got)
	}
}

func TestLeaseAtItsEdges(t *testing.T) {
	r := store.Record{Lease: full().Lease}
	deadline, end := r.Lease.Deadline, r.Lease.Deadline.Add(store.LeaseGrace)
	for _, test := range []struct {
		step          store.Step
		edge          time.Time
		before, after store.Status
	}{
		{store.Step{Op: store.Acquire, Token: 9}, deadline, store.Held, store.Done},
		{store.Step{Op: store.Renew, Token: 3}, end, store.Done, store.Lost},
		{store.Step{Op: store.Commit, Token: 3}, end, store.Done, store.Lost},
		{store.Step{Op: store.Release, Token: 3}, end, store.Done, store.Lost},
	} {
		_, before := test.step.Apply(r, "", test.edge.Add(-time.Nanosecond))
		_, after := test.step.Apply(r, "", test.edge)
		if before.Status != test.before || after.Status != test.after {
			t.Errorf("op %d has status %d and then %d, want %d and %d", test.step.Op, before.Status, after.Status, test.before, test.after)
		}
	}
}

func TestApplyLeavesItsArgumentAlone(t *testing.T) {
	for op := store.Acquire; op <= store.Date; op++ {
		for _, now := range []time.Time{at(0), at(2)} {
			r := full()
			store.Step{Op: op, Token: 3, TTL: time.Second, Value: store.Value{Slot: "b", Until: at(9)}}.Apply(r, "from", now)
			if !reflect.DeepEqual(r, full()) {
				t.Errorf("op %d has changed its argument to %+v", op, r)
			}
		}
	}
}

func TestUnknownStepChangesNothing(t *testing.T) {
	for _, op := range []store.Op{0, store.Date + 1} {
		r, result := store.Step{Op: op, Token: 3}.Apply(full(), "", at(0))
		if result.Status != store.Lost || !reflect.DeepEqual(r, full()) || op.Event() != 0 {
			t.Errorf("op %d has the result %+v, the event %d, and leaves %+v", op, result, op.Event(), r)
		}
	}
}
