package cli

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/format/budget"
	"github.com/herdless/herdless/store"
)

func budgetsAreListed(s site) {
	only := func(args ...string) outcome {
		return execute(s.Context(), append([]string{"leases", "--budgets", "--store", s.url, "--timeout", "30s"}, args...)...)
	}
	if _, lists := s.store.(store.LeaseLister); !lists {
		only().want(s.T, exitFailed, "memcached cannot list", "dashboard")
		return
	}
	only().want(s.T, exitOK, "No budget")
	only("--json").want(s.T, exitOK, "[]")

	b, err := herdless.NewBudget(herdless.BudgetConfig{Name: "db", Store: s.store, Loads: 2})
	if err != nil {
		s.Fatal(err)
	}
	finish := make(chan struct{})
	cache := s.instance(func(c *herdless.Config[string, string]) {
		c.Budget, c.LoadTimeout = b, time.Hour
		c.Load = func(context.Context, string) (string, error) { <-finish; return "", nil }
	})
	for i := range 5 {
		go func() { _, _ = cache.Get(s.Context(), strconv.Itoa(i)) }()
	}
	type listed struct {
		Name            string
		Places, Waiting int
		Instances       []struct {
			Places, Waiting int
			Held            float64 `json:"held_seconds"`
			Waited          float64 `json:"longest_wait_seconds"`
		}
	}
	var all []listed
	s.until("two run and three wait", func() bool {
		all = decodeOutput[[]listed](s.T, only("--json").want(s.T, exitOK))
		return len(all) == 1 && all[0].Places == 2 && all[0].Waiting == 3
	})
	if p := all[0].Instances[0]; all[0].Name != "db" || p.Places != 2 || p.Waiting != 3 || p.Held < 0 || p.Waited < 0.2 {
		s.Errorf("got %+v", all)
	}
	s.command("leases").want(s.T, exitOK, "KEY\n", "\n\nBudget db: places held 2,", "WAITED")
	if o := s.command("leases", "--json").want(s.T, exitOK); strings.Contains(o.stdout, "places") {
		s.Errorf("a budget is among the keys: %s", o.stdout)
	}

	if err := b.Pause(s.Context(), time.Hour); err != nil {
		s.Fatal(err)
	}
	only().want(s.T, exitOK, "Budget db:", "; paused for ")
	close(finish)
	if err := b.Close(s.Context()); err != nil {
		s.Fatal(err)
	}
	// The other tests of this store must not find the pause.
	site{s.T, s.url, budget.Cache, s.store}.command("invalidate", "--all").want(s.T, exitOK)
	only().want(s.T, exitOK, "No budget")
}

func TestABudgetsLeasesAreSummedByHolder(t *testing.T) {
	const name, hostile = budget.Name("db"), "b\x1b[2J\tc\n"
	now := time.Now()
	lease := func(record, holder string, token store.Token, age, left time.Duration) store.KeyLease {
		return store.KeyLease{Key: record, Now: now, Lease: store.Lease{Holder: holder, Token: token, Since: now.Add(-age), Deadline: now.Add(left)}}
	}
	parts := partsOf([]store.KeyLease{
		lease(name.Lot(budget.Places, 0), "a", budget.LotToken(2, 7), time.Minute, time.Second),
		lease(name.Lot(budget.Places, 1), "a", budget.LotToken(1, 7), time.Second, time.Second),
		lease(name.Lot(budget.Starts, 0), "a", budget.LotToken(5, 7), time.Second, time.Second),
		lease(name.Lot(budget.Places, 2), "a", budget.LotToken(1, 7), time.Hour, 0),
		lease(name.Lot(budget.Places, 3), "gone", budget.LotToken(1, 7), time.Hour, -time.Second),
		lease(name.Bid(budget.Places, 0), "bidder", budget.Bid{Standing: 3, Since: now}.Token(), time.Second, time.Second),
		lease(name.Wait(hostile), hostile, budget.Wait{Loads: 9, Longest: 2 * time.Second}.Token(), time.Second/2, time.Second),
		lease("other", "a", 1, time.Second, time.Second),
	})
	var out strings.Builder
	if err := (budgetUse{Name: "db", Instances: []part{parts[name]["a"], parts[name][hostile]}}).write(&out); err != nil {
		t.Fatal(err)
	}
	want := []string{
		"PLACES  STARTS  HELD  WAITING  WAITED  HOLDER",
		"3       5       1m0s  0        -       a",
		`0       0       -     9        2.5s    "b\x1b[2J\tc\n"`, "",
	}
	if got := strings.Split(out.String(), "\n")[1:]; len(parts) != 1 || len(parts[name]) != 2 || !slices.Equal(got, want) {
		t.Errorf("got %+v:\n%s", parts, &out)
	}
}
