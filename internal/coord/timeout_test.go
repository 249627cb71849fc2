package coord

import (
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/bubble"
)

func TestCallsThatBeginTogetherShareATimeout(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		l := NewLink(Config{Timeout: time.Second})
		first := l.timeout()
		time.Sleep(10 * time.Millisecond)
		if l.timeout() != first {
			t.Error("a call after 1% of the timeout has its own")
		}
		time.Sleep(time.Nanosecond)
		if deadline, _ := l.timeout().Deadline(); time.Until(deadline) != time.Second {
			t.Errorf("a later call has %v", time.Until(deadline))
		}
	})
}

func TestTimeoutIsAStallIfTheProcessWasLateHalfwayOrAtTheEnd(t *testing.T) {
	for name, test := range map[string]struct {
		noticed     time.Duration
		lateHalfway bool
		want        bool
	}{
		"not over":     {400 * time.Millisecond, false, false},
		"on time":      {1100 * time.Millisecond, false, false},
		"late":         {1101 * time.Millisecond, false, true},
		"late halfway": {1001 * time.Millisecond, true, true},
	} {
		bubble.Test(t, func(t *testing.T) {
			l := NewLink(Config{Timeout: time.Second})
			ctx := l.timeout()
			time.Sleep(test.noticed)
			if test.lateHalfway { // fake time cannot be late
				l.window.Load().keptUp.Store(false)
			}
			if got := l.stalled(ctx); got != test.want {
				t.Errorf("%s: stalled = %v", name, got)
			}
		})
	}
}
