package coord

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
)

// chunk is the most keys in one store call, so that each fits its timeout.
const chunk = 1000

var (
	errTimeout = errors.New("no answer within StoreTimeout")

	// ErrStalled ends the first try of a call that deserves a second; see [Link.stalled].
	ErrStalled = fmt.Errorf("%w", errTimeout)
)

// window is a timeout that is shared by the calls that begin at about the same
// time. It spares a busy cache three timers for each miss.
type window struct {
	context.Context
	cancel context.CancelFunc // never needed, as the timer soon fires

	opened time.Time
	keptUp atomic.Bool // the process was on time halfway through
}

// timeout returns a context that ends after at least 99% of Timeout.
func (l *Link) timeout() context.Context {
	now := time.Now()
	if w := l.window.Load(); w != nil && now.Sub(w.opened) <= l.Timeout/100 {
		return w
	}
	w := &window{opened: now}
	w.Context, w.cancel = context.WithDeadlineCause(context.Background(), now.Add(l.Timeout), ErrStalled)
	time.AfterFunc(l.Timeout/2, func() { w.keptUp.Store(l.onTime(now.Add(l.Timeout / 2))) })
	l.window.Store(w)
	return w
}

// onTime reports whether a goroutine that was due to run gets its turn soon after.
func (l *Link) onTime(due time.Time) bool {
	runtime.Gosched() // a timer jumps the run queue, so go to the back of it
	return time.Since(due) <= l.Timeout/10
}

// stalled reports whether this process, and not the store, may be to blame for a
// timeout: it was paused, or a herd had so filled its run queue that the call got
// no turn. To go on without the store then would add loads when they hurt most.
func (l *Link) stalled(ctx context.Context) bool {
	w, ok := ctx.(*window)
	return ok && w.Err() != nil && (!w.keptUp.Load() || !l.onTime(w.opened.Add(l.Timeout)))
}

// firstTry makes a call that no caller's context bounds. It may fail with ErrStalled.
func firstTry[T, R any](l *Link, items []T, call func(context.Context, []T) ([]R, error)) ([]R, error) {
	if len(items) == 0 || len(items) > chunk {
		return inChunks(context.Background(), l, items, call)
	}
	return call(l.timeout(), items)
}

// bothTries is firstTry, and the same call once more if the process stalled.
func bothTries[T, R any](l *Link, items []T, call func(context.Context, []T) ([]R, error)) ([]R, error) {
	results, err := firstTry(l, items, call)
	if errors.Is(err, ErrStalled) {
		return inChunks(context.Background(), l, items, call)
	}
	return results, err
}

// inChunks makes one call, with its own timeout, for each chunk of items.
func inChunks[T, R any](ctx context.Context, l *Link, items []T, call func(context.Context, []T) ([]R, error)) ([]R, error) {
	var all []R
	for part := range slices.Chunk(items, chunk) {
		ctx, cancel := context.WithTimeoutCause(ctx, l.Timeout, errTimeout)
		results, err := call(ctx, part)
		cancel()
		if err != nil || len(part) == len(items) {
			return results, err
		}
		all = append(all, results...)
	}
	return all, nil
}
