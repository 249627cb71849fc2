package redisstore

import (
	"context"
	_ "embed"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Records are dated by their server's clock, and a read has to say what that
// clock shows. Rather than ask each time, the store follows it: a server that
// reports the time T between our sending and receiving showed, at the moment of
// receipt, at least T and at most T plus the round trip. Reads use the upper
// bound, so an entry may look a little older than it is, but never younger.
const (
	estimateLife = time.Second
	maxDoubt     = 10 * time.Millisecond
	driftDivisor = 2000 // clocks are slewed by at most 500 parts in a million
)

//go:embed time.lua
var timeSource string

// estimate says that a server's clock was between low and high at the local
// time taken.
type estimate struct {
	taken     time.Time
	low, high time.Time
}

// good reports whether the estimate is recent and narrow enough to use.
func (e estimate) good(now time.Time) bool {
	// The monotonic clock stops while the machine sleeps; the wall clock does not.
	byWall := now.Round(0).Sub(e.taken.Round(0)).Abs()
	return byWall < estimateLife && now.Sub(e.taken) < estimateLife && e.high.Sub(e.low) <= maxDoubt
}

// at returns the latest time that the server's clock can show at a local time.
func (e estimate) at(local time.Time) time.Time {
	return e.movedTo(local).high.Add(time.Microsecond).Truncate(time.Microsecond)
}

func (e estimate) movedTo(local time.Time) estimate {
	passed := local.Sub(e.taken)
	drift := passed.Abs() / driftDivisor
	return estimate{taken: local, low: e.low.Add(passed - drift), high: e.high.Add(passed + drift)}
}

// clock follows the clock of one server.
type clock struct {
	mu   sync.Mutex // guards best
	best estimate
}

func (c *clock) estimate() estimate {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.best
}

// observe narrows the estimate by a time that the server reported. A report
// that contradicts it replaces it: the clock was set, or the server is another.
func (c *clock) observe(reported, sent, received time.Time) {
	next := estimate{taken: received, low: reported, high: reported.Add(received.Sub(sent))}
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.best.movedTo(received)
	if !c.best.taken.IsZero() && old.low.Before(next.high) && next.low.Before(old.high) {
		if old.low.After(next.low) {
			next.low = old.low
		}
		if old.high.Before(next.high) {
			next.high = old.high
		}
	}
	c.best = next
}

// clocks holds the clock of a lone server, or one for each primary of a Cluster.
type clocks struct {
	cluster clusterClient // nil for a lone server
	lone    clock
	nodes   sync.Map // address to *clock
}

// of returns the clock of the server that has key. It does no I/O once the
// Cluster client knows the slots.
func (c *clocks) of(ctx context.Context, key string) *clock {
	if c.cluster == nil {
		return &c.lone
	}
	node, err := c.cluster.MasterForKey(ctx, key)
	if err != nil {
		return new(clock)
	}
	known, ok := c.nodes.Load(node.Options().Addr)
	if !ok {
		known, _ = c.nodes.LoadOrStore(node.Options().Addr, new(clock))
	}
	return known.(*clock)
}

// ask returns a command that reads the clock of the server that has key.
func (c *clocks) ask(ctx context.Context, key string) *redis.StringSliceCmd {
	if c.cluster == nil {
		return redis.NewStringSliceCmd(ctx, "time")
	}
	return timeScript(ctx, key)
}

// timeScript asks for the time with a script, which has a key to be routed by.
func timeScript(ctx context.Context, key string) *redis.StringSliceCmd {
	return redis.NewStringSliceCmd(ctx, "eval", timeSource, "1", key)
}

func (c *clocks) forget() {
	c.nodes.Clear()
	c.lone.mu.Lock()
	defer c.lone.mu.Unlock()
	c.lone.best = estimate{}
}
