package herdless_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/big"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store/memstore"
)

// codecConfig has a store of its own, and logs to the buffer.
func codecConfig[V any](load func(int) V) (herdless.Config[int, V], *bytes.Buffer) {
	log := &bytes.Buffer{}
	return herdless.Config[int, V]{
		Name: "test", TTL: time.Hour, Beta: herdless.Off, Store: memstore.New(), Logger: slog.New(slog.NewTextHandler(log, nil)),
		Load: func(_ context.Context, key int) (V, error) { return load(key), nil },
	}, log
}

// crossing is what became of a value that one instance loaded and another read.
type crossing[V any] struct {
	got     V
	changed uint64
	log     string
}

func cross[V any](t *testing.T, value V, codec herdless.Codec[V]) (c crossing[V]) {
	t.Helper()
	bubble.Test(t, func(t *testing.T) {
		cfg, log := codecConfig(func(int) V { return value })
		cfg.Codec = codec
		loader, reader := open(t, cfg), open(t, cfg)
		_, err := loader.Get(t.Context(), 1)
		must(t, err)
		synctest.Wait()
		entry, err := reader.GetEntry(t.Context(), 1)
		must(t, err)
		equal(t, "the reader's source", entry.Source, herdless.FromStore)
		c = crossing[V]{entry.Value, loader.Stats().Changed, log.String()}
	})
	return c
}

type pointerPrice struct{ cents int64 }

func (p *pointerPrice) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]int64{"cents": p.cents})
}

func (p *pointerPrice) UnmarshalJSON(data []byte) error {
	var m map[string]int64
	err := json.Unmarshal(data, &m)
	p.cents = m["cents"]
	return err
}

func TestPointerMarshalersGiveTheSameValueEverywhere(t *testing.T) {
	type order struct {
		Price  pointerPrice
		Total  big.Int
		Pair   [2]pointerPrice
		ByName map[string]pointerPrice
	}
	huge := *new(big.Int).Lsh(big.NewInt(1), 100)
	want := order{pointerPrice{1}, huge, [2]pointerPrice{{2}, {3}}, map[string]pointerPrice{"a": {4}}}
	c := cross(t, want, nil)
	equal(t, "the order", fmt.Sprint(c.got), fmt.Sprint(want))
	equal(t, "the log", c.log, "")
	equal(t, "a price", cross(t, pointerPrice{5}, nil).got, pointerPrice{5})
	equal(t, "a price under JSON", cross(t, pointerPrice{5}, herdless.JSON[pointerPrice]()).got, pointerPrice{5})
}

type hiddenCents struct {
	SKU   string
	cents int64
}

func isReported[V any](t *testing.T, value V, field string) {
	t.Helper()
	c := cross(t, value, nil)
	equal(t, "changed", c.changed, 1)
	for _, want := range []string{"level=ERROR", "cache=test", "Config.Codec", field} {
		if !strings.Contains(c.log, want) {
			t.Errorf("the log lacks %q: %s", want, c.log)
		}
	}
	if strings.Contains(c.log, "secret") {
		t.Errorf("the log has the value: %s", c.log)
	}
}

func TestAValueThatJSONChangesIsSharedAndReported(t *testing.T) {
	type (
		Buyer  struct{ ID int }
		Seller struct{ ID int }
		sale   struct {
			Buyer
			Seller
		}
		login struct {
			User  string
			Token string `json:"-"`
		}
		event struct{ Attrs map[string]any }
	)
	isReported(t, hiddenCents{"secret", 199}, "hiddenCents.cents")
	isReported(t, &login{"ann", "secret"}, "login.Token")
	isReported(t, sale{Buyer{1}, Seller{2}}, "sale.Seller.ID")
	isReported(t, event{map[string]any{"secret": 1<<62 + 1}}, "event.Attrs[*]")
}

func TestAChosenCodecIsNotChecked(t *testing.T) {
	c := cross(t, hiddenCents{"a", 199}, herdless.JSON[hiddenCents]())
	equal(t, "the crossing", c, crossing[hiddenCents]{got: hiddenCents{SKU: "a"}})
	equal(t, "an interface", cross[any](t, 1, herdless.JSON[any]()).got, any(1.0))
	equal(t, "nil", cross(t, nil, herdless.JSON[any]()).got, nil)
}

func TestJSONEncodesStringsAndBytesToo(t *testing.T) {
	text, err := herdless.JSON[string]().Marshal("hi")
	must(t, err)
	blob, err := herdless.JSON[[]byte]().Marshal([]byte("hi"))
	must(t, err)
	equal(t, "encoded", string(text)+string(blob), `"hi""aGk="`)
}

