package link

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/herdless/herdless/store"
)

const (
	tripAfter = 3 // failures in a row

	// A store that is down is probed after firstPause, doubling to maxPause.
	firstPause = 50 * time.Millisecond
	maxPause   = time.Second
)

// observe tells the breaker how a call ended, and returns the error to report.
func (l *Link) observe(ctx context.Context, streak *atomic.Int32, key string, err error) error {
	if err == nil {
		if streak.Load() != 0 {
			streak.Store(0)
		}
		return nil
	}
	// A socket's deadline can fire just before the context's own timer.
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done()
	}
	if l.stalled(ctx) {
		return ErrStalled
	}
	hung := errors.Is(context.Cause(ctx), errTimeout)
	if hung {
		err = errTimeout // not DeadlineExceeded, which callers would take for their own
	} else if ctx.Err() != nil {
		return ctx.Err() // the caller gave up, which says nothing about the store
	}
	l.errors.Add(1)
	l.Log.Log(slog.LevelWarn, "herdless: a store call failed", slog.Any("error", err))

	// A write that is refused at once costs callers nothing, and a full store
	// still has values to read.
	if (hung || streak == &l.failedReads) && streak.Add(1) >= tripAfter {
		l.trip(key)
	}
	return err
}

func (l *Link) trip(key string) {
	l.mu.Lock()
	tripped := !l.down.Swap(true)
	l.suspect = key
	l.startMending()
	l.mu.Unlock()
	if tripped {
		l.Log.Log(slog.LevelError, "herdless: the store is down; going on without it")
	}
}

// startMending needs mu.
func (l *Link) startMending() {
	if !l.mender && l.ctx.Err() == nil {
		l.mender = true
		l.mending.Go(l.mend)
	}
}

// mend runs until the breaker is closed and nothing is owed. Callers never
// probe, so an outage costs them nothing; and the pauses are random, so a fleet
// does not return to the store all at once.
func (l *Link) mend() {
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-l.ctx.Done():
			return
		}
		if l.Down() && !l.probe() {
			continue
		}
		if l.replay(l.ctx) == nil {
			pause = firstPause / 2
		}
		l.mu.Lock()
		done := !l.Down() && !l.owing.Load()
		l.mender = !done
		l.mu.Unlock()
		if done {
			return
		}
	}
}

// probe closes the breaker if the store answers a read, and a write if writes hung.
func (l *Link) probe() bool {
	l.mu.Lock()
	key := l.suspect
	l.mu.Unlock()

	if _, err := inChunks(l.ctx, l, []string{key}, l.read); err != nil {
		return false
	}
	if l.hungWrites.Load() > 0 {
		noop := store.Step{Op: store.Release, Key: key, Token: NewToken()}
		if _, err := inChunks(l.ctx, l, []store.Step{noop}, l.apply); errors.Is(err, errTimeout) {
			return false
		}
		l.hungWrites.Store(0)
	}
	l.mu.Lock()
	l.down.Store(false)
	l.mu.Unlock()
	l.Log.Log(slog.LevelInfo, "herdless: the store is back")
	return true
}
