package main

// The avalanche table: what reaches the origin when Redis is slow, busy or emptied.

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"
)

// lockingPeer is a cache with a lock for the whole fleet.
type lockingPeer struct {
	fleetPeer
	keepsCopies bool // in each instance's memory
}

var (
	lockingHerdless = lockingPeer{herdlessFleet, true}
	lockingPeers    = []lockingPeer{lockingHerdless, {sharedAside, true}, {aside, true}, {rocks, false}, {lockAndPoll, false}}
)

var trials = []func(size) trial{largeValue, droppedConnections, starvedRedis, busyWriter, emptiedRedis}

// lasting shortens a time with the size, to no less than a few loads need.
func (s size) lasting(d time.Duration) time.Duration {
	return max(d/time.Duration(s.divisor), 150*time.Millisecond)
}

// burst has every instance read each of the keys at one moment.
func burst(due time.Duration, instances int, keys ...string) (reads []plannedRead) {
	for _, key := range keys {
		for i := range instances {
			reads = append(reads, plannedRead{due, i, key})
		}
	}
	return reads
}

// steady spreads reads of random keys evenly over the instances and over time.
// Every peer gets the same ones.
func steady(length time.Duration, perSecond, instances int, keys []string) []plannedRead {
	random, gap := rand.New(rand.NewPCG(1, 2)), time.Second/time.Duration(perSecond)
	reads := make([]plannedRead, length/gap)
	for i := range reads {
		reads[i] = plannedRead{time.Duration(i) * gap, i % instances, keys[random.IntN(len(keys))]}
	}
	return reads
}

func largeValue(s size) trial {
	instances := max(s.of(10), 2)
	return trial{
		name: "One large cold value", instances: instances, largeSize: s.of(4_000_000), loadTime: 50 * time.Millisecond,
		reads: burst(0, instances, slices.Repeat([]string{largePrefix + "cold"}, 10)...), keys: 1, patience: s.lasting(5 * time.Second),
		target: "1 load", met: func(d damage) bool { return d.loads == 1 },
	}
}

// droppedConnections cuts every connection and not only the subscribers', as
// Herdless alone has those.
func droppedConnections(s size) trial {
	const gap = 100 * time.Millisecond
	instances, length := max(s.of(10), 2), s.lasting(6*time.Second)
	held, cold := keyRange(largePrefix, max(s.of(200), 4)), keyRange("cold:", int(length/gap))
	reads := steady(length, 50*instances, instances, held)
	for i, key := range cold {
		reads = append(reads, burst(time.Duration(i)*gap+gap/2, instances, key)...)
	}
	slices.SortStableFunc(reads, func(a, b plannedRead) int { return cmp.Compare(a.due, b.due) })
	return trial{
		name: "Connections drop", instances: instances, largeSize: s.of(500_000), held: held, loadTime: 50 * time.Millisecond,
		reads: reads, keys: len(cold), patience: s.lasting(2 * time.Second),
		fault:  func(_ context.Context, on *stage) { on.wire.Cut() },
		target: "1 load a key", met: func(d damage) bool { return d.loads == len(cold) },
	}
}

// starvedRedis suspends the server as a quota of a quarter of a core would.
func starvedRedis(s size) trial {
	instances, keys := max(s.of(30), 3), keyRange("product:", max(s.of(500), 10))
	return trial{
		name: "Cold start, Redis short of CPU", instances: instances, loadTime: 50 * time.Millisecond,
		reads: burst(0, instances, keys...), keys: len(keys), patience: s.lasting(8 * time.Second),
		fault: func(ctx context.Context, on *stage) {
			for pause(ctx, 25*time.Millisecond) {
				on.server.Freeze()
				pause(ctx, 75*time.Millisecond)
				on.server.Thaw()
			}
		},
		target: "at most 1.05 loads a key", met: func(d damage) bool { return d.loads*100 <= len(keys)*105 },
	}
}

func busyWriter(s size) trial {
	instances, writing, patience := max(s.of(10), 2), s.lasting(3*time.Second), s.lasting(2*time.Second)
	return trial{
		name: "Constant invalidation", instances: instances, loadTime: 200 * time.Millisecond / time.Duration(min(s.divisor, 10)),
		reads: steady(writing*3/2, 200*instances, instances, []string{hotKey}), keys: 1, patience: patience,
		faultEnds: writing,
		fault: func(ctx context.Context, on *stage) {
			var writers sync.WaitGroup
			defer writers.Wait()
			began := time.Now()
			for _, w := range steady(writing, 100*instances, instances, []string{hotKey}) {
				time.Sleep(time.Until(began.Add(w.due)))
				// The table is about the readers, so a writer's error is not counted.
				writers.Go(func() { _ = on.instances[w.instance].delete(ctx, w.key) })
			}
		},
		target: fmt.Sprintf("at most %d loads at once", 2*instances), met: func(d damage) bool { return d.peak <= 2*instances },
	}
}

func emptiedRedis(s size) trial {
	instances, length, held := max(s.of(10), 2), s.lasting(7*time.Second), keyRange("product:", s.of(20_000))
	// An even share of the default LocalTTL, and a tenth more for chance.
	most := int(1.1 * float64(len(held)) * length.Minutes())
	return trial{
		name: "Redis restarts empty", instances: instances, held: held, loadTime: 20 * time.Millisecond, connections: 32,
		reads: steady(length, max(s.of(8000), 400), instances, held), keys: len(held), patience: s.lasting(2 * time.Second),
		fault:  func(_ context.Context, on *stage) { on.server.Restart() },
		target: fmt.Sprintf("at most %d loads, and no failed read", most), met: func(d damage) bool { return d.loads <= most && d.failed == 0 },
	}
}

func (t trial) cells(d damage) []string {
	recovery := fmt.Sprintf("%.1fs", max(d.troubleEnded-t.faultEnds, 0).Seconds())
	if d.troubledToTheEnd {
		recovery = "over " + recovery
	}
	return []string{
		strconv.Itoa(d.loads), fmt.Sprintf("%.2f", float64(d.loads)/float64(t.keys)), strconv.Itoa(d.peak),
		fmt.Sprintf("%d of %d", d.failed, len(t.reads)), recovery,
	}
}

// avalancheRow plays one cell at a time, as each can take the whole machine.
func avalancheRow(tb testing.TB, s size, out *report) {
	out.table("Avalanche", "Trouble", "Cache", "Loads", "Loads a key", "Peak at the origin", "Failed reads", "Time to recover")
	defer out.end()
	for _, plan := range trials {
		t := plan(s)
		for _, p := range lockingPeers {
			var d damage
			runtime.GC() // nobody pays for another's garbage
			scoped(tb, func(tb testing.TB) { d = t.play(tb, p) })
			out.line(append([]string{t.name, p.name}, t.cells(d)...)...)
			if p.name == herdlessFleet.name {
				out.target("Avalanche: "+t.name, t.target, fmt.Sprintf("%d loads, %d at once, %d failed reads", d.loads, d.peak, d.failed), t.met(d))
			}
		}
	}
}
