package local

import (
	"fmt"
	"runtime"
	"testing"
)

func TestTagsForgetWhatNothingNeeds(t *testing.T) {
	var x Tags
	kept := x.Cells([]string{"kept"})[0]
	for i := range 50_000 {
		x.Cells([]string{fmt.Sprint(i)})
		if i%1000 == 0 {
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
