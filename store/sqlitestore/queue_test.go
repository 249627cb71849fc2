package sqlitestore

import (
	"testing"
	"time"

	"github.com/herdless/herdless/store"
)

func TestCommitsClaimsAndBulkyCallsTakeTurns(t *testing.T) {
	var q queue
	add := func(op store.Op, steps int64) *call {
		c := &call{changes: make([]change, steps), lane: laneOf(op, steps*rowCost)}
		q.add(c)
		return c
	}
	batch, claim, commit := add(store.Commit, 100), add(store.Acquire, 1), add(store.Commit, 1)
	for turn, want := range []*call{commit, claim, batch, commit} {
		if got := q.next(0).calls[0]; got != want {
			t.Errorf("turn %d went to lane %d, want %d", turn, got.lane, want.lane)
		}
		q.passTurn()
	}
}

func TestGroupsShrinkWhileTheyAreSlowAndGrowBack(t *testing.T) {
	const full = 4 << 20
	slow := nextLimit(full, full, time.Second)
	if slow >= full || nextLimit(slow, slow, time.Millisecond) <= slow {
		t.Errorf("the limit went from %d to %d, or did not grow again", full, slow)
	}
}
