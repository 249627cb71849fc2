package limit_test

import (
	"testing"
	"testing/synctest"

	"github.com/herdless/herdless/internal/limit"
)

func granted(ready <-chan struct{}) bool {
	select {
	case <-ready:
		return true
	default:
		return ready == nil
	}
}

func TestSlotsGoByRankThenInTurn(t *testing.T) {
	l := limit.New(1)
	holder, _ := l.Claim(limit.Background, 1)
	var slots []*limit.Slot
	var ready []<-chan struct{}
	for _, rank := range []limit.Rank{limit.Background, limit.Background, limit.Caller, limit.Caller, limit.Nested} {
		s, r := l.Claim(rank, 1)
		slots, ready = append(slots, s), append(ready, r)
	}
	slots[1].Promote(limit.Caller)
	for _, next := range []int{4, 2, 3, 1, 0} {
		if granted(ready[next]) {
			t.Fatalf("claim %d was granted out of turn", next)
		}
		holder.Release()
		holder.Release() // frees nothing more
		if holder = slots[next]; !granted(ready[next]) {
			t.Fatalf("claim %d was not next", next)
		}
	}
}

func TestBackgroundWorkCannotFillTheQueue(t *testing.T) {
	l := limit.New(1)
	l.Claim(limit.Caller, 1)
	first, _ := l.Claim(limit.Background, limit.MaxQueued/2)
	second, _ := l.Claim(limit.Background, 1)
	third, _ := l.Claim(limit.Caller, limit.MaxQueued/2)
	fourth, _ := l.Claim(limit.Caller, 1)
	if first == nil || second != nil || third == nil || fourth != nil {
		t.Fatalf("admitted: %v %v %v %v", first != nil, second != nil, third != nil, fourth != nil)
	}
	if first.Release(); l.Queued() != limit.MaxQueued/2 {
		t.Errorf("%d keys are queued after a withdrawal", l.Queued())
	}
}

func TestReleaseEndsAWaitToResume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limit.New(1)
		outer, _ := l.Claim(limit.Caller, 1)
		outer.Yield()
		inner, ready := l.Claim(limit.Nested, 1)
		resumed := make(chan struct{})
		go func() { outer.Resume(); close(resumed) }()
		if synctest.Wait(); !granted(ready) || granted(resumed) {
			t.Fatal("the slot was not lent out")
		}
		outer.Release()
		<-resumed
		inner.Release()
		_, first := l.Claim(limit.Caller, 1)
		if _, second := l.Claim(limit.Caller, 1); !granted(first) || granted(second) {
			t.Error("the limiter no longer has exactly one slot")
		}
	})
}
