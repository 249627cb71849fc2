package herdless

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"math"
	"sync"
	"time"

	"github.com/herdless/herdless/internal/borrow"
)

const (
	maxWarmFailures = 1000

	// warmLinger is how long a batch that is not full waits for more keys.
	warmLinger = 50 * time.Millisecond
)

// WarmOptions pace a call of Warm.
type WarmOptions struct {
	// Concurrency is how many keys, or batches of them, are warmed at once.
	// Default 10.
	Concurrency int
	// Rate is the most keys a second. Zero is no limit.
	Rate float64
	// Progress is given the result so far after each key or batch. Calls do not
	// overlap.
	Progress func(WarmResult)
}

// WarmResult says what became of the keys given to Warm.
type WarmResult struct {
	Loaded int // from the origin, by this instance
	Cached int // fresh in a tier already, or loaded by another instance
	Absent int
	Failed int
	// Failures has the first 1,000 of the keys that failed.
	Failures []WarmFailure
}

// WarmFailure is a key that could not be warmed.
type WarmFailure struct {
	Key string // as text
	Err error
}

// Warm makes sure that the keys are fresh, in batches if there is a LoadMany.
// Its loads yield to those of callers, and instances that warm the same keys
// load each once between them. The keys are read as they are needed.
//
// A key's failure goes into the result and does not stop the rest. The error is
// for a Warm that could not run to its end.
func (c *Cache[K, V]) Warm(ctx context.Context, keys iter.Seq[K], opts WarmOptions) (WarmResult, error) {
	req := c.request(ctx)
	req.cause, req.batch, req.unprotected = CauseWarm, true, false
	switch {
	case !c.canLoad(&req):
		return WarmResult{}, c.cacheError(errors.New("Warm needs Config.Load or Config.LoadMany"))
	case keys == nil:
		return WarmResult{}, c.cacheError(errors.New("Warm needs keys"))
	case opts.Concurrency < 0:
		return WarmResult{}, c.cacheError(errors.New("WarmOptions.Concurrency must not be negative"))
	case opts.Rate < 0 || math.IsNaN(opts.Rate):
		return WarmResult{}, c.cacheError(errors.New("WarmOptions.Rate must not be negative"))
	}
	c.takeValues(&req)
	var giveBack func()
	req.ctx, giveBack = borrow.Context(ctx)
	defer giveBack()
	w := &warmer[K, V]{cache: c, req: req, opts: opts}
	w.run(keys)
	if c.closed.Load() {
		return w.result, ErrClosed
	}
	return w.result, ctx.Err()
}

// warmer is one call of Warm.
type warmer[K comparable, V any] struct {
	cache *Cache[K, V]
	req   request[K, V]
	opts  WarmOptions

	mu     sync.Mutex // guards result, and keeps calls of Progress apart
	result WarmResult
}

// run ranges over the keys on the caller's goroutine, where a panic belongs.
func (w *warmer[K, V]) run(keys iter.Seq[K]) {
	stream, stopped := make(chan K), make(chan struct{})
	go func() {
		defer close(stopped)
		w.dispatch(stream)
	}()
	defer func() {
		close(stream)
		<-stopped
	}()
	for key := range keys {
		select {
		case stream <- w.cache.ownKey(key):
		case <-stopped:
			return
		}
	}
}

// dispatch starts a goroutine for each batch, as the concurrency and rate allow.
func (w *warmer[K, V]) dispatch(stream <-chan K) {
	c := w.cache
	size := c.batchSize(&w.req)
	if w.opts.Rate > 0 { // a tenth of a second's worth, so that the ramp is smooth
		size = int(max(min(float64(size), w.opts.Rate/10), 1))
	}
	var batches sync.WaitGroup
	defer batches.Wait()
	// More than fits in the queue for load slots would only overload it.
	running := make(chan struct{}, min(cmp.Or(w.opts.Concurrency, 10), max(maxBatchLimit/size, 1)))
	ctx, cancel := context.WithCancel(w.req.ctx)
	defer cancel()
	defer context.AfterFunc(c.closing, cancel)()

	for next := c.local.Now(); ; {
		batch := collect(ctx, stream, size)
		select {
		case running <- struct{}{}:
		case <-ctx.Done():
		}
		if wait := next - c.local.Now(); wait > 0 && len(batch) > 0 {
			select {
			case <-time.After(wait):
			case <-ctx.Done():
			}
		}
		if len(batch) == 0 || ctx.Err() != nil || c.closed.Load() {
			return
		}
		if w.opts.Rate > 0 {
			// Timers are late, so a little credit is kept; a stall earns no burst.
			next = max(next, c.local.Now()-10*time.Millisecond)
			next += time.Duration(min(float64(len(batch))/w.opts.Rate*float64(time.Second), float64(never)))
		}
		batches.Go(func() {
			defer func() { <-running }()
			w.record(c.readMany(w.req, batch))
		})
	}
}

// collect returns the next keys: none at the end, and else from one to size.
func collect[K any](ctx context.Context, stream <-chan K, size int) (batch []K) {
	var linger <-chan time.Time
	for len(batch) < size {
		if len(batch) == 1 {
			linger = time.After(warmLinger)
		}
		select {
		case key, ok := <-stream:
			if !ok {
				return batch
			}
			batch = append(batch, key)
		case <-linger:
			return batch
		case <-ctx.Done():
			return nil
		}
	}
	return batch
}

func (w *warmer[K, V]) record(reads []read[K, V]) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range reads {
		switch {
		case !r.served:
			if w.result.Failed++; len(w.result.Failures) < maxWarmFailures {
				w.result.Failures = append(w.result.Failures, WarmFailure{Key: w.cache.keyText(r.key), Err: r.err})
			}
		case r.err != nil:
			w.result.Absent++
		case r.entry.Source == FromOrigin:
			w.result.Loaded++
		default:
			w.result.Cached++
		}
	}
	if w.opts.Progress != nil {
		w.opts.Progress(w.result)
	}
}
