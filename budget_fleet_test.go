package herdless_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memstore"
)

// timedOrigin also notes when each load began.
type timedOrigin struct {
	*origin
	starts []time.Time
}

func newTimedOrigin(delay time.Duration) *timedOrigin { return &timedOrigin{origin: newOrigin(delay)} }

func (o *timedOrigin) on(b *herdless.Budget, name string, s store.Store) config {
	cfg := o.origin.on(b, name, s)
	cfg.Load = func(ctx context.Context, key string) (string, error) {
		o.mu.Lock()
		o.starts = append(o.starts, time.Now())
		o.mu.Unlock()
		return o.load(ctx, key)
	}
	return cfg
}

// during returns the calls that begin in the next d, and the most at once.
func (o *origin) during(d time.Duration) (calls, peak int) {
	o.mu.Lock()
	before := o.calls
	o.peak = o.running
	o.mu.Unlock()
	time.Sleep(d)
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.calls - before, o.peak
}

// distant is a store some way off, which sends no notices.
type distant struct {
	store.Store
	trip     time.Duration
	readOnly *atomic.Bool
	records  *atomic.Int64 // read or written
}

func (d distant) Read(ctx context.Context, q store.Query) ([]store.Snapshot, error) {
	d.records.Add(int64(len(q.Keys)))
	time.Sleep(d.trip / 2)
	defer time.Sleep(d.trip / 2)
	return d.Store.Read(ctx, q)
}

func (d distant) Apply(ctx context.Context, b store.Batch) ([]store.Result, error) {
	d.records.Add(int64(len(b.Steps)))
	time.Sleep(d.trip / 2)
	defer time.Sleep(d.trip / 2)
	if d.readOnly.Load() {
		return nil, errors.New("read only")
	}
	return d.Store.Apply(ctx, b)
}

// site is a fleet on one budget. Its caches have no store, so all traffic is the budget's.
type site struct {
	*testing.T
	*timedOrigin
	budget   herdless.BudgetConfig
	store    store.Store
	trip     time.Duration
	notices  bool
	tune     func(*config) // if set, it changes the config of each cache that joins
	readOnly atomic.Bool
	records  atomic.Int64
	keys     atomic.Int64
}

type replica struct {
	*cache
	site   *site
	budget *herdless.Budget
	wire   *wire
	loads  atomic.Int64
}

// withSite runs a test with notices, and with none.
func withSite(t *testing.T, budget herdless.BudgetConfig, delay time.Duration, test func(*site)) {
	for name, notices := range map[string]bool{"notices": true, "polling": false} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				t.Cleanup(func() { time.Sleep(time.Second) }) // for the calls on their way
				test(&site{T: t, timedOrigin: newTimedOrigin(delay), budget: budget, store: memstore.New(), trip: ms, notices: notices})
			})
		})
	}
}

func (s *site) join() *replica {
	r := &replica{site: s, wire: &wire{Store: s.store}}
	far, cfg := distant{r.wire, s.trip, &s.readOnly, &s.records}, s.budget
	cfg.Store = far
	if s.notices {
		cfg.Store = struct {
			distant
			store.Notifier
		}{far, r.wire}
	}
	r.budget = openBudget(s, cfg)
	c := s.on(r.budget, "test", nil)
	c.MaxWait, c.StoreTimeout, c.MaxLoads = time.Hour, max(250*ms, 2*s.trip), herdless.Off
	if s.tune != nil {
		s.tune(&c)
	}
	r.cache = open(s, c)
	return r
}

func (s *site) joinAll(n int) []*replica {
	replicas := make([]*replica, n)
	for i := range replicas {
		replicas[i] = s.join()
	}
	return replicas
}

// miss reads a key that nobody has read.
func (r *replica) miss() reply {
	return get(r.site.Context(), r.cache, fmt.Sprint(r.site.keys.Add(1)))
}

// keepBusy has that many callers miss, one key after another, until the cache closes.
func (r *replica) keepBusy(callers int) *replica {
	for range callers {
		go func() {
			for r.miss().err == nil {
				r.loads.Add(1)
			}
		}()
	}
	return r
}

// kill stops a replica with no word to the store.
func (r *replica) kill() {
	r.wire.frozen.Store(true)
	_ = r.Close(within(r.site, 0))
	_ = r.budget.Close(within(r.site, 0))
}

// expect checks the next d: no more than most at once, and that share of the ideal.
func (s *site) expect(d time.Duration, most int, share float64) {
	s.Helper()
	calls, peak := s.during(d)
	ideal := float64(most) * float64(d) / float64(s.delay)
	if peak > most || float64(calls) < share*ideal {
		s.Errorf("%d calls, %d at once; the ideal is %.0f, %d at once", calls, peak, ideal, most)
	}
}

