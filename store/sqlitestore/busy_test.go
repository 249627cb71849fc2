package sqlitestore_test

// A file that is busy or stuck. These tests are not parallel, as each keeps the
// machine busy. HERDLESS_FULL_SIZE runs them at their full sizes.

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/herdless/herdless"
	coord "github.com/herdless/herdless/internal/coord/patience"
	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
)

func sized[T any](quick, full T) T {
	if os.Getenv("HERDLESS_FULL_SIZE") != "" {
		return full
	}
	return quick
}

// counting returns a cache that counts the keys it loads. timeout is the StoreTimeout of a quick run.
func counting(t *testing.T, path string, timeout time.Duration, loads *atomic.Int64) *herdless.Cache[int, string] {
	c, err := herdless.New(herdless.Config[int, string]{
		Name: "busy", Store: open(t, path), TTL: time.Hour, MaxEntries: 200_000, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		// The race detector makes SQLite dozens of times slower.
		StoreTimeout: sized(timeout, 0), MaxStoreWait: sized(time.Minute, 0), LeaseTTL: sized(20*time.Second, 0),
		LoadMany: func(_ context.Context, keys []int) (map[int]string, error) {
			loads.Add(int64(len(keys)))
			time.Sleep(20 * time.Millisecond)
			values := map[int]string{}
			for _, key := range keys {
				values[key] = strconv.Itoa(key)
			}
			return values, nil
		},
	})
	must(t, err)
	t.Cleanup(func() { must(t, c.Close(context.Background())) })
	return c
}

func TestAWideBatchIsNotLoadedAgain(t *testing.T) {
	keys := make([]int, sized(1100, 10_000))
	for i := range keys {
		keys[i] = i
	}
	check := func(scale int) error {
		var loads atomic.Int64
		path := tempPath(t)
		for range 2 {
			c := counting(t, path, time.Duration(scale)*time.Second, &loads)
			_, err := c.GetMany(t.Context(), keys)
			must(t, err)
			t.Logf("%d loads and %d store errors", loads.Load(), c.Stats().StoreErrors)
		}
		if loads.Load() != int64(len(keys)) {
			return fmt.Errorf("want %d loads", len(keys))
		}
		return nil
	}
	if sized(false, true) {
		must(t, check(1))
	} else {
		testserver.Stretch(t, check)
	}
}

func TestManyLoadsInSeveralProcessesAreShared(t *testing.T) {
	keys := sized(100, 500)
	if path := os.Getenv(childPath); path != "" {
		var loads atomic.Int64
		c := counting(t, path, 15*time.Second, &loads) // a busy machine may stop the process that has the lock
		fmt.Println("ready")
		_, _ = io.ReadAll(os.Stdin) // until the parent says go
		var wg sync.WaitGroup
		for key := range keys {
			wg.Go(func() {
				if _, err := c.Get(t.Context(), key); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		fmt.Println("loaded", loads.Load(), "with", c.Stats().StoreErrors, "store errors and", c.Stats().Takeovers, "takeovers")
		return
	}

	path, children := tempPath(t), make([]*child, sized(3, 8))
	for i := range children {
		children[i] = startChild(t, path)
		children[i].lines.Scan()
	}
	for _, c := range children {
		c.stdin.Close()
	}
	loads := 0
	for _, c := range children {
		report, n := c.finish(t)[0], 0
		_, err := fmt.Sscanf(report, "loaded %d", &n)
		must(t, err)
		t.Log(report)
		loads += n
	}
	t.Logf("%d loads", loads)
	if loads < keys || loads > keys*105/100 {
		t.Errorf("want about %d loads", keys)
	}
}

// holdLock takes the file's write lock, as another process would.
func holdLock(t *testing.T, path string) (run func(statements string)) {
	db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(60000)&_pragma=synchronous(off)")
	must(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { db.Close() })
	run = func(statements string) {
		_, err := db.Exec(statements)
		must(t, err)
	}
	run("BEGIN IMMEDIATE")
	return run
}

// patiently returns a context that lasts a minute, unless the file is silent.
func patiently(t *testing.T, silence time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return &coord.Context{Context: ctx, Silence: silence}
}

func TestALockThatIsHeldForGoodIsSilence(t *testing.T) {
	path := tempPath(t)
	s := open(t, path)
	holdLock(t, path)
	ctx, began := patiently(t, 250*time.Millisecond), time.Now()
	var wg sync.WaitGroup
	for range 10 {
		wg.Go(func() {
			if _, err := s.Apply(ctx, store.Batch{Cache: "c", Steps: []store.Step{seize("k")}}); !errors.Is(err, coord.ErrSilent) {
				t.Errorf("Apply: %v, want silence", err)
			}
		})
		wg.Go(func() {
			if _, err := s.Clear(ctx, store.Sweep{Cache: "c"}); !errors.Is(err, coord.ErrSilent) {
				t.Errorf("Clear: %v, want silence", err)
			}
		})
	}
	wg.Wait()
	t.Logf("the calls ended after %v", time.Since(began))
	_, err := s.Read(patiently(t, time.Minute), store.Query{Cache: "c", Keys: []string{"k"}})
	must(t, err)
}

func TestAnotherProcessThatWritesIsNoSilence(t *testing.T) {
	testserver.Stretch(t, func(scale int) error {
		path, silence := tempPath(t), time.Duration(scale)*500*time.Millisecond
		s := open(t, path)
		run := holdLock(t, path)
		run("PRAGMA cache_size = 1; CREATE TABLE filler (bytes)") // so that pages go to the log at once
		result := make(chan error, 1)
		go func() {
			_, err := s.Apply(patiently(t, silence), store.Batch{Cache: "c", Steps: []store.Step{seize("k")}})
			result <- err
		}()
		for range 50 {
			run("INSERT INTO filler VALUES (zeroblob(100000))")
			time.Sleep(silence / 20)
		}
		run("ROLLBACK")
		return <-result
	})
}

func TestACheckOfAKnownValueLeavesItsDataOut(t *testing.T) {
	s, step := open(t, tempPath(t)), seize("k")
	until := time.Now().Add(time.Hour)
	commit := store.Step{Op: store.Commit, Key: "k", Token: step.Token, Value: store.Value{Slot: "s", Expires: until, Until: until, Data: []byte("data")}}
	for _, step := range []store.Step{step, commit} {
		_, err := s.Apply(t.Context(), store.Batch{Cache: "c", Steps: []store.Step{step}})
		must(t, err)
	}
	for _, tc := range []struct {
		known      store.Token
		slot, want string
	}{{step.Token, "s", ""}, {^step.Token, "s", "data"}, {^step.Token, "other", ""}, {0, "other", "data"}} {
		got, err := s.Read(t.Context(), store.Query{Cache: "c", Keys: []string{"k"}, Known: []store.Token{tc.known}, Slots: []string{tc.slot}})
		must(t, err)
		if v := got[0].Values; len(v) != 1 || v[0].ID != step.Token || string(v[0].Data) != tc.want {
			t.Errorf("%+v: got %+v", tc, v)
		}
	}
}
