//go:build unix

package testserver

import (
	"os"
	"syscall"
)

const canSignal = true

// freeze returns once the process has stopped, not just been told to.
func freeze(p *os.Process) error {
	if err := p.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	awaitStop(p)
	return nil
}

func thaw(p *os.Process) error { return p.Signal(syscall.SIGCONT) }