func TestAFleetUsesItsBudgetAndNoMore(t *testing.T) {
	for _, tt := range []struct{ instances, busy, callers, loads int }{
		{30, 30, 5, 20}, {30, 1, 40, 20}, {3, 3, 20, 20}, {6, 6, 2, 1}, {2, 1, 1150, 1100},
	} {
		t.Run(fmt.Sprint(tt), func(t *testing.T) {
			delay := max(40*ms, time.Duration(tt.loads)*ms)
			withSite(t, herdless.BudgetConfig{Loads: tt.loads}, delay, func(s *site) {
				busy := s.joinAll(tt.instances)[:tt.busy]
				for _, r := range busy {
					r.keepBusy(tt.callers)
				}
				s.expect(3*time.Second, tt.loads, 0.85)
				fair := s.count() / tt.busy
				least := fair / 3
				if tt.busy > tt.loads { // they take turns, and the time is that of only a few
					least = max(fair/10, 1)
				}
				for i, r := range busy {
					if int(r.loads.Load()) < least {
						s.Errorf("instance %d made %d loads; an equal share is %d", i, r.loads.Load(), fair)
					}
				}
			})
		})
	}
}

func TestASecondInstanceGetsItsShareWithinASecond(t *testing.T) {
	for _, loads := range []int{2, 20, 100} {
		withSite(t, herdless.BudgetConfig{Loads: loads}, 100*ms, func(s *site) {
			s.join().keepBusy(2 * loads)
			second := s.join()
			time.Sleep(time.Second)
			second.keepBusy(2 * loads)
			s.expect(time.Second, loads, 0.8)
			if got := second.budget.Stats().Running; got < loads/2 {
				s.Errorf("it runs %d of %d loads", got, loads)
			}
		})
	}
}

func TestALoneMissIsNotStarvedByABusyFleet(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Loads: 10, Rate: 100}, 50*ms, func(s *site) {
		for _, r := range s.joinAll(5) {
			r.keepBusy(10)
		}
		quiet := s.join()
		for range 3 {
			time.Sleep(700 * ms)
			if r := quiet.miss(); r.err != nil || r.took > 1500*ms {
				s.Errorf("it took %v: %v", r.took, r.err)
			}
		}
	})
}

func TestManyQuietInstancesShareAFewPlaces(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Loads: 4}, 10*ms, func(s *site) {
		replicas := s.joinAll(40)
		var total time.Duration
		for i := range 200 {
			time.Sleep(10 * ms)
			total += replicas[i%len(replicas)].miss().took
		}
		if total/200 > 25*ms {
			s.Errorf("a miss took %v on average", total/200)
		}
	})
}

func TestAFleetKeepsToItsRateAsInstancesComeAndGo(t *testing.T) {
	for _, budget := range []herdless.BudgetConfig{{Rate: 10}, {Rate: 10, Loads: 3}} {
		withSite(t, budget, 20*ms, func(s *site) {
			replicas := s.joinAll(15)
			for _, r := range replicas {
				r.keepBusy(3)
			}
			calls, _ := s.during(11 * time.Second)
			if calls < 85 {
				s.Errorf("%d loads in 11s", calls)
			}
			for i, r := range replicas {
				if i%2 == 0 {
					r.kill()
				} else {
					must(s, r.Close(s.Context()))
					must(s, r.budget.Close(s.Context()))
				}
				s.join().keepBusy(3)
				time.Sleep(370 * ms)
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			equal(s, "most in a second", mostInASecond(s.starts), 10)
		})
	}
}

func TestTheFleetGetsBackWhatAnInstanceHad(t *testing.T) {
	for _, budget := range []herdless.BudgetConfig{{Loads: 10}, {Rate: 10}} {
		withSite(t, budget, 50*ms, func(s *site) {
			has := func(r *replica) int { return r.budget.Stats().Places + r.budget.Stats().Starts }
			survivor, dying, leaving := s.join().keepBusy(20), s.join().keepBusy(20), s.join().keepBusy(20)
			time.Sleep(3 * time.Second)
			must(s, leaving.Close(s.Context()))
			must(s, leaving.budget.Close(s.Context()))
			// A start has to cool. At any one moment, a lot may be changing hands.
			most := 0
			for range 500 + 110*int(budget.Rate) {
				time.Sleep(ms)
				synctest.Wait()
				most = max(most, has(survivor)+has(dying))
			}
			equal(s, "held after a Close", most, 10)
			dying.kill()
			time.Sleep(2200 * ms)
			equal(s, "held after a death", has(survivor), 10)
		})
	}
}

func TestAnInstanceThatIsCutOffKeepsToItsShare(t *testing.T) {
	for _, tt := range []struct {
		instances, loads, most int
		readOnly               bool
	}{{4, 20, 20, false}, {4, 20, 20, true}, {3, 20, 18, false}, {6, 2, 6, false}} {
		withSite(t, herdless.BudgetConfig{Loads: tt.loads}, 100*ms, func(s *site) {
			replicas := s.joinAll(tt.instances)
			replicas[0].keepBusy(30)
			time.Sleep(2 * time.Second)
			breakStore := func(broken bool) {
				s.readOnly.Store(broken && tt.readOnly)
				for _, r := range replicas {
					r.wire.frozen.Store(broken && !tt.readOnly)
				}
			}
			breakStore(true)
			time.Sleep(3 * time.Second)
			for _, r := range replicas {
				if stats := r.keepBusy(30).budget.Stats(); !stats.CutOff || stats.Instances != tt.instances {
					s.Errorf("stats = %+v", stats)
				}
			}
			s.expect(3*time.Second, tt.most, 0.95)
			breakStore(false)
			time.Sleep(4 * time.Second)
			s.expect(time.Second, tt.loads, 0.85)
		})
	}
}

func TestInstancesThatAreCutOffShareTheRate(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Rate: 10}, ms, func(s *site) {
		replicas := s.joinAll(4)
		time.Sleep(2 * time.Second)
		for _, r := range replicas {
			r.wire.frozen.Store(true)
			r.keepBusy(5)
		}
		calls, _ := s.during(10 * time.Second)
		s.mu.Lock()
		defer s.mu.Unlock()
		if most := mostInASecond(s.starts); most > 10 || calls < 65 {
			s.Errorf("%d loads in 10s, and %d in one second", calls, most)
		}
	})
}

