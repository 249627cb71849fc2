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

	// ErrStalled ends the first try of a call that deserves a second; see [Link.stalled].
	ErrStalled = fmt.Errorf("%w", errTimeout)
)

// window is a timeout that is shared by the calls that begin at about the same
// time. It spares a busy cache three timers for each miss.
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
		w.ctx, w.cancel = context.WithDeadlineCause(context.Background(), now.Add(l.Timeout), ErrStalled)
		l.window.Store(w)
	}
	return w.ctx
}

// stalled reports whether this process, and not the store, is to blame for a
// timeout: it was paused, or a herd has so filled its run queue that the reply
// lay unread. To go on without the store then would add loads when they hurt most.
func (l *Link) stalled(ctx context.Context) bool {
	if !errors.Is(context.Cause(ctx), ErrStalled) {
		return false
	}
	runtime.Gosched() // a timer jumps the queue, so go to the back of it
	deadline, _ := ctx.Deadline()
	return time.Since(deadline) > l.Timeout/10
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
