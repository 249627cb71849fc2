package sim

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
)

var (
	seedFlag  = flag.Uint64("seed", 0, "run this seed alone or, with -seeds, start at it")
	seedsFlag = flag.Uint64("seeds", 0, "how many seeds to run (default 300)")
	keepGoing = flag.Bool("all", false, "after a failure, go on and list the seeds that fail, without their histories")
)

// simulate runs one seed. A goroutine that is left blocked is a violation.
func simulate(t *testing.T, seed uint64, s sabotage) (f *fleet) {
	f = newFleet(seed, s)
	defer func() {
		if p := recover(); p != nil {
			f.violate("P12", "%v", p)
		}
	}()
	synctest.Test(t, func(*testing.T) { f.run() })
	return f
}

func TestFleetKeepsItsPromises(t *testing.T) {
	first, count := max(*seedFlag, 1), *seedsFlag
	if count == 0 {
		count = 300
		if *seedFlag != 0 {
			count = 1
		}
	}
	var calls, loads, writes int
	for seed := first; seed < first+count; seed++ {
		f := simulate(t, seed, intact)
		calls, loads, writes = calls+len(f.calls), loads+len(f.loads), writes+len(f.writes)
		if len(f.violations) == 0 {
			continue
		}
		if !t.Failed() {
			fmt.Fprintf(t.Output(), "seed %d: %v", seed, f)
		}
		for _, v := range f.violations {
			t.Errorf("seed %d: %s: %s", seed, v.promise, v.text)
		}
		if !*keepGoing {
			break
		}
	}
	t.Logf("%d reads, %d loads, %d writes", calls, loads, writes)
}

func TestCheckerCatchesABrokenMechanism(t *testing.T) {
	for _, tc := range []struct {
		name     string
		sabotage sabotage
		promise  string
	}{
		{"write fence", noFence, "P2"},
		{"renewal", noRenewal, "P1"},
		{"tag check", noTagCheck, "P2"},
		{"announcement", noAnnouncement, "P11"},
		{"filter", noFilter, "P11"},
		{"offer", noOffer, "Offer"},
		{"version", noVersion, "P8"},
		{"a value for each version", noCoexistence, "P1"},
		{"invalidation of every version", noSharedDelete, "P2"},
		{"strictness", noStrict, "P14"},
		{"key tags", noKeyTags, "P2"},
		{"shared errors", noSharedErrors, "SharedErrors"},
		{"context", noContext, "P13"},
		{"local failure", noLocalFailure, "LocalFailure"},
		{"store clock", noStoreClock, "P6"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			// Several catches show that it takes no lucky seed.
			const seeds, wanted = 1500, 3
			caught := 0
			for seed := uint64(1); seed <= seeds; seed++ {
				if slices.ContainsFunc(simulate(t, seed, tc.sabotage).violations, func(v violation) bool { return v.promise == tc.promise }) {
					caught++
					if caught == wanted {
						t.Logf("caught %d times in %d seeds", caught, seed)
						return
					}
				}
			}
			t.Errorf("%s was found broken in %d of %d seeds, want %d", tc.promise, caught, seeds, wanted)
		})
	}
}
