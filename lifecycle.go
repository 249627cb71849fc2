package herdless

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/herdless/herdless/internal/borrow"
	"github.com/herdless/herdless/internal/clock"
	"github.com/herdless/herdless/internal/keys"
	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/internal/link"
	"github.com/herdless/herdless/internal/local"
	"github.com/herdless/herdless/internal/ratelog"
)

// lifecycle is what Close has to stop.
type lifecycle struct {
	closed atomic.Bool // set under Cache.mu

	// closing ends when Close is called, and aborted when its context does.
	closing, aborted    context.Context
	beginClosing, abort context.CancelFunc

	work        sync.WaitGroup // flights, writes and timer functions
	timers      []*time.Timer  // complete when New returns
	unsubscribe func()
	stopped     chan struct{} // closed when the first Close returns
}

// validator is a store that can tell, without I/O, that it will never work.
type validator interface{ Validate() error }

// New returns a cache, or an error that names each field at fault. With a
// store that sends notices, it waits up to StoreTimeout for them to begin; it
// succeeds even if the store is down. Call Close when done with the cache.
func New[K comparable, V any](cfg Config[K, V]) (*Cache[K, V], error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	if s, ok := cfg.Store.(validator); ok {
		if err := s.Validate(); err != nil {
			return nil, fmt.Errorf("herdless: Config.Store: %w", err)
		}
	}
	cfg.setDefaults()
	keyCodec, err := keys.New[K]()
	if cfg.Store != nil {
		if err != nil {
			return nil, fmt.Errorf("herdless: the key type cannot be used with Config.Store: %w", err)
		}
		if cfg.Codec == nil {
			if cfg.Codec, err = defaultCodec[V](cfg.Name, cfg.Logger); err != nil {
				return nil, err
			}
		}
	}

	c := &Cache[K, V]{
		cfg:      cfg,
		keys:     keyCodec,
		ownKey:   borrow.Copier[K](),
		ownValue: borrow.Copier[V](),
		local: local.New[K, V](local.Limits{
			Entries:  cfg.MaxEntries,
			Weight:   uint64(cfg.MaxWeight),
			Absences: max(cmp.Or(cfg.MaxEntries, 100_000)/10, 16),
		}),
		terms:    &local.Terms{StaleWhileRevalidate: cfg.StaleWhileRevalidate, StaleIfError: cfg.StaleIfError},
		slots:    slotsOf(cfg.Version),
		limiter:  limit.New(cfg.MaxLoads),
		log:      ratelog.New(cfg.Logger.With(slog.String("cache", cfg.Name))),
		flights:  map[K]*flight[K, V]{},
		failures: map[K]*failure{},
	}
	c.local.SetWall(clock.WallOf(cfg.Store))
	c.stopped = make(chan struct{})
	c.closing, c.beginClosing = context.WithCancel(context.Background())
	c.aborted, c.abort = context.WithCancel(context.Background())
	if cfg.Store != nil {
		c.link = link.New(link.Config{
			Store: cfg.Store, Cache: cfg.Name, Instance: instanceName(),
			Timeout: cfg.StoreTimeout, Announce: c.filterLife(), Log: c.log,
		})
	}
	if err := c.setUpRefreshAhead(); err != nil {
		return nil, err
	}
	c.setUpFilter()
	c.subscribe()
	c.repeat(time.Second, c.keepHouse)
	c.refreshAlways()
	return c, nil
}

// instanceName is how a lease's holder appears to operators and in errors.
func instanceName() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%.128s/%d/%08x", host, os.Getpid(), rand.Uint32())
}

// Close stops the cache. Calls from now on get ErrClosed, except the reads of a
// loader that is still running. Those loads may finish until ctx ends; then
// they are cancelled and their leases released. The error says if that
// happened, or if invalidations remain unsent. The store is left open, and
// Stats and HotKeys still work.
func (c *Cache[K, V]) Close(ctx context.Context) error {
	c.mu.Lock()
	first := !c.closed.Swap(true)
	c.local.Advance() // sends every read past the check of closed
	c.mu.Unlock()
	if !first {
		return c.awaitClosed(ctx)
	}
	defer close(c.stopped)
	ctx, giveBack := borrow.Context(ctx)
	defer giveBack()
	c.beginClosing()

	spare := context.AfterFunc(ctx, c.abort)
	c.work.Wait()
	samplerOf(c.cfg.Codec).Close(c.aborted)
	spare()
	c.abort()
	for _, timer := range c.timers {
		timer.Stop()
	}

	var errs []error
	if c.stats.cancelled() > 0 && ctx.Err() != nil {
		errs = append(errs, c.cacheError(errors.New("running loads were cancelled"), ctx.Err()))
	}
	if c.link != nil {
		if c.unsubscribe != nil {
			c.unsubscribe()
		}
		if err := c.link.Close(ctx); err != nil {
			errs = append(errs, c.cacheError(ErrStoreUnavailable, err))
		}
	}
	return errors.Join(errs...)
}

// awaitClosed is a Close that another has beaten to it.
func (c *Cache[K, V]) awaitClosed(ctx context.Context) error {
	select {
	case <-c.stopped:
	case <-ctx.Done():
		c.abort()
		<-c.stopped
	}
	return nil
}

// begin reports whether the cache is open. If so, Close waits for work.Done.
func (c *Cache[K, V]) begin() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() {
		return false
	}
	c.work.Add(1)
	return true
}

// repeat calls task after the first pause, and again after each pause that it
// returns, until Close. No goroutine is kept in between.
func (c *Cache[K, V]) repeat(first time.Duration, task func() time.Duration) {
	var timer *time.Timer
	timer = c.idleTimer(func() { timer.Reset(task()) })
	timer.Reset(first)
}

// idleTimer returns a timer that, once it is Reset, runs task unless the cache
// is closed.
func (c *Cache[K, V]) idleTimer(task func()) *time.Timer {
	timer := time.AfterFunc(never, func() {
		if c.begin() {
			defer c.work.Done()
			task()
		}
	})
	c.timers = append(c.timers, timer)
	return timer
}

// keepHouse does the work that is kept off the read path.
func (c *Cache[K, V]) keepHouse() time.Duration {
	c.mu.Lock()
	if c.local.CatchUp() { // the machine slept, and heard no notices meanwhile
		c.local.Doubt()
	}
	oldest := c.local.Epoch()
	for f := range c.allFlights() {
		oldest = min(oldest, f.since)
	}
	c.tags.Forget(oldest)
	sweep := c.cleared
	c.cleared = false
	c.mu.Unlock()

	if sweep {
		c.local.Sweep()
	}
	c.refreshAlways()
	return time.Second
}
