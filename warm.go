package herdless

import (
	"context"
	"iter"

	"github.com/herdless/herdless/internal/engine"
	"github.com/herdless/herdless/internal/local"
)

const maxWarmFailures = 1000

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
	var stream iter.Seq[local.Key]
	if keys != nil {
		stream = func(yield func(local.Key) bool) {
			keys(func(key K) bool { return yield(c.types.key(key)) })
		}
	}
	return warm(ctx, c.engine, c.types, stream, opts)
}

func warm(ctx context.Context, e *engine.Engine, front engine.Frontend, keys iter.Seq[local.Key], opts WarmOptions) (WarmResult, error) {
	var result WarmResult
	err := e.Warm(ctx, keys, &engine.Warmer{Concurrency: opts.Concurrency, Rate: opts.Rate, Record: func(reads []engine.Read) {
		for i := range reads {
			result.add(&reads[i], front)
		}
		if opts.Progress != nil {
			opts.Progress(result)
		}
	}})
	return result, err
}

func (w *WarmResult) add(r *engine.Read, front engine.Frontend) {
	switch {
	case !r.Served:
		w.Failed++
		if len(w.Failures) < maxWarmFailures {
			w.Failures = append(w.Failures, WarmFailure{Key: front.Show(r.Key.Typed), Err: r.Err})
		}
	case r.Entry == nil:
		w.Absent++
	case r.Source == engine.FromOrigin:
		w.Loaded++
	default:
		w.Cached++
	}
}

// HotKeys returns up to n keys, the most read on this instance first: the list
// worth saving for Warm. Old reads fade. It visits every local entry.
func (c *Cache[K, V]) HotKeys(n int) []K {
	if n <= 0 {
		return nil
	}
	hottest := c.local.Hottest(n)
	keys := make([]K, len(hottest))
	for i, key := range hottest {
		keys[i] = typed[K](key.Typed)
	}
	return keys
}