func TestStringsAndBytesCrossAsTheyAre(t *testing.T) {
	for _, s := range []string{"", "\xff\x00<", "null"} {
		equal(t, "a string", cross(t, s, nil).got, s)
		got := cross(t, []byte(s), nil).got
		equal(t, "bytes", string(got), s)
		equal(t, "the capacity that callers' appends would share", cap(got), len(got))
	}
	equal(t, "the length of nil", len(cross[[]byte](t, nil, nil).got), 0)
}

func TestBytesDoNotAliasTheStore(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		cfg, _ := codecConfig(func(int) []byte { return []byte("abc") })
		for range 3 {
			got, err := open(t, cfg).Get(t.Context(), 1)
			must(t, err)
			equal(t, "the value", string(got), "abc")
			clear(got)
		}
	})
}

// decodeHook is called by each decoding of a hookedValue.
var decodeHook func()

type hookedValue struct{ N int }

func (h *hookedValue) UnmarshalJSON(data []byte) error {
	decodeHook()
	type plain hookedValue
	return json.Unmarshal(data, (*plain)(h))
}

func openHooked(t *testing.T, hook func()) (*herdless.Cache[int, hookedValue], *bytes.Buffer) {
	decodeHook = hook
	cfg, log := codecConfig(func(key int) hookedValue { return hookedValue{key} })
	return open(t, cfg), log
}

// loadEach lets each check go as far as it can before the next load.
func loadEach[V any](t *testing.T, c *herdless.Cache[int, V], from, to int) {
	t.Helper()
	for key := from; key < to; key++ {
		_, err := c.Get(t.Context(), key)
		must(t, err)
		synctest.Wait()
	}
}

func TestChecksRunOneAtATimeBehindTheCallersAndEndWithClose(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var begun atomic.Int64
		c, _ := openHooked(t, func() { begun.Add(1); time.Sleep(time.Second) })
		began := time.Now()
		loadEach(t, c, 0, 300)
		equal(t, "the callers' wait", time.Since(began), 0)
		must(t, c.Close(t.Context()))
		equal(t, "Close's wait", time.Since(began), time.Second)
		time.Sleep(time.Minute)
		equal(t, "checks", begun.Load(), 1)
	})
}

func TestAStuckCheckDoesNotHoldCloseBeyondItsDeadline(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		c, _ := openHooked(t, func() { <-release })
		loadEach(t, c, 0, 1)
		began := time.Now()
		must(t, c.Close(within(t, time.Second)))
		equal(t, "Close's wait", time.Since(began), time.Second)
	})
}

func TestChecksSurviveAPanicOrGoexit(t *testing.T) {
	for _, hook := range []func(){func() { panic("secret") }, runtime.Goexit} {
		bubble.Test(t, func(t *testing.T) {
			c, log := openHooked(t, hook)
			loadEach(t, c, 0, 3)
			equal(t, "changed", c.Stats().Changed, 3)
			if text := log.String(); !strings.Contains(text, "does not decode") || strings.Contains(text, "secret") {
				t.Errorf("the log: %s", text)
			}
		})
	}
}

func TestTheSampleIsBoundedAndNeverStops(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var checks atomic.Int64
		c, _ := openHooked(t, func() { checks.Add(1) })
		loadEach(t, c, 0, 1000)
		equal(t, "checks of a burst", checks.Swap(0), 115)
		time.Sleep(time.Second)
		loadEach(t, c, 1000, 1030)
		equal(t, "checks a second later", checks.Load(), 10)
	})
}

func TestAFieldThatIsSeldomSetIsFoundInABatch(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		cfg, _ := codecConfig(func(key int) hiddenCents { return hiddenCents{"a", int64(key / 49)} })
		c := open(t, cfg)
		keys := make([]int, 50)
		for i := range keys {
			keys[i] = i
		}
		_, err := c.GetMany(t.Context(), keys)
		must(t, err)
		synctest.Wait()
		equal(t, "changed", c.Stats().Changed, 1)
	})
}

// The race detector is the judge of this test, besides its count.
func TestACheckDoesNotTouchTheValueOnceCallersHaveIt(t *testing.T) {
	type counted struct {
		sync.Mutex
		Hits map[int]int
		Last big.Int
		memo map[int]int
	}
	bubble.Test(t, func(t *testing.T) {
		cfg, _ := codecConfig(func(int) *counted {
			return &counted{Hits: map[int]int{0: 0}, Last: *big.NewInt(7), memo: map[int]int{}}
		})
		c := open(t, cfg)
		for key := range 50 {
			v, err := c.Get(t.Context(), key)
			must(t, err)
			v.Lock()
			v.Hits[key]++
			v.memo[key]++
			v.Last.SetInt64(int64(key))
			v.Unlock()
		}
		synctest.Wait()
		equal(t, "changed", c.Stats().Changed, 0)
	})
}
