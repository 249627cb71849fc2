package tags

import (
	"fmt"
	"log/slog"
	"runtime"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/keys"
	"github.com/herdless/herdless/internal/link"
	"github.com/herdless/herdless/internal/ratelog"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memstore"
)

func TestLateTagIsSoundOnlyIfNotInvalidatedDuringTheLoad(t *testing.T) {
	// Each letter of a script happens during the load: i invalidates its tag, u
	// an unrelated tag, e evicts its tag's record, c evicts the counter, and o is
	// a whole other load with the same tag.
	for script, sound := range map[string]bool{
		"": true, "u": true, "uo": true, "o": true, "e": true,
		"i": false, "io": false, "ie": false, "ioe": false, "ic": false, "ico": false, "ioc": false, "icu": false,
	} {
		l := link.New(link.Config{Store: memstore.New(), Cache: "c", Timeout: time.Minute, Log: ratelog.New(slog.Default())})
		check := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		load := func(during func()) bool {
			load, err := Begin(l, nil, true, time.Hour)
			check(err)
			during()
			marks, err := load.Finish(map[string]time.Duration{"tag": time.Hour})
			check(err)
			return marks["tag"] != 0
		}
		evict := func(key string) {
			_, err := l.Apply([]store.Step{{Op: store.Delete, Key: key}})
			check(err)
		}
		load(func() {})
		got := load(func() {
			for _, event := range script {
				switch event {
				case 'i':
					check(l.Invalidate(t.Context(), store.Delete, []string{keys.Tag("tag")}))
				case 'u':
					check(l.Invalidate(t.Context(), store.Delete, []string{keys.Tag("unrelated")}))
				case 'e':
					evict(keys.Tag("tag"))
				case 'c':
					evict(keys.Counter)
				case 'o':
					load(func() {})
				}
			}
		})
		if got != sound || !load(func() {}) {
			t.Errorf("%q: sound = %v, or the next load is void", script, got)
		}
	}
}

func TestIndexForgetsWhatNothingNeeds(t *testing.T) {
	var x Index
	kept := x.Cells([]string{"kept"})[0]
	for i := range 50_000 {
		if x.Cells([]string{fmt.Sprint(i)}); i%1000 == 0 {
			runtime.GC()
		}
	}
	x.Invalidate("old", 2)
	x.Invalidate("kept", 3)
	x.Invalidate("kept", 4)
	x.Forget(2)
	if len(x.cells) > 5000 || len(x.recent) != 1 || !kept.Dead() {
		t.Errorf("%d cells, %d recent tags, dead = %v", len(x.cells), len(x.recent), kept.Dead())
	}
	for since, want := range map[uint64]uint64{2: 3, 3: 4, 4: 0} {
		if got := x.FirstAfter(since, []string{"old", "kept"}); got != want {
			t.Errorf("FirstAfter(%d) = %d, want %d", since, got, want)
		}
	}
}
