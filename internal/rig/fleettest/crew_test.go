package fleettest

// A crew is a fleet of real processes, which a test can add to, order about and kill.

import (
	"bytes"
	"fmt"
	"net/rpc"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/testserver"
)

// crew has a Redis of its own behind a relay, and one origin. Only the test's
// goroutine may change its members.
type crew struct {
	t       *testing.T
	server  *testserver.Server
	relay   *testserver.Proxy
	origin  *ledger
	setup   Setup // of those that join from now on
	members []*process

	slowestPing func() time.Duration // set by begin
}

// process is a [Member], as its crew sees it.
type process struct {
	cmd     *exec.Cmd
	orders  *rpc.Client
	account *Account
	log     bytes.Buffer // may be read once it has ended
}

func newCrew(t *testing.T, s Setup) *crew {
	c := &crew{t: t, server: testserver.Redis(t), origin: &ledger{}, setup: s}
	c.relay = testserver.NewProxy(t, c.server)
	c.setup.URL = c.relay.URL()
	t.Cleanup(func() {
		said := map[string]int{}
		for _, p := range slices.Clone(c.members) {
			c.kill(p)
			for line := range strings.Lines(p.log.String()) {
				_, text, _ := strings.Cut(strings.TrimSpace(line), " msg=")
				text, _, _ = strings.Cut(text, " suppressed=")
				said[text]++
			}
		}
		for text, n := range said {
			t.Logf("logged %d times: %s", n, text)
		}
	})
	return c
}

// join starts n more processes, and returns them once each has its cache.
func (c *crew) join(n int) []*process {
	c.t.Helper()
	for range n {
		p := c.spawn()
		c.members = append(c.members, p)
		must(c.t, p.orders.Call("Member.Open", c.setup, nil))
	}
	return slices.Clone(c.members[len(c.members)-n:])
}

// spawn starts a process that ends with its standard input, and so with the test.
// At full size it runs only on idle cores, as Redis and the relay stand for other
// machines: a crowd of members would otherwise stop those for longer than StoreTimeout.
func (c *crew) spawn() *process {
	t := c.t
	self, err := os.Executable()
	must(t, err)
	p := &process{cmd: exec.Command(self), account: &Account{ledger: c.origin}}
	if fullSize {
		p.cmd = exec.Command(testserver.Binary(t, "chrt"), "--idle", "0", self)
	}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), childMember+"=1"), &p.log
	stdin, err := p.cmd.StdinPipe()
	must(t, err)
	stdout, err := p.cmd.StdoutPipe()
	must(t, err)
	theirReplies, replies, err := os.Pipe()
	must(t, err)
	defer theirReplies.Close()
	loads, theirLoads, err := os.Pipe()
	must(t, err)
	defer theirLoads.Close()
	p.cmd.ExtraFiles = []*os.File{theirReplies, theirLoads}
	must(t, p.cmd.Start())

	p.orders = rpc.NewClient(duplex{stdout, stdin})
	books := rpc.NewServer()
	must(t, books.Register(p.account))
	go func() {
		defer loads.Close()
		books.ServeConn(duplex{loads, replies})
	}()
	return p
}

// leave has a process close its cache before it ends.
func (c *crew) leave(p *process) {
	c.t.Helper()
	must(c.t, p.orders.Call("Member.Close", struct{}{}, nil))
	c.kill(p)
}

// kill ends a process with SIGKILL, and with it its loads at the origin.
func (c *crew) kill(p *process) {
	_, _ = p.cmd.Process.Kill(), p.cmd.Wait()
	p.account.close()
	if log := p.log.String(); strings.Contains(log, "DATA RACE") {
		c.t.Errorf("a member said:\n%s", log)
	}
	c.members = slices.DeleteFunc(c.members, func(other *process) bool { return other == p })
}

// order has the processes begin a job together, by the name of a method of
// [Member]. The function that it returns waits for them. One that is killed
// meanwhile adds nothing to the tally.
func (c *crew) order(processes []*process, method string, j Job) (wait func() Tally) {
	if j.At.IsZero() {
		j.At = c.soon()
	}
	calls := make([]*rpc.Call, len(processes))
	for i, p := range processes {
		calls[i] = p.orders.Go("Member."+method, j, new(Tally), nil)
	}
	processes = slices.Clone(processes)
	return func() (sum Tally) {
		c.t.Helper()
		for i, call := range calls {
			if <-call.Done; slices.Contains(c.members, processes[i]) {
				must(c.t, call.Error)
				sum.add(*call.Reply.(*Tally))
			}
		}
		return sum
	}
}

// soon returns a time by which every member should have its order.
func (c *crew) soon() time.Time { return time.Now().Add(time.Duration(len(c.members)) * 5 * ms) }

// stats returns each member's.
func (c *crew) stats() []herdless.Stats {
	all := make([]herdless.Stats, len(c.members))
	for i, p := range c.members {
		must(c.t, p.orders.Call("Member.Stats", struct{}{}, &all[i]))
	}
	return all
}

// causes says why the members may have loaded a key twice.
func (c *crew) causes() string {
	var sum herdless.Stats
	for _, s := range c.stats() {
		sum.StoreErrors += s.StoreErrors
		sum.Fallbacks += s.Fallbacks
		sum.Takeovers += s.Takeovers
	}
	return fmt.Sprintf("%d store errors, %d fallbacks, %d takeovers", sum.StoreErrors, sum.Fallbacks, sum.Takeovers)
}

// starve lets the server run for a quarter of each 100ms, as a container's CPU
// limit would, until stop is called.
func starve(server *testserver.Server) (stop func()) {
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(25 * ms):
			}
			server.Freeze()
			time.Sleep(75 * ms)
			server.Thaw()
		}
	})
	return func() {
		close(done)
		running.Wait()
	}
}

func TestTheOriginCountsTheLoadsOfProcessesThatComeAndGo(t *testing.T) {
	t.Parallel()
	c := newCrew(t, Setup{Patient: true, LoadTime: 2 * patience})
	doomed := c.join(1)
	stuck := c.order(doomed, "Herd", Job{Keys: Keys{"stuck", 3}, Callers: 1})
	eventually(t, "the loads are at the origin", func() bool { return c.origin.running() == 3 })
	c.kill(doomed[0])
	equal(t, "calls of the killed process", stuck().Calls, 0)
	equal(t, "loads after the kill", c.origin.running(), 0)
	equal(t, "peak", c.origin.take().peak, 3)

	c.setup.LoadTime = 0
	tally := c.order(c.join(3), "Herd", Job{Keys: Keys{"k", 20}, Callers: 2})()
	c.leave(c.members[0])
	equal(t, "calls", tally.Calls, 120)
	equal(t, "error", tally.Error, "")
	equal(t, "loads", c.origin.take().loads, 20)
}
