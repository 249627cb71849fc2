package herdless_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memstore"
)

func mentions(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.HasPrefix(err.Error(), "herdless:") || !strings.Contains(err.Error(), text) {
		t.Errorf("error = %v, want one that mentions %s", err, text)
	}
}

func TestNewNamesTheBadField(t *testing.T) {
	const off = herdless.Off
	type (
		ahead  = herdless.RefreshAhead[string]
		filter = herdless.Filter[string]
	)
	weigh := func(string, string) int64 { return 1 }
	for _, tc := range []struct {
		field string
		cfg   config
	}{
		{"TTL", config{TTL: off}},
		{"Name", config{Store: memstore.New()}},
		{"Name", config{Name: "a b"}},
		{"Name", config{Name: strings.Repeat("a", 65)}},
		{"Version", config{Version: strings.Repeat("a", 201)}},
		{"StaleWhileRevalidate", config{StaleWhileRevalidate: off}},
		{"StaleIfError", config{StaleIfError: off}},
		{"StaleWait", config{StaleWait: -2}},
		{"NotFoundTTL", config{NotFoundTTL: -2}},
		{"Jitter", config{Jitter: 1}},
		{"Jitter", config{Jitter: math.NaN()}},
		{"Beta", config{Beta: math.Inf(1)}},
		{"Beta", config{Beta: -0.5}},
		{"MaxEntries", config{MaxEntries: off}},
		{"MaxWeight", config{MaxWeight: 1}},
		{"MaxWeight", config{MaxWeight: 1, MaxEntries: 1, Weigh: weigh}},
		{"Weigh", config{Weigh: weigh}},
		{"MaxLoads", config{MaxLoads: -2}},
		{"MaxBatch", config{MaxBatch: off}},
		{"BatchWait must not", config{BatchWait: off, LoadMany: newOrigin(0).loadMany}},
		{"BatchWait needs LoadMany", config{BatchWait: ms, Load: newOrigin(0).load}},
		{"BatchWait cannot", config{BatchWait: ms, LoadMany: newOrigin(0).loadMany, Context: herdless.KeepValues()}},
		{"LocalTTL", config{LocalTTL: -2}},
		{"LeaseTTL", config{LeaseTTL: off}},
		{"LoadTimeout", config{LoadTimeout: off}},
		{"MaxWait", config{MaxWait: off}},
		{"StoreTimeout", config{StoreTimeout: off}},
		{"OnWaitTimeout", config{OnWaitTimeout: 3}},
		{"OnStoreDown", config{OnStoreDown: off}},
		{"RefreshAhead needs", config{RefreshAhead: &ahead{}}},
		{"RefreshAhead.Before", config{RefreshAhead: &ahead{Before: time.Hour}}},
		{"RefreshAhead.MinReads", config{RefreshAhead: &ahead{MinReads: off}}},
		{"RefreshAhead.Always", config{Load: newOrigin(0).load, RefreshAhead: &ahead{Always: []string{strings.Repeat("k", 9000)}}}},
		{"Filter.Keys", config{Filter: &filter{}}},
		{"Filter.Capacity", config{Filter: &filter{}}},
		{"Filter.FalsePositiveRate", config{Filter: &filter{FalsePositiveRate: 1}}},
		{"Filter.Rebuild", config{Filter: &filter{Rebuild: off}}},
	} {
		if tc.cfg.TTL == 0 {
			tc.cfg.TTL = time.Minute
		}
		_, err := herdless.New(tc.cfg)
		mentions(t, err, "Config."+tc.field)
	}
}

func newError[K comparable, V any](s store.Store) error {
	c, err := herdless.New(herdless.Config[K, V]{Name: "test", TTL: time.Minute, Store: s})
	if err != nil {
		return err
	}
	return c.Close(context.Background())
}

func TestNewRefusesTypesThatAStoreCannotCarry(t *testing.T) {
	s := memstore.New()
	mentions(t, newError[float64, int](s), "key type")
	mentions(t, newError[string, chan int](s), "Config.Codec")
	must(t, newError[float64, int](nil))
	must(t, newError[string, chan int](nil))
}

func TestBadKeysTagsAndOptionsGetAClearErrorAndLoseNothing(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		c, longest := open(t, newOrigin(0).config(s)), strings.Repeat("k", 8<<10)
		get(t.Context(), c, longest).is(t, longest+"#1", 0)
		mentions(t, get(t.Context(), c, longest+"k").err, "8193 bytes")

		get(t.Context(), c, "k")
		mentions(t, c.Set(t.Context(), "k", "v", herdless.WithTags(numbered("t", 1025)...)), "1025 tags")
		mentions(t, c.Set(t.Context(), "k", "v", herdless.WithTags(longest+"t")), "8193 bytes")
		mentions(t, c.Set(t.Context(), "k", "v", herdless.WithTTL(0)), "WithTTL")
		mentions(t, c.InvalidateTags(t.Context(), longest+"t"), "8193 bytes")
		get(t.Context(), c, "k").is(t, "k#1", 0)
		mentions(t, c.Invalidate(t.Context(), longest+"k", "k"), "8193 bytes")
		get(t.Context(), c, "k").is(t, "k#2", 0)
	})
}

func TestKeyThatIsNotEqualToItselfIsRefused(t *testing.T) {
	c := open(t, herdless.Config[float64, int]{TTL: time.Minute})
	mentions(t, c.Set(t.Context(), math.NaN(), 1), "NaN")
}

func TestStructKeysKeepApartAndHearNotices(t *testing.T) {
	type key struct {
		time.Time // whose MarshalText knows nothing of the rest
		a, b      string
	}
	withStore(t, func(t *testing.T, s store.Store) {
		day := time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)
		cfg := herdless.Config[key, int]{Name: "test", TTL: time.Minute, Store: s}
		a, b := open(t, cfg), open(t, cfg)
		keys := []key{{day, "x,y", "z"}, {day, "x", "y,z"}, {day, `x","y`, "z"}, {day, "\xff", ""}, {day, "\xfe", ""}}
		for round := range 2 {
			for i, k := range keys {
				must(t, a.Set(t.Context(), k, 10*round+i))
			}
			for i, k := range keys {
				v, err := b.Get(t.Context(), k)
				must(t, err)
				equal(t, "value", v, 10*round+i)
			}
		}
	})
}

func TestLocalHitAllocatesNothing(t *testing.T) {
	for _, s := range []store.Store{nil, memstore.New()} {
		cfg := tagged(newOrigin(0).config(s))
		cfg.TTL, cfg.LocalTTL, cfg.Beta = time.Hour, time.Hour, 1
		cfg.RefreshAhead = &herdless.RefreshAhead[string]{}
		c, ctx := open(t, cfg), t.Context()
		load := func(context.Context) (string, error) { return "v", nil }
		for range 3 {
			get(ctx, c, "k")
		}
		for name, hit := range map[string]func(){
			"Get":       func() { _, _ = c.Get(ctx, "k") },
			"GetEntry":  func() { _, _ = c.GetEntry(ctx, "k") },
			"GetOrLoad": func() { _, _ = c.GetOrLoad(ctx, "k", load, herdless.WithTTL(time.Hour), herdless.WithTags("t")) },
			"Peek":      func() { _, _, _ = c.Peek(ctx, "k") }, // the path of a hit that has something to check
		} {
			equal(t, "allocations of "+name, testing.AllocsPerRun(2000, hit), 0)
		}
	}
}
