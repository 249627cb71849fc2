//go:build !unix

package fleettest

import (
	"os"
	"testing"
)

func pause(t *testing.T, _ backend, _ *os.Process) (resume func()) {
	t.Skip("this system cannot pause a process")
	return nil
}
