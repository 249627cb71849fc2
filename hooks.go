package herdless

import (
	"context"
	"log/slog"
	"time"
)

// Hooks observe loads and waits, for tracing. Each is optional. None is called
// on a local hit, or with a lock held; but callers wait for them.
type Hooks struct {
	// Load is called just before the loader, which gets the context that it
	// returns. The function that it returns, if any, is called when the load ends.
	Load func(context.Context, LoadInfo) (context.Context, func(Outcome, error))
	// Wait is called with a caller's context, on its goroutine, after it has
	// waited for a load here or on another instance.
	Wait func(context.Context, WaitInfo)
}

// LoadInfo describes one call of a loader.
type LoadInfo struct {
	Cache string
	Keys  []string // as text
	Cause Cause
}

// WaitInfo describes one caller's wait for one key.
type WaitInfo struct {
	Cache    string
	Key      string // as text
	Duration time.Duration
	// Load is the context that Hooks.Load returned for the load, if that had
	// begun in this process. Otherwise it is nil.
	Load context.Context
	// Err is what the caller gets, unless that is a value or an absence.
	Err error
}

// Cause is what began a load.
type Cause string

// The causes of a load.
const (
	CauseMiss  Cause = "miss"  // a caller found no value to serve
	CauseStale Cause = "stale" // a caller was served a stale value
	CauseEarly Cause = "early" // XFetch
	CauseAhead Cause = "ahead" // RefreshAhead
	CauseWarm  Cause = "warm"  // Warm
)

// Outcome is how a call of a loader ended.
type Outcome string

// The outcomes of a load.
const (
	OutcomeLoaded   Outcome = "loaded"
	OutcomeAbsent   Outcome = "absent"   // its one key does not exist
	OutcomeFailed   Outcome = "failed"   // an error or a panic, for some or all of its keys
	OutcomeTimedOut Outcome = "timeout"  // LoadTimeout
	OutcomeCanceled Outcome = "canceled" // Close
)

var (
	causes   = [...]Cause{CauseMiss, CauseStale, CauseEarly, CauseAhead, CauseWarm}
	outcomes = [...]Outcome{OutcomeLoaded, OutcomeAbsent, OutcomeFailed, OutcomeTimedOut, OutcomeCanceled}
)

// observeLoad counts a loader call and tells the hook. It returns the loader's
// context, and the function that reports the end.
func (c *Cache[K, V]) observeLoad(ctx context.Context, req *request[K, V], flights []*flight[K, V]) (context.Context, func(Outcome, time.Duration, error)) {
	c.stats.loads.Add(1)
	var ended func(Outcome, error)
	if c.cfg.Hooks.Load != nil {
		c.runHook(func() {
			info := LoadInfo{Cache: c.cfg.Name, Cause: req.cause}
			for _, f := range flights {
				info.Keys = append(info.Keys, c.keyText(f.key))
			}
			var traced context.Context
			if traced, ended = c.cfg.Hooks.Load(ctx, info); traced != nil {
				ctx = traced
			}
		})
	}
	return ctx, func(outcome Outcome, took time.Duration, err error) {
		c.stats.countLoad(req.cause, outcome, took)
		if ended != nil {
			c.runHook(func() { ended(outcome, err) })
		}
	}
}

// countWait records the wait of a read that has its answer. The load is nil
// unless it runs in this process.
func (c *Cache[K, V]) countWait(req *request[K, V], r *read[K, V], load *scope[K, V]) {
	if !req.counted() {
		return
	}
	took := c.local.Now() - req.arrived
	c.stats.waitTime.observe(took)
	if c.cfg.Hooks.Wait != nil {
		info := WaitInfo{Cache: c.cfg.Name, Key: c.keyText(r.key), Duration: took}
		if load != nil {
			info.Load = load.ctx.Context
		}
		if !r.served {
			info.Err = r.err
		}
		c.runHook(func() { c.cfg.Hooks.Wait(req.ctx, info) })
	}
}

func (c *Cache[K, V]) runHook(hook func()) {
	if err := guard(func() error { hook(); return nil }); err != nil {
		c.log.Log(slog.LevelError, "herdless: a hook panicked", slog.Any("error", err))
	}
}

func (c *Cache[K, V]) keyAttr(key K) slog.Attr { return slog.String("key", c.keyText(key)) }
