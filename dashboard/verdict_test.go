package dashboard_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/dashboard"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memstore"
)

func TestAHerdIsProtected(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		cache := newCache(t, herdless.Config[string, int]{Load: func(context.Context, string) (int, error) {
			time.Sleep(100 * time.Millisecond)
			return 1, nil
		}})
		time.AfterFunc(time.Millisecond, func() { herd(t, cache, "k", 1200) })
		c := look(t, dashboard.New(cache)).Caches[0]
		f := c.Findings[0]
		if f.Code != "protected" || !strings.HasPrefix(f.Detail, "1,200 reads and 1 load ") || c.Recent.Prevented != 1199 {
			t.Errorf("%+v", c)
		}
	})
}

// refusesCommits grants leases and answers reads, but keeps no value.
type refusesCommits struct{ store.Store }

func (s refusesCommits) Apply(ctx context.Context, b store.Batch) ([]store.Result, error) {
	if b.Steps[0].Op == store.Commit {
		return nil, errors.New("out of memory")
	}
	return s.Store.Apply(ctx, b)
}

func TestAStoreThatRefusesEveryCommitIsCritical(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		cache := newCache(t, herdless.Config[string, int]{Name: "c", Load: instant[string], Store: refusesCommits{memstore.New()}})
		time.AfterFunc(time.Millisecond, func() {
			for key := range strings.SplitSeq("abcdefghij", "") {
				herd(t, cache, key, 10)
			}
		})
		found := look(t, dashboard.New(cache)).Caches[0].Findings
		if len(found) != 1 || found[0].Status != "critical" || found[0].Code != "store_errors" {
			t.Errorf("%+v", found)
		}
		// The manual's alert compares these two.
		if s := cache.Stats(); s.Loads != 10 || s.StoreErrors < s.Loads {
			t.Errorf("%d store errors for %d loads", s.StoreErrors, s.Loads)
		}
	})
}

func TestNamesTheStuckKeyAndItsHolder(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		cfg := herdless.Config[string, int]{Name: "c", Load: hang, Store: memstore.New()}
		holder, waiter := newCache(t, cfg), newCache(t, cfg)
		herd(t, holder, "older", 1)
		time.Sleep(time.Second)
		herd(t, holder, "busy", 5)
		synctest.Wait()
		herd(t, waiter, "busy", 40)
		h := dashboard.New(holder, waiter)
		if r := look(t, h); r.Status != "ok" {
			t.Errorf("after 2s: %+v", r)
		}

		time.Sleep(4 * time.Second)
		r := look(t, h)
		here, there := r.Caches[0].Findings[0], r.Caches[1].Findings[0]
		if here.Status != "critical" || here.Key != "busy" || !strings.Contains(here.Detail, "5 callers") {
			t.Errorf("on the holder: %+v", here)
		}
		f := r.Caches[1].Flights[0]
		if f.Phase != "waiting" || f.Waiters != 40 || f.Age != 5 || !f.Stuck || f.Holder == "" {
			t.Errorf("the waiter's flight: %+v", f)
		}
		if there.Key != "busy" || !strings.Contains(there.Detail, f.Holder) {
			t.Errorf("on the waiter: %+v", there)
		}
	})
}

func TestAFailingOriginShowsAndThenPasses(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		cache := newCache(t, herdless.Config[string, int]{Load: func(context.Context, string) (int, error) {
			return 0, errors.New("down")
		}})
		h := dashboard.New(cache)
		look(t, h)
		herd(t, cache, "k", 1)
		for second := 1; second <= 11; second++ {
			time.Sleep(time.Second)
			if f := look(t, h).Caches[0].Findings[0]; (f.Code == "load_errors") != (second <= 10) {
				t.Errorf("after %ds: %+v", second, f)
			}
		}
	})
}

