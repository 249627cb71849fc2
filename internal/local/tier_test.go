package local

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/bubble"
)

type intEntry = Typed[int, int64]

func keyOf(t *Tier, key int) Key { return Key{key, Hash(t, key)} }

func newEntry(key int, value int64) *Entry {
	e := NewEntry(key, value)
	e.FastUntil, e.Terms, e.Expires, e.Loaded = time.Hour, &Terms{}, time.Hour, Instant(value)
	return e
}

func put(t *Tier, key int, value int64) *Entry {
	e := newEntry(key, value)
	t.Put(keyOf(t, key), e, t.Epoch())
	return e
}

// read is what the cache does: a hit, or else a check that enables the fast path.
func read(t *Tier, key int) *intEntry {
	if e := Hit[int, int64](t, key); e != nil {
		return e
	}
	e, standing := t.Lookup(keyOf(t, key))
	if e == nil || standing.ValidIn < t.RecheckEpoch() {
		return nil
	}
	t.Count(Hash(t, key), e)
	t.EnableFastPath(e, standing)
	return As[int, int64](e)
}

func inFront(t *Tier, key int) bool {
	for b, slots := t.front.candidates(Hash(t, key)); slots != 0; slots &= slots - 1 {
		if e := b.first(slots); e != nil && As[int, int64](e).Key == key {
			return true
		}
	}
	return false
}

func intTier(entries int) *Tier { return New[int, int64](Limits{Entries: entries, Absences: 16}) }

func TestHitNeedsAnEnabledFastPathInThisEpoch(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tier := intTier(10)
		expect := func(when string, hit bool) {
			t.Helper()
			if got := Hit[int, int64](tier, 1) != nil; got != hit {
				t.Errorf("%s: hit = %v", when, got)
			}
		}
		put(tier, 1, 1)
		expect("unarmed", false)
		read(tier, 1)
		expect("armed", true)

		e, judged := tier.Lookup(keyOf(tier, 1))
		tier.Advance()
		tier.EnableFastPath(e, judged)
		expect("armed on a judgement of the last epoch", false)
		read(tier, 1)
		expect("armed again", true)
		time.Sleep(time.Hour)
		expect("no longer quiet", false)
	})
}

func TestNoReadSeesAValueOlderThanTheLastChange(t *testing.T) {
	for name, retire := range map[string]func(*Tier){
		"Put":            func(*Tier) {},
		"Remove":         func(t *Tier) { t.Remove(keyOf(t, 0)) },
		"RequireRecheck": (*Tier).RequireRecheck,
		"Clear":          func(t *Tier) { t.Clear(); t.Sweep() },
	} {
		t.Run(name, func(t *testing.T) {
			tier := intTier(200)
			var floor atomic.Int64 // no value below it may be seen any more
			var stop atomic.Bool
			var readers sync.WaitGroup
			for range 3 {
				readers.Go(func() {
					for !stop.Load() {
						least := floor.Load()
						if e := read(tier, 0); e != nil && e.Value < least {
							t.Errorf("read %d after %d was retired", e.Value, least-1)
							return
						}
					}
				})
			}
			for v := range int64(2000) {
				put(tier, 0, v)
				floor.Store(v)
				put(tier, int(v)+1, 0) // the table grows, and otter evicts
				retire(tier)
				if name != "Put" {
					floor.Store(v + 1)
				}
			}
			stop.Store(true)
			readers.Wait()
		})
	}
}

func TestEvictedEntriesLeaveTheFrontTable(t *testing.T) {
	tier := intTier(100)
	for key := range 5000 {
		put(tier, key, 0)
		read(tier, key)
		read(tier, key)
	}
	found := 0
	for key := range 5000 {
		if inFront(tier, key) {
			found++
		}
	}
	if found == 0 || found > 100 || tier.Len() != 100 {
		t.Errorf("%d entries in front of %d", found, tier.Len())
	}
}

func TestSampledCountsAreClose(t *testing.T) {
	tier := intTier(100)
	entries := []*Entry{put(tier, 0, 0), put(tier, 1, 0)}
	for i := range 200_000 {
		read(tier, i%2) // in step with any period that sampling might have
	}
	for _, e := range entries {
		if n := e.Reads(); n < 95_000 || n > 105_000 {
			t.Errorf("counted %d of 100000 reads", n)
		}
	}
}

