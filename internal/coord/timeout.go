package coord

// How long a call of the store may take, and how many may run at once.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/herdless/herdless/internal/coord/patience"
)

const (
	// chunk is the most keys in one store call, so that each fits its timeout.
	chunk = 1000

	// Calls of more than wide keys go to the store maxWide at a time, so that a
	// cache cannot bury the store, or its own small calls, under one burst.
	wide, maxWide = 64, 4
)

var (
	errTimeout = errors.New("no answer within StoreTimeout")
	errTooSlow = errors.New("it is answering, but not within MaxStoreWait")

	// ErrStalled ends the first try of a call that deserves a second; see [Link.stalled].
	ErrStalled = fmt.Errorf("%w", errTimeout)
)

// limit returns how long one call may take at most.
func (l *Link) limit() time.Duration {
	if l.patient {
		return l.MaxWait
	}
	return l.Timeout
}

// bound returns the context for one call that a caller's context bounds too.
func (l *Link) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if !l.patient {
		return context.WithTimeoutCause(ctx, l.Timeout, errTimeout)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, l.MaxWait, errTooSlow)
	return &patience.Context{Context: ctx, Silence: l.Timeout, Stalls: &l.stalls, Hurry: l.Hurry}, cancel
}

// window is a timeout that is shared by the calls that begin at about the same
// time. It spares a busy cache three timers for each miss.
type window struct {
	context.Context
	cancel context.CancelFunc // never needed, as the timer soon fires

	opened time.Time
	keptUp atomic.Bool // the process was on time halfway through
}

// timeout returns a context that ends after at least 99% of the limit.
func (l *Link) timeout() context.Context {
	now := time.Now()
	if w := l.window.Load(); w != nil && now.Sub(w.opened) <= l.Timeout/100 {
		return w
	}
	w := &window{opened: now}
	if l.patient {
		overdue := make(chan struct{})
		ctx, cancel := context.WithDeadlineCause(context.Background(), now.Add(l.MaxWait), errTooSlow)
		w.Context, w.cancel = &patience.Context{Context: ctx, Silence: l.Timeout, Overdue: overdue, Stalls: &l.stalls, Hurry: l.Hurry}, cancel
		time.AfterFunc(patience.ProbeAfter(l.Timeout), func() {
			close(overdue)
			l.stalls.Check(now.Add(patience.ProbeAfter(l.Timeout)), l.Timeout)
		})
	} else {
		w.Context, w.cancel = context.WithDeadlineCause(context.Background(), now.Add(l.Timeout), ErrStalled)
		time.AfterFunc(l.Timeout/2, func() { w.keptUp.Store(!patience.Late(now.Add(l.Timeout/2), l.Timeout)) })
	}
	l.window.Store(w)
	return w
}

// stalled reports whether this process, and not the store, may be to blame for a
// timeout: it was paused, or a herd had so filled its run queue that the call got
// no turn. To go on without the store then would add loads when they hurt most.
// A patient store allows for that by itself.
func (l *Link) stalled(ctx context.Context) bool {
	w, ok := ctx.(*window)
	return ok && !l.patient && w.Err() != nil && (!w.keptUp.Load() || patience.Late(w.opened.Add(l.Timeout), l.Timeout))
}

// lane admits a few wide calls at a time.
type lane struct {
	turns    chan struct{}
	timeouts atomic.Uint64 // of its calls so far
}

func newLane() *lane { return &lane{turns: make(chan struct{}, maxWide)} }

// enter waits for a wide call's turn. Unless it fails, leave must follow. A call
// that times out fails those behind it, as nobody is to wait out two timeouts.
func (l *lane) enter() error {
	before := l.timeouts.Load()
	l.turns <- struct{}{}
	if l.timeouts.Load() != before {
		<-l.turns
		return errTimeout
	}
	return nil
}

func (l *lane) leave(err error) {
	if errors.Is(err, errTimeout) {
		l.timeouts.Add(1)
	}
	<-l.turns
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
		ctx, cancel := l.bound(ctx)
		results, err := call(ctx, part)
		cancel()
		if err != nil || len(part) == len(items) {
			return results, err
		}
		all = append(all, results...)
	}
	return all, nil
}