func TestAnInstanceThatNeverSawTheFleetRunsOneLoadAtATime(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Loads: 20}, 100*ms, func(s *site) {
		s.readOnly.Store(true)
		s.join().keepBusy(5)
		s.expect(3*time.Second, 1, 0.9)
	})
}

func TestInstancesThatDisagreeStayWithinTheLargestLimit(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Loads: 5}, 50*ms, func(s *site) {
		s.join().keepBusy(20)
		s.budget.Loads = 12
		s.join().keepBusy(20)
		s.expect(3*time.Second, 12, 0.85)
	})
}

func TestABudgetWorksOverALinkAsSlowAsItsLeases(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Loads: 6, Rate: 100}, 500*ms, func(s *site) {
		s.trip = time.Second
		s.join().keepBusy(10)
		s.join().keepBusy(10)
		time.Sleep(15 * time.Second)
		s.expect(20*time.Second, 6, 0.85)
	})
}

func TestAPauseReachesTheFleet(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Loads: 4}, 10*ms, func(s *site) {
		busy, idle := s.join().keepBusy(4), s.join()
		time.Sleep(time.Second)
		tool := openBudget(s, herdless.BudgetConfig{Store: s.store})
		must(s, tool.Pause(s.Context(), 3*time.Second))
		late := s.join()
		var wg sync.WaitGroup
		wg.Go(func() { idle.miss() })
		wg.Go(func() { late.miss() })
		heard := 210 * ms
		if s.notices {
			heard = 10 * ms
		}
		time.Sleep(heard)
		calls, _ := s.during(3*time.Second - heard - ms)
		equal(s, "calls in the pause", calls, 0)
		s.expect(2*time.Second, 4, 0.8)
		wg.Wait()

		busy.wire.frozen.Store(true)
		is(s, busy.budget.Pause(s.Context(), time.Minute), herdless.ErrStoreUnavailable)
		if busy.budget.Stats().Paused == 0 {
			s.Error("the instance itself has not paused")
		}
	})
}

func TestNestedCachesFinishOnAFleetsBudgetOfOne(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(10 * ms)
		var wg sync.WaitGroup
		for i := range 5 {
			b := openBudget(t, herdless.BudgetConfig{Store: s, Loads: 1})
			inner := open(t, o.on(b, "inner", s))
			cfg := o.on(b, "outer", s)
			cfg.Load = func(ctx context.Context, key string) (string, error) {
				_, shared, _ := strings.Cut(key, "/")
				if _, err := inner.Get(ctx, shared); err != nil {
					return "", err
				}
				return o.load(ctx, key)
			}
			outer := open(t, cfg)
			wg.Go(func() { getAll(t, outer, numbered(fmt.Sprint(i, "/"), 30)) })
		}
		wg.Wait()
		equal(t, "calls", o.count(), 6*30)
		equal(t, "peak", o.peak, 1)
	})
}

func TestASteadyLoadCostsNoRoundTrips(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Loads: 1000, Rate: 100_000}, 10*ms, func(s *site) {
		r := s.join().keepBusy(8)
		time.Sleep(2 * time.Second)
		waits, calls := r.budget.Stats().Waits, r.wire.calls.Load()
		time.Sleep(2 * time.Second)
		equal(s, "waits", r.budget.Stats().Waits, waits)
		if calls = r.wire.calls.Load() - calls; calls > 40 {
			s.Errorf("1,600 loads made %d calls of the store", calls)
		}
	})
}

func TestABudgetsTrafficGrowsNoFasterThanTheFleet(t *testing.T) {
	withSite(t, herdless.BudgetConfig{Loads: 5}, 100*ms, func(s *site) {
		traffic := func(more int) int64 {
			for _, r := range s.joinAll(more) {
				r.keepBusy(2)
			}
			time.Sleep(time.Second)
			before := s.records.Load()
			time.Sleep(3 * time.Second)
			return s.records.Load() - before
		}
		if small, large := traffic(10), traffic(90); large > 10*small {
			s.Errorf("10 instances touched %d records, and 100 touched %d", small, large)
		}
	})
}
