package doctest

import (
	"maps"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const (
	root       = "."
	fleet      = "internal/rig/fleettest"
	onRedis    = "store/redisstore"
	onMemcache = "store/memcachestore"
)

// testsIn has, for each directory, the names of some of its tests.
type testsIn map[string]string

// backing has the tests for each row of the table of what breaks.
var backing = map[string]testsIn{
	"The loader is slow": {root: "TestFleetSharesOneLoadHoweverSlow", fleet: "slowLoaderKeepsItsLease"},
	"The loader fails or panics": {
		root:  "TestFailureEndsEveryWaitAtOnce TestPanicAndGoexitBecomeErrors TestBackoffDoublesToItsCapAndResets",
		fleet: "failureIsSharedAtOnce",
	},
	"One instance cannot reach the origin, and says so with `LocalFailure`": {root: "TestLocalFailureLetsAnotherInstanceLoadAtOnce"},
	"The loader hangs": {
		root: "TestHungLoaderCostsTheFleetOneLoadForEachTimeoutAndBackoff TestLoadTimeoutFreesEverythingEvenIfIgnored",
	},
	"The holder is killed": {fleet: "killedHolderIsReplacedOnce"},
	"The holder is paused past its lease": {
		root: "TestPausedHolderTouchesNeitherTheNewLeaseNorTheNewValue", fleet: "pausedHolderCannotWrite",
	},
	"More keys miss than `MaxLoads`": {root: "TestMaxLoadsCapsTheOriginAndQueuesTheRest TestWaitForASlotNeverEndsInALoad"},
	"More keys miss than a `Budget` allows": {
		root: "TestTheWaitForABudgetIsTheWaitForASlot TestAFleetUsesItsBudgetAndNoMore TestARateIsKeptInEverySecond",
	},
	"The store freezes or is cut off": {
		root:  "TestOnlyTheFirstMissesPayForAFrozenStore TestRecoveryIsNoStampede TestFailedChangeActsLocallyAndIsReplayed",
		fleet: "TestFrozenRedisCostsOnlyTheFirstMisses", onMemcache: "TestOneFrozenServerOfSeveralIsSilent",
	},
	"The store is killed":  {fleet: "TestKilledServerCostsOneLoadForEachInstance TestTrafficSurvivesRedisFaults"},
	"The store comes back": {root: "TestRecoveryIsNoStampede TestCopiesAreCheckedAfterAGapInNotices"},
	"The store is slow, distant or busy": {
		fleet:   "largeColdValueLoadsOnce distantServerLoadsOnce coldHerdsBesideABusyServer",
		onRedis: "TestADialOfManyRoundTripsIsNoSilence", onMemcache: "TestADistantTLSHandshakeIsNoSilenceButAFrozenOneIs",
	},
	"Redis is flushed, or restarts empty": {
		root:  "TestCopiesOutliveAFlushAndAreReloadedEvenlyOnceForTheFleet",
		fleet: "TestRedisThatRestartsEmptyCausesNoBurst TestFlushTakesEffectWithOneLoadOfEachKey TestCopiesOutliveALossButNotAnEviction",
	},
	"Another store is emptied, or any store evicts": {
		root: "TestEvictionCostsOneLoadAndOneMoreForALease", fleet: "TestMemcachedThatRestartsEmptyCostsOneLoad",
	},
	"A key is invalidated faster than it loads": {
		root: "TestConstantInvalidationRunsAtMostTwoLoadsOfAKeyOnAnInstance", fleet: "constantInvalidationIsNoStampede",
	},
	"The store is full, and refuses writes": {
		root:  "TestFullStoreCostsOneLoadForEachInstanceAndLocalTTL",
		fleet: "TestFullRedisServesItsValuesAndCostsOneLoadForEachInstance",
	},
	"Redis fails over": {fleet: "TestTrafficSurvivesRedisFaults", onRedis: "TestSentinel TestCluster"},
	"Redis loses its scripts or a reply, or moves a slot": {fleet: "TestTrafficSurvivesRedisFaults"},
	"Notices stop, or are not permitted": {
		root: "TestCopiesAreCheckedAfterAGapInNotices", fleet: "TestTrafficSurvivesRedisFaults",
		onRedis: "TestAGapInNoticesIsReported TestAUserWithoutChannelsIsDeafAndWarnsTheFleet",
	},
	"A notice is lost without trace": {
		root: "TestLostNoticeIsMadeGoodWithinLocalTTL TestWaitersFinishWhenTheNoticeIsDropped " +
			"TestSuccessElsewhereEndsTheBackoffThoughItsNoticeIsLost",
	},
	"A record is corrupt or foreign": {fleet: "TestForeignDataIsRepairedByOneLoad", onMemcache: "TestOtherDataIsAMissAndIsReplaced"},
	"A value is too large, or not encodable": {
		root:  "TestValueThatIsTooLargeComesWithinTwoLoadTimes TestResultThatCannotBeSharedMakesNoConvoy",
		fleet: "TestValueOverTheLimitIsReturnedButNotShared",
	},
	"A value has too many tags": {root: "TestValueWhoseTagsCannotBeStoredIsReturnedAndNotKept"},
}

func TestEachRowOfWhatBreaksHasATest(t *testing.T) {
	_, table, _ := strings.Cut(read(t, "../../../docs/guarantees.md"), "| What breaks |")
	table, _, _ = strings.Cut(table, "\n\n")
	left := maps.Clone(backing)
	for _, row := range regexp.MustCompile(`(?m)^\| (.+?) \|`).FindAllStringSubmatch(table, -1) {
		if len(backing[row[1]]) == 0 {
			t.Errorf("no test is named for the row %q", row[1])
		}
		delete(left, row[1])
	}
	for row := range left {
		t.Errorf("the table has no row %q", row)
	}

	sources := map[string]string{}
	for row, tests := range backing {
		for dir, names := range tests {
			if sources[dir] == "" {
				sources[dir] = testSource(t, dir)
			}
			for name := range strings.FieldsSeq(names) {
				if !runs(sources[dir], name) {
					t.Errorf("the row %q names %s, which is no test in %s", row, name, dir)
				}
			}
		}
	}
}

func testSource(t *testing.T, dir string) string {
	var source strings.Builder
	paths, _ := filepath.Glob(filepath.Join("../../..", dir, "*_test.go"))
	for _, path := range paths {
		source.WriteString(read(t, path))
	}
	return source.String()
}

// runs reports whether name is a test, or a function in one of the lists that a suite runs.
func runs(source, name string) bool {
	listed := strings.HasPrefix(name, "Test") || strings.Contains(source, name+",")
	return listed && strings.Contains(source, "\nfunc "+name+"(t *testing.T")
}
