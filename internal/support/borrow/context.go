package borrow

import (
	"context"
	"sync"
	"time"
)

// Context returns a stand-in for ctx that other goroutines may go on using.
// Once giveBack has returned, it has no values and never touches ctx again.
//
// Even context.WithTimeout needs this: it may start a goroutine that calls
// the parent's methods at any later time.
func Context(ctx context.Context) (_ context.Context, giveBack func()) {
	b := &borrowed{done: ctx.Done(), owner: ctx}
	b.deadline, b.hasDeadline = ctx.Deadline()
	return b, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.owner, b.err = nil, ctx.Err()
	}
}

type borrowed struct {
	done        <-chan struct{}
	deadline    time.Time
	hasDeadline bool

	mu    sync.RWMutex
	owner context.Context // nil once it is given back
	err   error           // the owner's at that moment
}

func (b *borrowed) Deadline() (time.Time, bool) { return b.deadline, b.hasDeadline }
func (b *borrowed) Done() <-chan struct{}       { return b.done }

func (b *borrowed) Err() error {
	select {
	case <-b.done:
	default:
		return nil
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	err := b.err
	if b.owner != nil {
		err = b.owner.Err()
	}
	if err == nil {
		return context.Canceled
	}
	return err
}

func (b *borrowed) Value(key any) any {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if b.owner == nil {
		return nil
	}
	return b.owner.Value(key)
}
