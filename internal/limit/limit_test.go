package limit_test

import (
	"testing"
	"testing/synctest"

	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/internal/rig/bubble"
)

type claim struct {
	*limit.Slot
	held bool
}

func (c *claim) Granted() { c.held = true }

func ask(l *limit.Limiter, rank limit.Rank, keys int) *claim {
	c := new(claim)
	c.Slot, c.held = l.Claim(rank, keys, c)
	return c
}

func TestSlotsGoByRankThenInTurn(t *testing.T) {
	l := limit.New(1, nil)
	holder := ask(l, limit.Background, 1)
	var claims []*claim
	for _, rank := range []limit.Rank{limit.Background, limit.Background, limit.Caller, limit.Caller, limit.Nested} {
		claims = append(claims, ask(l, rank, 1))
	}
	claims[1].Promote(limit.Caller)
	for _, next := range []int{4, 2, 3, 1, 0} {
		if claims[next].held {
			t.Fatalf("claim %d was granted out of turn", next)
		}
		holder.Release()
		holder.Release() // frees nothing more
		holder = claims[next]
		if !holder.held {
			t.Fatalf("claim %d was not next", next)
		}
	}
}

func TestBackgroundWorkCannotFillTheQueue(t *testing.T) {
	l := limit.New(1, nil)
	ask(l, limit.Caller, 1)
	first, second := ask(l, limit.Background, limit.MaxQueued/2), ask(l, limit.Background, 1)
	third, fourth := ask(l, limit.Caller, limit.MaxQueued/2), ask(l, limit.Caller, 1)
	if first.Slot == nil || second.Slot != nil || third.Slot == nil || fourth.Slot != nil {
		t.Fatalf("admitted: %v %v %v %v", first, second, third, fourth)
	}
	first.Release()
	if l.Queued() != limit.MaxQueued/2 {
		t.Errorf("%d keys are queued after a withdrawal", l.Queued())
	}
}

func TestAWaitToResumeEndsWithoutLosingOrMakingASlot(t *testing.T) {
	for _, hurried := range []bool{false, true} {
		bubble.Test(t, func(t *testing.T) {
			l := limit.New(1, nil)
			outer := ask(l, limit.Caller, 1)
			outer.Yield()
			inner, later := ask(l, limit.Nested, 1), ask(l, limit.Caller, 1)
			hurry, resumed := make(chan struct{}), false
			go func() { outer.Resume(hurry); resumed = true }()
			synctest.Wait()
			if !inner.held || resumed {
				t.Fatal("the slot was not lent out")
			}
			if hurried {
				close(hurry)
				synctest.Wait()
			}
			outer.Release()
			synctest.Wait()
			if !resumed || later.held {
				t.Fatalf("resumed = %v, and a second slot is held = %v", resumed, later.held)
			}
			inner.Release()
			if !later.held || ask(l, limit.Caller, 1).held {
				t.Error("the limiter no longer has exactly one slot")
			}
		})
	}
}
