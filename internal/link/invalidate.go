package link

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/herdless/herdless/internal/keys"
	"github.com/herdless/herdless/store"
)

// MaxBacklog is how many failed invalidations are kept. Beyond that they
// become one Clear.
const MaxBacklog = 10_000

var errClearOwed = errors.New("a Clear has yet to reach it")

// backlog is what the store is owed. Each debt has a serial number, so that a
// replay settles only the debts that were there when it began.
type backlog struct {
	keys   map[string]uint64
	clear  uint64 // zero if no Clear is owed
	serial uint64
}

// Invalidate takes a Delete or an Expire step on each of these entries or
// tags. If that fails, they are deleted as soon as the store allows.
func (l *Link) Invalidate(ctx context.Context, op store.Op, storeKeys []string) error {
	storeKeys = slices.Compact(slices.Sorted(slices.Values(storeKeys)))
	done := 0
	_, err := inChunks(ctx, l, storeKeys, func(ctx context.Context, part []string) ([]store.Result, error) {
		if l.Down() {
			return nil, errDown
		}
		err := l.invalidate(ctx, op, part)
		if err == nil {
			done += len(part)
		}
		return nil, err
	})
	if err != nil {
		l.Owe(storeKeys[done:]...)
	}
	return err
}

func (l *Link) invalidate(ctx context.Context, op store.Op, storeKeys []string) error {
	steps, tagged := make([]store.Step, len(storeKeys)), false
	for i, key := range storeKeys {
		steps[i] = store.Step{Op: op, Key: key}
		if _, isTag := keys.AsTag(key); isTag {
			tagged = true
		} else {
			steps[i].Announce = l.Announce
		}
	}
	if tagged { // the tick must come first; see tags.Load
		tick := store.Step{Op: store.Tick, Key: keys.Counter, Token: NewToken(), TTL: CounterLife}
		if _, err := l.apply(ctx, []store.Step{tick}); err != nil {
			if ctx.Err() != nil {
				return err
			}
			// A full store refuses the tick. Deleting the counter has the same
			// effect on running loads, and needs no room.
			if _, err := l.apply(ctx, []store.Step{{Op: store.Delete, Key: keys.Counter}}); err != nil {
				return err
			}
		}
	}
	_, err := l.apply(ctx, steps)
	return err
}

// Clear deletes every record of the cache, now or as soon as the store allows.
func (l *Link) Clear(ctx context.Context) error {
	err := errDown
	if !l.Down() {
		err = l.clear(ctx)
	}
	if err != nil {
		l.borrow(func(b *backlog) { b.keys, b.clear = nil, b.serial })
	}
	return err
}

func (l *Link) clear(ctx context.Context) error {
	sweep := store.Sweep{Cache: l.Cache, From: l.Instance}
	for {
		page, cancel := context.WithTimeoutCause(ctx, l.Timeout, errTimeout)
		cursor, err := l.Store.Clear(page, sweep)
		err = l.observe(page, &l.hungWrites, keys.Counter, err)
		cancel()
		if err != nil || cursor == "" {
			return err
		}
		sweep.Cursor = cursor
	}
}

// Owe has these records deleted as soon as the store allows.
func (l *Link) Owe(storeKeys ...string) {
	l.borrow(func(b *backlog) {
		for _, key := range storeKeys {
			if b.keys == nil {
				b.keys = map[string]uint64{}
			}
			if b.keys[key] = b.serial; len(b.keys) > MaxBacklog {
				b.keys, b.clear = nil, b.serial
				return
			}
		}
	})
}

func (l *Link) borrow(add func(*backlog)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.backlog.serial++
	add(&l.backlog)
	l.owing.Store(true)
	l.startMending()
}

// Unsent returns how many invalidations are owed. A Clear counts as one.
func (l *Link) Unsent() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.backlog.keys) + int(min(l.backlog.clear, 1))
}

// replayFirst replays what is owed to these keys, so that nothing is read from
// them, or committed to them, that an invalidation should have removed.
func (l *Link) replayFirst(ctx context.Context, n int, key func(int) string) error {
	var owed []string
	l.mu.Lock()
	b := l.backlog
	for i := range n {
		if _, ok := b.keys[key(i)]; ok {
			owed = append(owed, key(i))
		}
	}
	l.mu.Unlock()
	if b.clear != 0 {
		return errClearOwed
	}
	return l.pay(ctx, slices.Compact(slices.Sorted(slices.Values(owed))), b.serial)
}

// replay replays all that was owed when it began.
func (l *Link) replay(ctx context.Context) error {
	l.mu.Lock()
	b := l.backlog
	owed := slices.Sorted(maps.Keys(b.keys))
	l.mu.Unlock()

	if b.clear != 0 {
		if err := l.clear(ctx); err != nil {
			return err
		}
		l.settle(func(now *backlog) {
			if now.clear == b.clear {
				now.clear = 0
			}
		})
	}
	_, err := inChunks(ctx, l, owed, func(ctx context.Context, part []string) ([]store.Result, error) {
		return nil, l.pay(ctx, part, b.serial)
	})
	return err
}

func (l *Link) pay(ctx context.Context, owed []string, upTo uint64) error {
	if len(owed) == 0 {
		return nil
	}
	if err := l.invalidate(ctx, store.Delete, owed); err != nil {
		return err
	}
	l.settle(func(b *backlog) {
		for _, key := range owed {
			if b.keys[key] <= upTo {
				delete(b.keys, key)
			}
		}
	})
	return nil
}

func (l *Link) settle(remove func(*backlog)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	remove(&l.backlog)
	l.owing.Store(len(l.backlog.keys) > 0 || l.backlog.clear != 0)
}

// Close stops the mending, tries the backlog once more, and reports what is
// still owed.
func (l *Link) Close(ctx context.Context) error {
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.mending.Wait()

	err := l.replay(ctx)
	if err == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.backlog.clear != 0 {
		return fmt.Errorf("a Clear was never sent: %w", err)
	}
	return fmt.Errorf("%d invalidations were never sent: %w", len(l.backlog.keys), err)
}
