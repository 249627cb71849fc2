package herdless_test

import (
	"context"
	"errors"
	"hash/crc32"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store"
)

func freeze(replicas []*replica, frozen bool) {
	for _, r := range replicas {
		r.wire.frozen.Store(frozen)
	}
}

func (s *site) expectRate(most int) {
	s.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := mostInASecond(s.starts); got > most || got == 0 {
		s.Errorf("%d loads began in one second, want at most %d", got, most)
	}
}

func TestTheFirstInstanceBackFromAnOutageLeavesRoomForTheRest(t *testing.T) {
	for _, budget := range []herdless.BudgetConfig{{Loads: 12}, {Rate: 12}} {
		withSite(t, budget, 700*ms, func(s *site) {
			replicas := s.joinAll(4)
			time.Sleep(2 * time.Second)
			freeze(replicas, true)
			time.Sleep(3 * time.Second)
			for _, r := range replicas {
				r.keepBusy(12)
			}
			time.Sleep(2 * time.Second)
			freeze(replicas, false)
			if budget.Rate > 0 {
				time.Sleep(6 * time.Second)
				s.expectRate(12)
			} else {
				s.expect(6*time.Second, 12, 0.8)
			}
		})
	}
}

func TestMoreInstancesThanTheRateDoNotAllBeginAsTheyAreCutOff(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Rate: 2}, ms, func(s *site) {
		replicas := s.joinAll(30)
		time.Sleep(2 * time.Second)
		s.readOnly.Store(true)
		for _, r := range replicas {
			r.keepBusy(1)
		}
		time.Sleep(16 * time.Second)
		s.expectRate(15) // chance spreads them: 2 in the average second
		if s.count() < 25 {
			s.Errorf("%d loads", s.count())
		}
	})
}

func TestANewInstanceCountsTheFleetAtOnce(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Loads: 20}, ms, func(s *site) {
		s.joinAll(9)
		time.Sleep(4 * time.Second) // a new count begins
		late := s.join()
		time.Sleep(20 * ms)
		if got := late.budget.Stats().Instances; got < 9 {
			s.Errorf("it has counted %d instances", got)
		}
	})
}

func TestALostStepDoesNotKeepAPlaceFromTheFleet(t *testing.T) {
	for _, lose := range []string{"the reply that grants it", "the step that gives it back"} {
		withSite(t, herdless.BudgetConfig{Loads: 1}, 10*ms, func(s *site) {
			s.tune = func(c *config) { c.LeaseTTL = time.Hour }
			unlucky, other := s.join(), s.join()
			time.Sleep(100 * ms)
			synctest.Wait()
			var armed atomic.Bool
			unlucky.wire.apply = func(ctx context.Context, b store.Batch) ([]store.Result, error) {
				onLot := func(step store.Step) bool { return strings.Contains(step.Key, ":place:") }
				if !slices.ContainsFunc(b.Steps, onLot) || !armed.Swap(false) {
					return s.store.Apply(ctx, b)
				}
				if strings.Contains(lose, "reply") {
					_, _ = s.store.Apply(ctx, b)
				}
				<-ctx.Done()
				return nil, ctx.Err()
			}
			armed.Store(strings.Contains(lose, "reply"))
			get(within(s, 100*ms), unlucky.cache, "k")
			time.Sleep(50 * ms)
			armed.Store(!strings.Contains(lose, "reply"))
			if r := get(within(s, 2*time.Second), other.cache, "other"); r.err != nil {
				s.Errorf("with %s lost: %v", lose, r.err)
			}
		})
	}
}

func TestALongLoadElsewhereHoldsNobodyUp(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Loads: 8}, 20*ms, func(s *site) {
		for _, r := range s.joinAll(7) {
			go r.GetOrLoad(s.Context(), "slow", func(context.Context) (string, error) { //nolint:errcheck // it ends with the test
				<-s.Context().Done()
				return "", nil
			})
		}
		time.Sleep(3 * time.Second)
		s.join().keepBusy(1)
		quiet := s.join()
		for range 3 {
			time.Sleep(time.Second)
			if r := get(within(s, time.Second), quiet.cache, time.Now().String()); r.err != nil {
				s.Error(r.err)
			}
		}
	})
}

