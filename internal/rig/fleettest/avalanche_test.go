package fleettest

// Real processes with the default settings, while Redis is slow, busy or emptied.

import (
	"cmp"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/internal/rig/testserver"
)

var datacenter = testserver.Network{Delay: ms / 2, Bandwidth: testserver.Gigabit}

// avalanches multiply one of their sizes by HERDLESS_SIZE_FACTOR.
var avalanches = []func(t *testing.T, factor int){
	largeColdValue, droppedSubscriptions, coldStart, warmUp, constantInvalidation, emptyRestart,
}

func TestAvalanche(t *testing.T) {
	if !fullSize {
		t.Skip("set HERDLESS_FULL_SIZE=1 to run it, with no race detector")
	}
	factor, err := strconv.Atoi(cmp.Or(os.Getenv("HERDLESS_SIZE_FACTOR"), "1"))
	if err != nil || factor < 1 {
		t.Fatal("HERDLESS_SIZE_FACTOR must be a whole number, from 1")
	}
	for _, test := range avalanches {
		t.Run(nameOf(test), func(t *testing.T) { test(t, factor) })
	}
}

// outcome logs what the origin and the callers went through, and returns the former.
func (c *crew) outcome(tallies ...Tally) usage {
	c.t.Helper()
	var all Tally
	for _, tally := range tallies {
		all.add(tally)
	}
	u := c.origin.take()
	c.t.Logf("%d processes: %d loads of %d keys (%.3f a key), %d calls at once, %d in a second; %d of %d calls failed, the slowest took %v; %s",
		len(c.members), u.loads, len(u.perKey), u.loadsAKey(), u.peak, u.busiestSecond(), all.Failed, all.Calls, all.Slowest.Round(ms), c.causes())
	c.t.Logf("the longest that Redis took over a PING: %v", c.slowestPing())
	equal(c.t, "error", all.Error, "")
	return u
}

func atMost[T cmp.Ordered](t *testing.T, what string, got, limit T) {
	t.Helper()
	if got > limit {
		t.Errorf("%s = %v, want at most %v", what, got, limit)
	}
}

// hold has every member read the keys, one member at a time. Then it begins.
func (c *crew) hold(method string, j Job) {
	c.t.Helper()
	for _, p := range c.members {
		j.At = time.Now()
		equal(c.t, "error", c.order([]*process{p}, method, j)().Error, "")
	}
	c.begin()
}

// begin slows the relay down, and forgets the loads so far.
func (c *crew) begin() {
	c.origin.take()
	c.relay.SetNetwork(datacenter)
	c.slowestPing = watchPings(c.t, c.relay)
}

// watchPings returns a function that gives the longest wait for a PING through the
// relay. If that is over StoreTimeout, the members were right to go on without Redis.
func watchPings(t *testing.T, relay *testserver.Proxy) func() time.Duration {
	client := redis.NewClient(&redis.Options{Addr: relay.Addr, MaxRetries: -1, DialerRetries: 1})
	var slowest atomic.Int64
	var running sync.WaitGroup
	running.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(10 * ms) {
			if began := time.Now(); client.Ping(t.Context()).Err() == nil {
				slowest.Store(max(slowest.Load(), int64(time.Since(began))))
			}
		}
	})
	t.Cleanup(func() {
		_ = client.Close()
		running.Wait()
	})
	return func() time.Duration { return time.Duration(slowest.Load()).Round(ms) }
}

func largeColdValue(t *testing.T, factor int) {
	for _, h := range []struct{ processes, bytes int }{{10, 4_000_000}, {30, 2_000_000}} {
		t.Run(strconv.Itoa(h.bytes), func(t *testing.T) {
			c := newCrew(t, Setup{LoadTime: 50 * ms, LargeSize: h.bytes})
			c.join(h.processes * factor)
			c.begin()
			tally := c.order(c.members, "Herd", Job{Keys: Keys{largePrefix, 1}, Callers: 10})()
			equal(t, "loads", c.outcome(tally).loads, 1)
		})
	}
}

func droppedSubscriptions(t *testing.T, factor int) {
	const size, lasting = 500_000, 6 * time.Second
	c, held, cold := newCrew(t, Setup{LoadTime: 50 * ms, LargeSize: size}), Keys{largePrefix, 200}, Keys{"cold", 60 * factor}
	c.join(10)
	c.hold("Herd", Job{Keys: held, Callers: 1, Gap: 3 * ms})

	_, before := c.relay.Bytes()
	must(t, c.server.Client().Do(t.Context(), "client", "kill", "type", "pubsub").Err())
	old := c.order(c.members, "Browse", Job{Keys: held, Gap: 20 * ms / time.Duration(factor), Lasting: lasting})
	fresh := c.order(c.members, "Herd", Job{Keys: cold, Callers: 1, Gap: lasting / time.Duration(cold.N)})
	equal(t, "loads", c.outcome(old(), fresh()).loads, cold.N)
	_, after := c.relay.Bytes()
	t.Logf("Redis sent %d bytes", after-before)
	atMost(t, "bytes from Redis", after-before, len(c.members)*held.N*size/20)
}

func coldStart(t *testing.T, factor int) {
	c := newCrew(t, Setup{LoadTime: 50 * ms})
	c.join(30)
	c.begin()
	defer starve(c.server)()
	tally := c.order(c.members, "Herd", Job{Keys: Keys{"k", 500 * factor}, Callers: 1})()
	atMost(t, "loads a key", c.outcome(tally).loadsAKey(), 1.05)
}

func warmUp(t *testing.T, factor int) {
	c := newCrew(t, Setup{LoadTime: 5 * ms, Batches: true})
	c.join(30)
	c.begin()
	tally := c.order(c.members, "Warm", Job{Keys: Keys{"k", 50_000 * factor}})()
	atMost(t, "loads a key", c.outcome(tally).loadsAKey(), 1.05)
}

func constantInvalidation(t *testing.T, factor int) {
	c, hot := newCrew(t, Setup{LoadTime: 200 * ms}), Keys{"hot", 1}
	n := len(c.join(10 * factor))
	c.begin()
	writes := c.order(c.members, "Churn", Job{Keys: hot, Gap: time.Duration(n) * ms, Lasting: 3 * time.Second})
	reads := c.order(c.members, "Browse", Job{Keys: hot, Gap: time.Duration(n) * ms / 2, Lasting: 4500 * ms})
	atMost(t, "loads at once", c.outcome(writes(), reads()).peak, 2*n)
}

func emptyRestart(t *testing.T, factor int) {
	const lasting = 7 * time.Second
	c, held := newCrew(t, Setup{LoadTime: 20 * ms, Batches: true}), Keys{"k", 20_000}
	c.origin.connections = make(chan struct{}, 32)
	n := len(c.join(10 * factor))
	c.hold("Warm", Job{Keys: held})

	reads := c.order(c.members, "Browse", Job{Keys: held, Gap: time.Duration(n) * time.Second / 8000, Lasting: lasting})
	c.server.Restart()
	// An even share of the default LocalTTL, and a tenth more for chance.
	share := int(1.1 * float64(held.N) * lasting.Minutes())
	atMost(t, "loads", c.outcome(reads()).loads, share)
}