func TestHeatOutlivesTheEntryInBoundedMemory(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tier := intTier(10)
		for key := range 3 * maxDeparted {
			put(tier, key, 0)
			reads := 2
			if key < 3 {
				reads = 10 - key
			}
			for range reads {
				read(tier, key)
			}
			tier.Remove(keyOf(tier, key))
		}
		put(tier, 1, 1)
		if got := tier.Hottest(3); !slices.Equal(got, []Key{keyOf(tier, 0), keyOf(tier, 1), keyOf(tier, 2)}) || len(tier.departed.heats) > 2*maxDeparted {
			t.Errorf("hottest %v, %d remembered", got, len(tier.departed.heats))
		}
	})
}

func TestClockCountsSleepButNotAdjustments(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var c Clock
		c.start()
		time.Sleep(time.Minute)
		if c.CatchUp() || c.leap(-time.Hour) || c.leap(time.Millisecond) || !c.leap(time.Hour) || c.Now() != 61*time.Minute {
			t.Errorf("the clock reads %v, want 1h1m", c.Now())
		}
	})
}

func TestFrontTableHoldsNearlyEveryEntryOfAFullTier(t *testing.T) {
	const entries = 10_000
	tier := intTier(entries)
	for key := range entries {
		put(tier, key, 0)
	}
	for key := range entries {
		read(tier, key)
	}
	found := 0
	for key := range entries {
		if inFront(tier, key) {
			found++
		}
	}
	if found < entries*95/100 {
		t.Errorf("%d of %d entries are in front", found, entries)
	}
}

func TestRetiredEntryLeavesASlotWithTheWrongFingerprint(t *testing.T) {
	tier := intTier(10)
	put(tier, 1, 1)
	read(tier, 1)
	b, _ := tier.front.locate(Hash(tier, 1))
	b.prints.Store(^b.prints.Load()) // as racing writers can leave it
	if e := read(tier, 1); e == nil || e.Value != 1 {
		t.Fatalf("read %v", e)
	}
	tier.Remove(keyOf(tier, 1))
	for i := range b.slots {
		if b.slots[i].Load() != nil {
			t.Errorf("slot %d still holds the entry", i)
		}
	}
}

func TestKeysWithOneHashNeverShareAnEntry(t *testing.T) {
	tier := intTier(10)
	first, hash := put(tier, 1, 1), Hash(tier, 1)
	read(tier, 1)
	read(tier, 1)
	rival := newEntry(2, 2)
	rival.state.Store(fastState(tier.Epoch()))
	tier.values.put(hash, rival)
	tier.front.put(hash, rival)
	if e := read(tier, 1); e != nil || first.state.Load() != 0 {
		t.Errorf("read %v, and the evicted entry's state is %d", e, first.state.Load())
	}
	tier.Remove(keyOf(tier, 1))
	if tier.values.get(hash) != rival {
		t.Error("removing one key removed the other")
	}
}

func TestOnlyEvictionsBuyOtterMoreReads(t *testing.T) {
	tier := intTier(100)
	for key := range 100 {
		put(tier, key, 0)
		put(tier, key, 1)
	}
	if tier.extra.take() {
		t.Error("reads are owed before any eviction")
	}
	for key := range 1000 {
		put(tier, 100+key, 0)
	}
	owed := 0
	for tier.extra.take() {
		owed++
	}
	if owed != maxExtraReads {
		t.Errorf("%d reads are owed, want %d", owed, maxExtraReads)
	}
}

func TestEntriesAreFreedWhenTheirLastWindowEnds(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tier := intTier(100)
		put(tier, 0, 0)
		longer := newEntry(1, 0)
		longer.Terms = &Terms{StaleIfError: time.Hour}
		put(tier, 1, 0)
		tier.Put(keyOf(tier, 1), longer, tier.Epoch())

		for _, want := range []int{2, 1, 0} {
			tier.Tidy()
			if tier.Len() != want {
				t.Errorf("%d entries at %v, want %d", tier.Len(), tier.Now(), want)
			}
			time.Sleep(time.Hour + time.Second)
		}
	})
}
