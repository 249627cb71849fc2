package schedule_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/engine/schedule"
)

func TestKeysComeOutOnceInOrderOfTheirLatestTime(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var table schedule.Table[int, time.Duration]
	want := map[int]time.Duration{}
	for range 2000 {
		key, at := rng.IntN(500), time.Duration(rng.IntN(1000))
		table.Set(key, at, at)
		if key%3 != 0 {
			want[key] = at
		}
	}
	table.Prune(func(key int) bool { return key%3 == 0 })
	for now := range time.Duration(1000) {
		for key, note, ok := table.Pop(now); ok; key, note, ok = table.Pop(now) {
			if at, ok := want[key]; !ok || at != now || note != now {
				t.Fatalf("key %d came out at %d", key, now)
			}
			delete(want, key)
		}
	}
	if len(want) != 0 || table.Len() != 0 {
		t.Errorf("%d keys never came out", len(want))
	}
}
