package testserver

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

var announced sync.Map // the programs whose absence has been announced

// skip skips a test for want of a program, and says so once. Without -v, go
// test hides all that a passing package prints, so the line goes around it.
func skip(tb testing.TB, program string) {
	tb.Helper()
	if _, again := announced.LoadOrStore(program, true); !again && !testing.Verbose() {
		if out := usersOutput(); out != nil {
			dir, _ := os.Getwd()
			fmt.Fprintf(out, "skip\t%s: the tests that need %s; install it, or run make test\n", filepath.Base(dir), program)
			_ = out.Close()
		}
	}
	tb.Skipf("install %s to run this test", program)
}

// usersOutput opens the standard error of the go command, or else the terminal.
func usersOutput() *os.File {
	for _, path := range []string{fmt.Sprintf("/proc/%d/fd/2", os.Getppid()), "/dev/tty"} {
		// A second writer to a plain file would be overwritten by the first.
		if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
			continue
		}
		if out, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
			return out
		}
	}
	return nil
}
