package link

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"
)

// chunk is the most keys in one store call, so that each fits its timeout.
const chunk = 1000

var (
	errTimeout = errors.New("no answer within StoreTimeout")

	// errStalled ends the first try of a call that may have a second.
	errStalled = fmt.Errorf("%w", errTimeout)
)

// window is a timeout that is shared by the calls that begin at about the same
// time. A timer for each would be a tenth of the cost of a busy cache's misses.
type window struct {
	ctx    context.Context
	cancel context.CancelFunc // never needed, as the timer soon fires
	closes time.Time          // to further calls
}

// timeout returns a context that ends after at least 99% of Timeout.
func (l *Link) timeout() context.Context {
	w, now := l.window.Load(), time.Now()
	if w == nil || now.After(w.closes) {
		w = &window{closes: now.Add(l.Timeout / 100)}
		w.ctx, w.cancel = context.WithDeadlineCause(context.Background(), now.Add(l.Timeout), errStalled)
		l.window.Store(w)
	}
	return w.ctx
}

// stalled reports whether this process, and not the store, is to blame for a
// timeout: it was paused, or a herd has so filled its run queue that the reply
// lay unread. To go on without the store then would add loads when they hurt most.
func (l *Link) stalled(ctx context.Context) bool {
	if context.Cause(ctx) != errStalled { //nolint:errorlint // never wrapped
		return false
	}
	runtime.Gosched() // a timer jumps the queue, so go to the back of it
	deadline, _ := ctx.Deadline()
	return time.Since(deadline) > l.Timeout/10
}

// timed makes a call under a timeout. If no caller's context bounds it, and the
// process stalled, it is made once more; the store's contract allows for that.
func timed[T, R any](ctx context.Context, l *Link, items []T, call func(context.Context, []T) ([]R, error)) ([]R, error) {
	if ctx == context.Background() {
		if results, err := call(l.timeout(), items); err != errStalled { //nolint:errorlint // never wrapped
			return results, err
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, l.Timeout, errTimeout)
	defer cancel()
	return call(ctx, items)
}

// inChunks makes one timed call for each chunk of items.
func inChunks[T, R any](ctx context.Context, l *Link, items []T, call func(context.Context, []T) ([]R, error)) ([]R, error) {
	var all []R
	for part := range slices.Chunk(items, chunk) {
		results, err := timed(ctx, l, part, call)
		if err != nil || len(part) == len(items) {
			return results, err
		}
		all = append(all, results...)
	}
	return all, nil
}
