package sqlitestore_test

import (
	"bufio"
	"bytes"
	"database/sql"
	"fmt"
	"io"
	"os"
	osexec "os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/herdless/herdless/store"
)

// childPath tells a copy of the test binary that it is a child, and which file to use.
const childPath = "HERDLESS_TEST_CHILD_PATH"

// child is another process that runs the same test.
type child struct {
	cmd   *osexec.Cmd
	stdin io.WriteCloser
	lines *bufio.Scanner
}

func childCommand(t *testing.T, path string) *osexec.Cmd {
	test, _, _ := strings.Cut(t.Name(), "/")
	cmd := osexec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+test+"$", "-test.timeout=2m")
	cmd.Env = append(os.Environ(), childPath+"="+path, "GORACE=atexit_sleep_ms=0")
	return cmd
}

func startChild(t *testing.T, path string) *child {
	t.Helper()
	cmd := childCommand(t, path)
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	cmd.Stderr = cmd.Stdout
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context kills it
	return &child{cmd, stdin, bufio.NewScanner(stdout)}
}

// finish returns the rest of what the child prints, which must pass its test.
func (c *child) finish(t *testing.T) (lines []string) {
	t.Helper()
	for c.lines.Scan() {
		lines = append(lines, c.lines.Text())
	}
	if err := c.cmd.Wait(); err != nil {
		t.Fatalf("the child failed: %v\n%s", err, strings.Join(lines, "\n"))
	}
	return lines
}

func TestProcessesThatOpenTogetherShareEachLeaseOnce(t *testing.T) {
	const keys = 40
	if path := os.Getenv(childPath); path != "" {
		fmt.Println("ready")
		_, _ = io.ReadAll(os.Stdin) // until the parent says go
		s := open(t, path)
		for i := range keys {
			step := seize(fmt.Sprint("raced ", i))
			step.Op = store.Acquire
			if apply(t, s, step)[0].Status == store.Done {
				fmt.Println("won", i)
			}
		}
		return
	}

	t.Parallel()
	for name, start := range map[string][]byte{"no file": nil, "damaged file": filled(t)[:5000]} {
		t.Run(name, func(t *testing.T) {
			path, wantRebuilds := tempPath(t), 0
			if start != nil {
				must(t, os.WriteFile(path, start, 0o600))
				wantRebuilds = 1
			}
			children := []*child{startChild(t, path), startChild(t, path), startChild(t, path), startChild(t, path)}
			for _, c := range children {
				c.lines.Scan()
			}
			for _, c := range children {
				c.stdin.Close()
			}
			var output string
			for _, c := range children {
				output += strings.Join(c.finish(t), "\n") + "\n"
			}
			for i := range keys {
				if n := strings.Count(output, fmt.Sprintln("won", i)); n != 1 {
					t.Errorf("key %d has %d winners, want 1", i, n)
				}
			}
			if n := strings.Count(output, "set aside"); n != wantRebuilds {
				t.Errorf("the file was set aside %d times, want %d", n, wantRebuilds)
			}
		})
	}
}

// version returns a value that spans many pages, each of which shows n.
func version(n int) []byte { return bytes.Repeat(fmt.Appendf(nil, "%09d ", n), 20_000) }

func TestKilledWriterTearsNoValueAndLosesNoCommit(t *testing.T) {
	if path := os.Getenv(childPath); path != "" {
		s := open(t, path)
		for n := range 5000 {
			r := read(t, s, "k")
			step := seize("k")
			step.Op, step.Seen, step.Orphan = store.Acquire, r.Newest(), r.Lease.Token
			apply(t, s, commit("k", apply(t, s, step)[0].Lease, version(n)))
			fmt.Println(n)
		}
		return
	}

	t.Parallel()
	path := tempPath(t)
	var log logbook
	for round, last := range []int{0, 1, 2, 3, 4, 21} { // 21 commits fill the log to a checkpoint
		c := startChild(t, path)
		acknowledged := -1
		for c.lines.Scan() {
			n, err := strconv.Atoi(c.lines.Text())
			if err != nil {
				t.Fatalf("the child says: %s", c.lines.Text())
			}
			acknowledged = n
			if n == last {
				time.Sleep(time.Duration(round) * 400 * time.Microsecond) // to land at different points of a write
				must(t, c.cmd.Process.Kill())
			}
		}
		s := open(t, path, log.option())
		if got := valueOf(t, s, "k"); got != string(version(acknowledged)) && got != string(version(acknowledged+1)) {
			t.Fatalf("after commit %d the value is %.30q, %d bytes", acknowledged, got, len(got))
		}
		must(t, s.Close())
	}
	var verdict string
	must(t, connect(t, path).QueryRow("PRAGMA integrity_check").Scan(&verdict))
	if verdict != "ok" || log.count("set aside") > 0 {
		t.Errorf("the file was damaged: %s", verdict)
	}
}

func TestNoticeCrossesProcesses(t *testing.T) {
	if path := os.Getenv(childPath); path != "" {
		apply(t, open(t, path), store.Step{Op: store.Delete, Key: "k"})
		return
	}
	t.Parallel()
	path := tempPath(t)
	heard := listen(t, open(t, path))
	startChild(t, path).finish(t)
	// A poll that a busy machine starves is reported as a gap.
	await(t, heard, store.Notice{Event: store.Deleted, Key: "k", From: "test"}, store.Notice{Event: store.Deaf})
}

// To close any descriptor of a file drops the process's POSIX locks on it.
func TestSecondStoreInAProcessLeavesTheFirstItsLocks(t *testing.T) {
	if path := os.Getenv(childPath); path != "" {
		db, err := sql.Open("sqlite", path)
		must(t, err)
		defer db.Close()
		if _, err := db.Exec("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE"); err == nil || !strings.Contains(err.Error(), "locked") {
			t.Errorf("another process takes the whole file: %v, want it locked", err)
		}
		return
	}
	t.Parallel()
	path := tempPath(t)
	put(t, open(t, path), "k", []byte("value"))
	must(t, open(t, path).Close())
	startChild(t, path).finish(t)
}