func TestVerdicts(t *testing.T) {
	type stats = herdless.Stats
	type budget = herdless.BudgetStats
	ended := func(n uint64) herdless.Histogram { return herdless.Histogram{Count: n} }
	usually := func(d time.Duration) stats {
		return stats{LocalHits: 1, LoadTime: herdless.Histogram{Count: 9, Buckets: []herdless.Bucket{{UpTo: d / 2, Count: 1}, {UpTo: d, Count: 8}}}}
	}
	flight := func(cause herdless.Cause, phase herdless.Phase, waiters int) []herdless.Flight {
		return []herdless.Flight{{Key: "k", Cause: cause, Phase: phase, Waiters: waiters, Age: 10 * time.Second}}
	}
	loads := func(cause herdless.Cause) stats {
		return stats{Misses: 100, LoadCounts: []herdless.LoadCount{{Cause: cause, Count: 90}}}
	}
	for name, tc := range map[string]struct {
		before, after stats
		flights       []herdless.Flight
		want          string
	}{
		"nothing":                   {want: "ok idle"},
		"counters that went back":   {before: stats{Overloads: 5}, want: "ok idle"},
		"a rare failure":            {after: stats{LocalHits: 1, LoadErrors: 1, LoadTime: ended(1000)}, want: "ok protected"},
		"some failures":             {after: stats{LoadErrors: 10, LoadTime: ended(100)}, want: "warning load_errors"},
		"mostly failures":           {after: stats{LoadErrors: 60, LoadTime: ended(100)}, want: "critical load_errors"},
		"overload":                  {after: stats{Overloads: 1, WaitTimeouts: 1}, want: "critical overloaded, warning wait_timeouts"},
		"void results":              {after: stats{Voided: 20, LoadTime: ended(25)}, want: "warning void"},
		"a cold cache":              {after: loads(herdless.CauseMiss), want: "warning cold"},
		"a warm-up":                 {after: loads(herdless.CauseWarm), want: "ok protected"},
		"a stuck refresh":           {flights: flight(herdless.CauseEarly, "loading", 0), want: "warning stuck"},
		"a stuck warm-up":           {flights: flight(herdless.CauseWarm, "loading", 1), want: "warning stuck"},
		"a load slower than usual":  {after: usually(time.Second), flights: flight(herdless.CauseMiss, "loading", 1), want: "critical stuck, ok protected"},
		"a load as slow as usual":   {after: usually(10 * time.Second), flights: flight(herdless.CauseMiss, "loading", 1), want: "ok protected"},
		"a batch that gathers":      {after: stats{LocalHits: 1}, flights: flight(herdless.CauseMiss, "queued", 1), want: "ok protected"},
		"MaxLoads within a budget":  {after: stats{Queued: 1, Budget: &budget{Loads: 9}}, flights: flight(herdless.CauseMiss, "queued", 1), want: "warning queueing"},
		"a caller behind a budget":  {after: stats{Queued: 1, Budget: &budget{Rate: 0.01, Waiting: 1}}, flights: flight(herdless.CauseMiss, "queued", 1), want: "warning budget_waiting"},
		"a short wait for a budget": {after: stats{LocalHits: 1, Budget: &budget{Loads: 9, Waiting: 1, LongestWait: time.Millisecond}}, want: "ok protected"},
		"a budget that is cut off":  {after: stats{Budget: &budget{Loads: 9, CutOff: true, Paused: time.Second}}, want: "warning budget_cut_off, warning budget_paused"},
		"a queued caller":           {after: stats{Queued: 1}, flights: flight(herdless.CauseMiss, "queued", 1), want: "warning queueing"},
		"a queued refresh":          {after: stats{LocalHits: 1}, flights: flight(herdless.CauseAhead, "queued", 0), want: "ok protected"},
		"a store without notices":   {after: stats{HasStore: true, LocalHits: 1}, want: "ok protected"},
		"notices that stop":         {before: stats{HasStore: true, Listening: true}, after: stats{HasStore: true}, want: "warning notices_lost"},
		"a store that is down": {
			before: stats{HasStore: true, Listening: true}, after: stats{HasStore: true, StoreDown: true, StoreErrors: 3, Unsent: 2},
			want: "critical store_down, warning unsent",
		},
		"a value that was changed a while ago": {
			before: stats{HasStore: true, Changed: 1}, after: stats{HasStore: true, Changed: 1, LocalHits: 1},
			want: "warning changed, ok protected",
		},
		"reads without the store": {after: stats{LocalHits: 9, HasStore: true, StoreDown: true}, want: "critical store_down"},
		"a store in trouble": {
			after: stats{HasStore: true, StoreErrors: 1, Takeovers: 1, Unshared: 1, Overloads: 1},
			want:  "critical overloaded, warning store_errors, warning takeovers, warning unshared",
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				cache := &staged{stats: tc.before}
				h := dashboard.New(cache)
				look(t, h)
				time.Sleep(time.Second)
				cache.stats, cache.flights = tc.after, tc.flights
				var got []string
				for _, f := range look(t, h).Caches[0].Findings {
					got = append(got, f.Status+" "+f.Code)
				}
				if got := strings.Join(got, ", "); got != tc.want {
					t.Errorf("got %q, want %q", got, tc.want)
				}
			})
		})
	}
}
