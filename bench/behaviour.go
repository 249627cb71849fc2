package main

// The behaviour table: what each cache does when something goes wrong.

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/testserver"
)

const hotKey = "product:hot"

// ordeal is how a fleet came through a fault.
type ordeal struct {
	loads   int64
	failed  int64   // callers
	slowest float64 // in milliseconds
}

func (o ordeal) String() string {
	loads := fmt.Sprintf("%d loads", o.loads)
	if o.loads == 1 {
		loads = "1 load"
	}
	text := fmt.Sprintf("%s, %.2fs", loads, o.slowest/1000)
	if o.failed > 0 {
		text += fmt.Sprintf(", %d errors", o.failed)
	}
	return text
}

func (f *fleet) endure() ordeal {
	waits, failed := f.rush(hotKey, 10)
	return ordeal{f.loads.Load(), failed, slices.Max(waits)}
}

func slowLoader(tb testing.TB, s size, p fleetPeer) ordeal {
	return newFleet(tb, p, max(s.of(30), 3), takes(time.Duration(s.of(12_000))*time.Millisecond)).endure()
}

func failingLoader(tb testing.TB, s size, p fleetPeer) ordeal {
	return newFleet(tb, p, max(s.of(30), 3), func(context.Context, string) (string, error) {
		time.Sleep(50 * time.Millisecond)
		return "", errors.New("the origin is down")
	}).endure()
}

// killedHolder kills a process in the middle of its load, and then sends callers
// to the rest of the fleet.
func killedHolder(tb testing.TB, s size, p fleetPeer) ordeal {
	f := newFleet(tb, p, max(s.of(30), 3), takes(50*time.Millisecond))
	testserver.Start(tb, testserver.Spec{
		Scheme: "holder", ReadyLog: holderReady,
		Command: func(int, string) *exec.Cmd { return inRole("holder", p.name, f.server.Addr) },
	}).Kill()
	return f.endure()
}

// frozenRedis makes one miss, with a deadline of a second.
func frozenRedis(tb testing.TB, p fleetPeer) (took time.Duration, err error) {
	f := newFleet(tb, p, 1, takes(50*time.Millisecond))
	f.server.Freeze()
	defer f.server.Thaw()
	defer time.AfterFunc(frozenFor, f.server.Thaw).Stop()

	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	began := time.Now()
	err = f.instances[0].read(ctx, []string{hotKey})
	return time.Since(began), err
}

const frozenFor = 15 * time.Second

// deleteDuringLoad changes the origin and deletes the key while another instance
// is loading it. It returns how many of three instances then serve the old value.
func deleteDuringLoad(tb testing.TB, p fleetPeer) (old int) {
	var changed atomic.Bool
	loading, resume := make(chan struct{}), make(chan struct{})
	begin := sync.OnceFunc(func() { close(loading) })
	f := newFleet(tb, p, 3, func(context.Context, string) (string, error) {
		if changed.Load() {
			return "new", nil
		}
		begin()
		<-resume
		return "old", nil
	})
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var first sync.WaitGroup
	first.Go(func() {
		defer begin()
		_, _ = f.instances[0].get(ctx, hotKey) // it began before the delete, so any answer is right
	})
	<-loading
	changed.Store(true)
	err := f.instances[1].delete(ctx, hotKey)
	close(resume)
	first.Wait()
	check(tb, err)

	time.Sleep(200 * time.Millisecond) // for notices, and writes in the background
	for _, in := range f.instances {
		got, err := in.get(ctx, hotKey)
		check(tb, err)
		if got != "new" {
			old++
		}
	}
	return old
}

func behaviourRow(tb testing.TB, s size, out *report) {
	faults := []func(testing.TB, fleetPeer) string{
		func(tb testing.TB, p fleetPeer) string { return slowLoader(tb, s, p).String() },
		func(tb testing.TB, p fleetPeer) string {
			o := failingLoader(tb, s, p)
			o.failed = 0 // as it has to be, for every caller
			return o.String()
		},
		func(tb testing.TB, p fleetPeer) string { return killedHolder(tb, s, p).String() },
		func(tb testing.TB, p fleetPeer) string {
			switch took, err := frozenRedis(tb, p); {
			case took >= frozenFor:
				return fmt.Sprintf("no answer in %v", frozenFor)
			case err != nil:
				return fmt.Sprintf("an error after %.2fs", took.Seconds())
			default:
				return fmt.Sprintf("the value after %.2fs", took.Seconds())
			}
		},
		func(tb testing.TB, p fleetPeer) string {
			if old := deleteDuringLoad(tb, p); old > 0 {
				return fmt.Sprintf("old value on %d of 3", old)
			}
			return "new value"
		},
	}
	// The peers mostly wait, so they meet each fault side by side, a little apart.
	lines := make([][]string, len(everyFleetCache))
	for _, fault := range faults {
		var peers sync.WaitGroup
		for i, p := range everyFleetCache {
			peers.Go(func() { scoped(tb, func(tb testing.TB) { lines[i] = append(lines[i], fault(tb, p)) }) })
			time.Sleep(500 * time.Millisecond)
		}
		peers.Wait()
	}
	out.table("Behaviour", "Cache", "12s loader", "Failing loader", "Killed holder", "Frozen Redis", "Delete during a load")
	defer out.end()
	for i, p := range everyFleetCache {
		out.line(append([]string{p.name}, lines[i]...)...)
	}
}
