package sqlitestore_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/sqlitestore"
)

const small = 4 << 20

// onDisk returns the size of the file and all its companions.
func onDisk(path string) (size int64) {
	files, _ := filepath.Glob(path + "*")
	for _, file := range files {
		if info, err := os.Stat(file); err == nil {
			size += info.Size()
		}
	}
	return size
}

func TestFilesKeepToTheBudget(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	var wg sync.WaitGroup
	for writer := range uint64(3) {
		s := open(t, path, sqlitestore.WithMaxBytes(small))
		random := rand.New(rand.NewPCG(writer, 0))
		wg.Go(func() {
			for i := range 30 { // the writers together write the budget a few times over
				key := fmt.Sprint(writer, "-", i, strings.Repeat("k", []int{0, 0, 8000}[random.IntN(3)]))
				size := []int{10, 3000, 50_000, 100_000, small / 8}[random.IntN(5)]
				if err := tryPut(s, key, make([]byte, size)); err != nil {
					t.Error(err)
				}
				if size := onDisk(path); size > small {
					t.Errorf("the files take %d bytes, want at most %d", size, small)
				}
			}
		})
	}
	wg.Wait()
	if size := onDisk(path); size < small/2 {
		t.Errorf("the files take only %d bytes of %d", size, small)
	}
}

func TestEvictionTakesTheOldestAndSparesLeasesAndAnnouncements(t *testing.T) {
	t.Parallel()
	s := open(t, tempPath(t), sqlitestore.WithMaxBytes(small))
	lease := apply(t, s, seize("loading"))[0].Lease
	apply(t, s, store.Step{Op: store.Delete, Key: "announced", Announce: time.Hour})
	value := strings.Repeat("v", 100_000)
	for i := range 60 {
		put(t, s, fmt.Sprint(i), []byte(value))
	}

	wantValue(t, s, "0", "")
	for i := 45; i < 60; i++ {
		wantValue(t, s, fmt.Sprint(i), value)
	}
	if read(t, s, "announced").Announced.IsZero() {
		t.Error("the announcement was evicted")
	}
	if got := apply(t, s, commit("loading", lease, nil))[0]; got.Status != store.Done {
		t.Errorf("the commit under a running lease: %+v, want Done", got)
	}
}

func TestInvalidationSucceedsInAFileFullOfLeases(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	s := open(t, path, sqlitestore.WithMaxBytes(small))
	long := strings.Repeat("k", 8000)
	for i := range 250 {
		apply(t, s, seize(fmt.Sprint(i, long)))
	}
	if read(t, s, "0"+long).Lease.Token != 0 {
		t.Fatal("the file is not full")
	}
	apply(t, s, store.Step{Op: store.Delete, Key: long, Announce: time.Hour})
	if read(t, s, long).Announced.IsZero() || onDisk(path) > small {
		t.Errorf("the announcement is missing, or the files take too much: %d bytes", onDisk(path))
	}
}

func TestStuckReaderStopsWritesRatherThanGrowTheLog(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	s := open(t, path, sqlitestore.WithMaxBytes(small))
	reader := connect(t, path)
	exec(t, reader, "BEGIN; SELECT count(*) FROM records")

	for i := 0; ; i++ {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		_, err := s.Apply(ctx, store.Batch{Cache: cache, Steps: []store.Step{seize("k")}})
		cancel()
		if size := onDisk(path); size > small {
			t.Fatalf("after %d writes the files take %d bytes, want at most %d", i, size, small)
		}
		if err != nil {
			break
		}
	}
	exec(t, reader, "ROLLBACK")
	put(t, s, "k", []byte("value"))
}

func TestSmallerBudgetShrinksTheFile(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	s := open(t, path)
	value := strings.Repeat("v", 200_000)
	for i := range 30 {
		put(t, s, fmt.Sprint(i), []byte(value))
	}
	must(t, s.Close())

	s = open(t, path, sqlitestore.WithMaxBytes(small))
	eventually(t, "the files fit the budget", func() bool { return onDisk(path) <= small })
	wantValue(t, s, "29", value)
}

func TestRecordsThatRanOutAreSweptAndTheFileShrinks(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	s := open(t, path)
	var until time.Time
	for i := range 100 {
		key := fmt.Sprint(i)
		step := commit(key, apply(t, s, seize(key))[0].Lease, make([]byte, 20_000))
		until = time.Now().Add(200 * time.Millisecond)
		step.Value.Until = until
		apply(t, s, step)
	}
	put(t, s, "kept", []byte("value"))
	must(t, s.Close())
	time.Sleep(time.Until(until))

	s = open(t, path)
	eventually(t, "the file has shrunk", func() bool { return onDisk(path) < 200_000 })
	wantValue(t, s, "kept", "value")
}
