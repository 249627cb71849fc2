// Package bubble runs a test in fake time.
package bubble

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

var (
	mu      sync.Mutex
	running int // bubbles
	procs   int // before the first of them
)

// Test is synctest.Test, but on one thread under the race detector. In Go 1.26 a
// bubble's timers share one context of the detector's, and a timer that is already
// due runs on its caller's thread. Two at once corrupt that context, and crash the
// process. The detector goes by the order of events, so it needs no second thread.
func Test(t *testing.T, test func(*testing.T)) {
	t.Helper()
	if race {
		enter()
		defer leave()
	}
	synctest.Test(t, test)
}

func enter() {
	mu.Lock()
	defer mu.Unlock()
	if running++; running == 1 {
		procs = runtime.GOMAXPROCS(1)
	}
}

func leave() {
	mu.Lock()
	defer mu.Unlock()
	if running--; running == 0 {
		runtime.GOMAXPROCS(procs)
	}
}
