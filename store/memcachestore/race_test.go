package memcachestore_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
)

// overtaken takes a step, and runs meanwhile between its read and its write.
func overtaken(t *testing.T, server *testserver.Server, step store.Step, meanwhile func()) (store.Result, error) {
	t.Helper()
	ran := false
	slow := open(t, server.URL(), tap(func(command string) {
		if isWrite(command) && !ran {
			ran = true
			meanwhile()
		}
	}))
	results, err := tryApply(slow, step)
	if !ran {
		t.Fatalf("the step never came to write: %v", err)
	}
	if err != nil {
		return store.Result{}, err
	}
	return results[0], nil
}

func TestCommitThatIsOvertakenByAnInvalidationIsNotKept(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t)
	s := open(t, server.URL())
	for key, invalidate := range map[string]func(key string){
		"Delete": func(key string) { apply(t, s, store.Step{Op: store.Delete, Key: key}) },
		"Expire": func(key string) { apply(t, s, store.Step{Op: store.Expire, Key: key}) },
		"Clear": func(string) {
			_, err := s.Clear(t.Context(), store.Sweep{Cache: cache})
			must(t, err)
			put(t, s, "another", "", nil) // begins the next generation
		},
	} {
		_, err := overtaken(t, server, commit(key, lease(t, s, key), "", []byte("old")), func() { invalidate(key) })
		must(t, err)
		if got := read(t, s, key); len(got.Values) > 0 {
			t.Errorf("the value outlives a %s: %+v", key, got)
		}
	}
}

func TestStepThatEmptiesARecordSparesWhatCameAfterItsRead(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t)
	s := open(t, server.URL())

	var next store.Lease
	result, err := overtaken(t, server, store.Step{Op: store.Release, Key: "a", Token: lease(t, s, "a").Token}, func() {
		next = apply(t, s, store.Step{Op: store.Seize, Key: "a", Token: token(), TTL: time.Hour})[0].Lease
	})
	if err != nil || result.Status != store.Lost || read(t, s, "a").Lease.Token != next.Token {
		t.Errorf("an overtaken Release: %+v, %v; want it Lost and the next lease kept", result, err)
	}

	put(t, s, "b", "", nil)
	_, err = overtaken(t, server, store.Step{Op: store.Delete, Key: "b"}, func() {
		apply(t, s, store.Step{Op: store.Delete, Key: "b", Announce: time.Hour})
	})
	if err != nil || read(t, s, "b").Announced.IsZero() {
		t.Errorf("an overtaken Delete has removed an announcement, or failed: %v", err)
	}
}

func TestMarkThatWasFoundRunOutIsNotBroughtBack(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t)
	s := open(t, server.URL())
	put(t, s, "k", "", nil)
	mark := apply(t, s, store.Step{Op: store.Pin, Key: "k", Token: token(), TTL: 300 * time.Millisecond})[0].Mark

	_, err := overtaken(t, server, store.Step{Op: store.Pin, Key: "k", Token: token(), TTL: time.Hour}, func() {
		time.Sleep(time.Until(mark.Until))
		if got := apply(t, s, store.Step{Op: store.Date, Key: "k", Token: mark.ID})[0]; got.Status != store.Lost {
			t.Errorf("Date of a mark that has run out: %+v, want Lost", got)
		}
	})
	if err != nil || read(t, s, "k").Mark.ID == mark.ID {
		t.Errorf("the mark is back, or the Pin failed: %v", err)
	}
}

func TestRestartDoesNotLetAnOldHolderWrite(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t)
	s := open(t, server.URL())
	casNumber := func() uint64 {
		item, err := client(t, server).Get(itemOfK)
		must(t, err)
		return item.CasID
	}
	old := lease(t, s, "k")
	number := casNumber()

	var next store.Lease
	step := commit("k", old, "", []byte("old"))
	result, err := overtaken(t, server, step, func() {
		server.Restart()
		next = lease(t, s, "k")
		if casNumber() != number {
			t.Error("the new lease does not have the old one's CAS number, so this test shows nothing")
		}
	})
	if err == nil {
		t.Errorf("a commit across a restart: %+v, want an error", result)
	}
	if got := apply(t, s, step)[0]; got.Status != store.Lost {
		t.Errorf("a commit after a restart: %+v, want Lost", got)
	}
	if got := read(t, s, "k"); got.Lease.Token != next.Token || len(got.Values) > 0 {
		t.Errorf("the old holder has written: %+v", got)
	}
}

func TestCrowdOfPinsSharesItsWrites(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t)
	const crowd = 12
	var began sync.WaitGroup
	var reads, writes atomic.Int32
	began.Add(crowd)
	s := open(t, server.URL(), tap(func(command string) {
		if isWrite(command) {
			writes.Add(1)
		}
		if strings.HasPrefix(command, "gets") && reads.Add(1) <= crowd {
			began.Done()
			began.Wait()
		}
	}))
	var wg sync.WaitGroup
	for range crowd {
		wg.Go(func() {
			if _, err := tryApply(s, store.Step{Op: store.Pin, Key: "k", Token: token(), TTL: time.Hour}); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if n := writes.Load(); n > crowd {
		t.Errorf("%d Pins tried %d writes, want at most one each", crowd, n)
	}
}

func TestTicksThatWaitOutliveTheCallThatWroteForThem(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t)
	first, giveUp := context.WithCancel(t.Context())
	writing := make(chan struct{})
	var writes atomic.Int32
	s := open(t, server.URL(), tap(func(command string) {
		if isWrite(command) && writes.Add(1) == 1 {
			close(writing)
			<-first.Done()
		}
	}))
	tick := func(ctx context.Context) ([]store.Result, error) {
		return s.Apply(ctx, store.Batch{Cache: cache, Steps: []store.Step{{Op: store.Tick, Key: "k", Token: token(), TTL: time.Hour}}})
	}

	var wg sync.WaitGroup
	wg.Go(func() { _, _ = tick(first) }) // it may or may not count
	<-writing
	counts := make([]uint64, 100)
	for i := range counts {
		wg.Go(func() {
			results, err := tick(t.Context())
			if err != nil {
				t.Error(err)
				return
			}
			counts[i] = results[0].Mark.Stamp.Count
		})
	}
	giveUp()
	wg.Wait()
	slices.Sort(counts)
	counts = slices.Compact(counts)
	if len(counts) != 100 || read(t, s, "k").Mark.Stamp.Count < counts[99] {
		t.Errorf("the ticks have the counts %v, want one each and none lost", counts)
	}
}
