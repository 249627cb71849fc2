//go:build unix

package fleettest

import (
	"context"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/herdless/herdless/store"
)

// pause stops a process at a moment when it holds no lock on the store. One that
// is stopped within a SQLite write makes that store unavailable to all.
func pause(t *testing.T, b backend, p *os.Process) (resume func()) {
	s := b.open(t)
	resume = func() { must(t, p.Signal(syscall.SIGCONT)) }
	eventually(t, "the process is stopped outside a write", func() bool {
		must(t, p.Signal(syscall.SIGSTOP))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		step := store.Step{Op: store.Pin, Key: "probe", Token: 1, TTL: time.Second}
		_, err := s.Apply(ctx, store.Batch{Cache: "probe", Steps: []store.Step{step}})
		if err != nil {
			resume()
		}
		return err == nil
	})
	return resume
}
