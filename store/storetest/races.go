package storetest

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/herdless/herdless/store"
)

// fleet returns n racers, two on each handle.
func (in *instance) fleet(n int) []*instance {
	var fleet []*instance
	for len(fleet) < n {
		peer := in.peer(fmt.Sprint("racer ", len(fleet)))
		fleet = append(fleet, peer, peer)
	}
	return fleet[:n]
}

// race has each racer apply its own batch, all at once.
func (in *instance) race(fleet []*instance, batch func(racer int) []store.Step) [][]store.Result {
	in.Helper()
	results, errs := make([][]store.Result, len(fleet)), make([]error, len(fleet))
	start := make(chan struct{})
	var wg sync.WaitGroup
	for i, racer := range fleet {
		steps := batch(i)
		wg.Go(func() {
			<-start
			results[i], errs[i] = racer.tryApply(steps...)
		})
	}
	close(start)
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		in.Fatalf("Apply: %v", err)
	}
	return results
}

func racingAcquires(in *instance) {
	fleet, keys := in.fleet(6), numbered(60)
	in.putAll(keys[:30]) // a backend may create a record in one way and change it in another
	for batch := range slices.Chunk(keys, 5) {
		seen := in.readAll(batch...)
		results := in.race(fleet, func(int) (steps []store.Step) {
			for i, key := range batch {
				steps = append(steps, store.Step{Op: store.Acquire, Key: key, Token: token(), Seen: seen[i].Newest(), TTL: long})
			}
			return steps
		})
		for i, got := range in.readAll(batch...) {
			count := map[string]int{}
			for _, result := range results {
				count[statusName(result[i].Status)]++
				in.check(sameLease(result[i].Lease, got.Lease), "every racer learns the winner's lease", result[i])
			}
			in.check(count["Done"] == 1 && count["Held"] == len(fleet)-1, "of racing Acquires one is Done and the rest are Held", count)
		}
	}
}

func racingCommitAndDelete(in *instance) {
	fleet := []*instance{in, in.peer("second"), in.peer("third")}
	for _, key := range numbered(40) {
		lease := in.lease(key, long)
		steps := []store.Step{
			commitOf(key, lasting(lease, "", "old")),
			{Op: store.Delete, Key: key},
			{Op: store.Renew, Key: key, Token: lease.Token, TTL: long},
		}
		in.race(fleet, func(racer int) []store.Step { return steps[racer : racer+1] })
		in.expect(key, store.Record{}, "neither a lease nor its value survives a Delete, in whatever order they arrive")
	}
}

func racingTicks(in *instance) {
	fleet := in.fleet(6)
	var last store.Mark
	for range 15 {
		results := in.race(fleet, func(racer int) []store.Step {
			op := store.Tick
			if racer%3 == 0 {
				op = store.Pin
			}
			return []store.Step{{Op: op, Key: key, Token: token(), TTL: long}}
		})
		mark := in.read(key).Mark
		in.check(last.ID == 0 || last.ID == mark.ID, "a mark lasts until its record is deleted", mark)
		taken := map[uint64]bool{}
		for racer, result := range results {
			got := result[0].Mark
			in.check(got.ID == mark.ID, "racing Pins and Ticks agree on one mark", got)
			if racer%3 != 0 {
				count := got.Stamp.Count
				in.check(!taken[count] && last.Stamp.Count < count && count <= mark.Stamp.Count, "each Tick has a count of its own, and none is lost", got)
				taken[count] = true
			}
		}
		last = mark
	}
}
