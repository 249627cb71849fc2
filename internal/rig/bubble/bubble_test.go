package bubble_test

import (
	"sync"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/bubble"
)

// With synctest.Test in its place, this crashes under the race detector.
func TestManyTimersMayBeDueAtOnce(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		began := time.Now()
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				for range 5000 {
					<-time.After(0)
				}
			})
		}
		wg.Wait()
		if took := time.Since(began); took != 0 {
			t.Errorf("the fake clock moved by %v", took)
		}
	})
}
