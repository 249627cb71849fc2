package fleettest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/command/cli"
)

const (
	childStore, childCache = "FLEETTEST_STORE", "FLEETTEST_CACHE"
	childCommand           = "FLEETTEST_COMMAND" // if it is set, the process is the herdless command
	childMember            = "FLEETTEST_MEMBER"  // if it is set, the process is one of a crew
	childLeaseTTL          = 3 * time.Second
)

func TestMain(m *testing.M) {
	if os.Getenv(childCommand) != "" {
		os.Exit(cli.Main())
	}
	if os.Getenv(childMember) != "" {
		if err := runMember(); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		return
	}
	if url := os.Getenv(childStore); url != "" {
		if err := runChild(url, os.Getenv(childCache)); err != nil {
			fmt.Println("error", err)
		}
		return
	}
	logging.Disable() // go-redis reports every Sentinel connection
	os.Exit(m.Run())
}

// runChild is an instance in a process of its own. It sends a herd at one key,
// and prints "waiting" once that is on its flight. Its loader prints "loading",
// and returns the next line of its input. At the end it prints "got" and the value.
func runChild(url, name string) error {
	s, err := openURL(url)
	if err != nil {
		return err
	}
	defer s.Close()
	cfg := newConfig(&origin{})
	cfg.Name, cfg.Store, cfg.LeaseTTL = name, s, childLeaseTTL
	cfg.Load = func(context.Context, string) (string, error) {
		fmt.Println("loading")
		line, err := bufio.NewReader(os.Stdin).ReadString('\n')
		return strings.TrimSpace(line), err
	}
	c, err := herdless.New(cfg)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	replies := herd(ctx, callers, "k", c)
	for ; ctx.Err() == nil; time.Sleep(5 * ms) {
		if f := c.Flights(1); len(f) == 1 && f[0].Waiters == callers && f[0].Phase != "reading" {
			break
		}
	}
	fmt.Println("waiting")
	for r := range replies() {
		fmt.Println("got", r.value, r.err)
	}
	return c.Close(ctx)
}

type child struct {
	*exec.Cmd
	stdin io.Writer
}

type line struct {
	from *child
	text string
}

// brood is the child processes of one test, and what they have said.
type brood struct {
	t     *testing.T
	lines chan line
	said  map[string][]*child // and not yet expected
}

// hatch starts n children on a cache, and returns once they are all waiting.
func hatch(t *testing.T, b backend, name string, n int) *brood {
	self, err := os.Executable()
	must(t, err)
	br := &brood{t: t, lines: make(chan line, 10*n), said: map[string][]*child{}}
	for range n {
		c := &child{Cmd: exec.Command(self)}
		c.Env, c.Stderr = append(os.Environ(), childStore+"="+b.url, childCache+"="+name), os.Stderr
		c.stdin, err = c.StdinPipe()
		must(t, err)
		stdout, err := c.StdoutPipe()
		must(t, err)
		must(t, c.Start())
		t.Cleanup(func() { _, _ = c.Process.Kill(), c.Wait() })
		go func() {
			for lines := bufio.NewScanner(stdout); lines.Scan(); {
				br.lines <- line{c, lines.Text()}
			}
		}()
	}
	br.expect(n, "waiting")
	return br
}

// expect waits until n children have said the text, and returns the first.
func (br *brood) expect(n int, text string) *child {
	br.t.Helper()
	for timeout := time.After(patience); len(br.said[text]) < n; {
		select {
		case l := <-br.lines:
			br.said[l.text] = append(br.said[l.text], l.from)
		case <-timeout:
			br.t.Fatalf("waiting for %d children to say %q; they said %v", n, text, br.said)
		}
	}
	first := br.said[text][0]
	br.said[text] = br.said[text][n:]
	return first
}

// finish lets the holder's load return the value, which n children must get
// with no further load.
func (br *brood) finish(holder *child, value string, n int) {
	br.t.Helper()
	_, err := fmt.Fprintln(holder.stdin, value)
	must(br.t, err)
	br.expect(n, "got "+value+" <nil>")
	equal(br.t, "further loads", len(br.said["loading"]), 0)
}

func processesShareOneLoad(t *testing.T, b backend) {
	br := hatch(t, b, newConfig(nil).Name, 5)
	br.finish(br.expect(1, "loading"), "value", 5)
}

func killedHolderIsReplacedOnce(t *testing.T, b backend) {
	br := hatch(t, b, newConfig(nil).Name, 4)
	must(t, br.expect(1, "loading").Process.Kill())
	killed := time.Now()
	heir := br.expect(1, "loading")
	if took := time.Since(killed); took > childLeaseTTL*11/10 {
		t.Errorf("the takeover came after %v, over LeaseTTL plus a tenth", took)
	}
	br.finish(heir, "second", 3)
}

func pausedHolderCannotWrite(t *testing.T, b backend) {
	cfg := newConfig(&origin{})
	br := hatch(t, b, cfg.Name, 2)
	paused := br.expect(1, "loading")
	resume := pause(t, b, paused.Process)
	br.finish(br.expect(1, "loading"), "second", 1)
	resume()
	br.finish(paused, "first", 1)
	equal(t, "stored value", get(t, b.fleet(t, 1, cfg)[0], "k"), "second")
}