func TestAVeryShortLeaseTTLKeepsTheBudget(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Loads: 2}, 100*ms, func(s *site) {
		s.trip, s.tune = 0, func(c *config) { c.LeaseTTL = ms }
		for _, r := range s.joinAll(3) {
			r.keepBusy(2)
		}
		s.expect(2*time.Second, 2, 0.8)
	})
}

// onClock moves a site to a store whose clock can be set. It has no notices.
func (s *site) onClock() *wallClock {
	f := &clockedFleet{records: sharedRecords{byKey: map[string]store.Record{}}}
	s.store, s.notices = f.view(), false
	return &f.server
}

// To an instance, a sleep of its machine looks like a step forward of the store's clock.
func TestAnInstanceSoonNoticesThatItsLeasesRanOutEarly(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Loads: 4}, 50*ms, func(s *site) {
		clock := s.onClock()
		s.tune = func(c *config) { c.LeaseTTL = time.Minute }
		s.join().keepBusy(4)
		s.join().keepBusy(4)
		time.Sleep(time.Second)
		clock.step(time.Hour)
		time.Sleep(300 * ms)
		s.expect(2*time.Second, 4, 0.85)
	})
}

func TestAStepBackOfTheStoresClockRevivesNoLease(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Loads: 1}, 10*ms, func(s *site) {
		clock := s.onClock()
		replicas := s.joinAll(3)
		for _, r := range replicas {
			must(s, r.miss().err)
		}
		time.Sleep(5 * time.Second)
		clock.step(-time.Hour)
		for _, r := range replicas {
			must(s, get(within(s, time.Second), r.cache, "k").err)
		}
	})
}

// sharded is a store with a third of its records on a shard that can freeze.
type sharded struct {
	store.Store
	frozen atomic.Bool
}

func (s *sharded) hangs(key string) bool {
	return s.frozen.Load() && crc32.ChecksumIEEE([]byte(key))%3 == 0
}

func (s *sharded) Read(ctx context.Context, q store.Query) ([]store.Snapshot, error) {
	if slices.ContainsFunc(q.Keys, s.hangs) {
		<-ctx.Done()
	}
	return s.Store.Read(ctx, q)
}

func (s *sharded) Apply(ctx context.Context, b store.Batch) ([]store.Result, error) {
	all := len(b.Steps)
	b.Steps = slices.DeleteFunc(slices.Clone(b.Steps), func(step store.Step) bool { return s.hangs(step.Key) })
	results, err := s.Store.Apply(ctx, b)
	if len(b.Steps) < all {
		<-ctx.Done()
		return nil, errors.Join(err, ctx.Err())
	}
	return results, err
}

func TestAFrozenShardCutsTheFleetOff(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Loads: 12}, 100*ms, func(s *site) {
		shards := &sharded{Store: s.store}
		s.store, s.notices = shards, false
		for _, r := range s.joinAll(4) {
			r.keepBusy(12)
		}
		time.Sleep(2 * time.Second)
		shards.frozen.Store(true)
		time.Sleep(2 * time.Second)
		s.expect(6*time.Second, 12, 0.85)
		shards.frozen.Store(false)
		s.expect(4*time.Second, 12, 0.85)
	})
}

func TestLostRepliesDoNotSwellTheCountOfTheFleet(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		var losing atomic.Bool
		lossy := &wire{Store: s, apply: func(ctx context.Context, b store.Batch) ([]store.Result, error) {
			results, err := s.Apply(ctx, b)
			if losing.Load() {
				return nil, errors.New("the reply was lost")
			}
			return results, err
		}}
		b := openBudget(t, herdless.BudgetConfig{Store: lossy, Loads: 12})
		open(t, newOrigin(0).on(b, "test", nil))
		time.Sleep(time.Second)
		losing.Store(true)
		time.Sleep(10 * time.Second)
		losing.Store(false)
		time.Sleep(time.Second)
		equal(t, "Instances", b.Stats().Instances, 1)
	})
}

func TestAPauseReachesABudgetWithNoLimits(t *testing.T) {
	withSite(t, herdless.BudgetConfig{}, 10*ms, func(s *site) {
		s.join().keepBusy(1)
		time.Sleep(100 * ms)
		must(s, s.join().budget.Pause(s.Context(), 2*time.Second))
		time.Sleep(210 * ms)
		calls, _ := s.during(time.Second)
		equal(s, "calls in the pause", calls, 0)
	})
}
