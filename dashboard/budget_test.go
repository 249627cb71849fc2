package dashboard_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/dashboard"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store/memstore"
)

func newBudget(t *testing.T, cfg herdless.BudgetConfig) *herdless.Budget {
	t.Helper()
	b, err := herdless.NewBudget(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = b.Close(t.Context())
		synctest.Wait()
	})
	return b
}

// wrapped hides all of a cache but the dashboard's interface.
type wrapped struct{ dashboard.Cache }

func TestEachBudgetIsShownOnce(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		on := func(name string, b *herdless.Budget) *herdless.Cache[string, int] {
			return newCache(t, herdless.Config[string, int]{Name: name, Budget: b})
		}
		local := func(name string) *herdless.Budget { return newBudget(t, herdless.BudgetConfig{Name: name, Loads: 5}) }
		db, first, second, api := local("db"), local(""), local(""), local("api")
		r := look(t, dashboard.New(on("a", db), dashboard.WithHotKeys(on("b", db)), on("c", first), on("d", second), on("e", first),
			on("f", nil), wrapped{on("g", api)}, wrapped{on("h", api)}))
		var got []string
		for _, b := range r.Budgets {
			got = append(got, fmt.Sprint(b.Name, b.Caches))
		}
		if got := strings.Join(got, " "); got != "db[a b] unnamed[c e] unnamed#2[d] api[g h]" {
			t.Error(got)
		}
		if r.Caches[3].Budget != "unnamed#2" || r.Caches[5].Budget != "" || r.Status != "ok" {
			t.Errorf("%+v", r)
		}
	})
}

func TestAFullBudgetShowsWhoWaitsAndThenItsPause(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		budget := newBudget(t, herdless.BudgetConfig{Name: "db", Store: memstore.New(), Loads: 2})
		cache := newCache(t, herdless.Config[string, int]{Load: hang, Budget: budget})
		for key := range strings.SplitSeq("abcde", "") {
			herd(t, cache, key, 1)
		}
		h := dashboard.New(cache)
		r := look(t, h)
		if b := r.Budgets[0]; b.Places != 2 || b.Running != 2 || b.Waiting != 3 || b.LongestWait != 1 || b.Instances != 1 || b.Status != "warning" {
			t.Errorf("%+v", b)
		}
		const detail = "Budget db has 3 loads in line here, for up to 1.0s. This instance holds 2 of 2 places."
		if found := r.Caches[0].Findings; len(found) != 1 || found[0].Code != "budget_waiting" || found[0].Detail != detail {
			t.Errorf("%+v", found)
		}

		if err := budget.Pause(t.Context(), 31*time.Second); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		if found := look(t, h).Caches[0].Findings; len(found) != 1 || found[0].Code != "budget_paused" || !strings.Contains(found[0].Detail, "30.0s") {
			t.Errorf("%+v", found)
		}
		if page := serve(h, http.MethodGet, "/").Body.String(); !strings.Contains(page, "paused for 30.0s") {
			t.Error(page)
		}
	})
}

func TestALoadIsNotStuckForHavingWaitedItsTurn(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		budget := newBudget(t, herdless.BudgetConfig{Loads: 1})
		cache := newCache(t, herdless.Config[string, int]{Load: hang, Budget: budget})
		if err := budget.Pause(t.Context(), 10*time.Second); err != nil {
			t.Fatal(err)
		}
		herd(t, cache, "k", 1)
		time.Sleep(5 * time.Second)
		if f := cache.Flights(1)[0]; f.Queued != 5*time.Second {
			t.Errorf("in the queue: %+v", f)
		}
		time.Sleep(5 * time.Second)
		h := dashboard.New(cache)
		if f := look(t, h).Caches[0].Flights[0]; f.Phase != "loading" || f.Age != 11 || f.Stuck {
			t.Errorf("a second into its load: %+v", f)
		}
		time.Sleep(3 * time.Second)
		if f := look(t, h).Caches[0].Flights[0]; !f.Stuck {
			t.Errorf("four seconds into its load: %+v", f)
		}
	})
}
