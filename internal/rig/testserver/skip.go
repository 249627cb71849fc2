package testserver

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

var announced sync.Map // the needs whose absence has been announced

// Missing ends a test that lacks what it needs. The test fails if CI or
// HERDLESS_REQUIRE_SERVERS is set, and is otherwise skipped.
func Missing(tb testing.TB, need, remedy string) {
	tb.Helper()
	if os.Getenv("CI") != "" || os.Getenv("HERDLESS_REQUIRE_SERVERS") != "" {
		tb.Fatalf("this test needs %s, and may not be skipped here; %s", need, remedy)
	}
	// Without -v, go test hides all that a passing package prints, so the line
	// goes around it.
	if _, again := announced.LoadOrStore(need, true); !again && !testing.Verbose() {
		if out := usersOutput(); out != nil {
			dir, _ := os.Getwd()
			fmt.Fprintf(out, "skip\t%s: the tests that need %s; %s\n", filepath.Base(dir), need, remedy)
			_ = out.Close()
		}
	}
	tb.Skipf("this test needs %s; %s", need, remedy)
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
