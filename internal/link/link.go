// Package link is one instance's connection to the store. It gives every call
// a timeout, stops calling a store that is down, and replays the invalidations
// that did not get through.
package link

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/herdless/herdless/internal/clock"
	"github.com/herdless/herdless/internal/ratelog"
	"github.com/herdless/herdless/store"
)

// CounterLife is how long the tag counter outlives its last use.
const CounterLife = time.Hour

var errDown = errors.New("it failed several calls in a row")

// Config describes a link.
type Config struct {
	Store    store.Store
	Cache    string
	Instance string
	Timeout  time.Duration
	Announce time.Duration // how long a deleted key stays announced
	Log      *ratelog.Logger
}

// Link is a store as one cache on one instance sees it.
type Link struct {
	Config
	Clock *clock.Follower // of the store

	window atomic.Pointer[window]
	errors atomic.Uint64
	down   atomic.Bool // the breaker is open; set under mu
	owing  atomic.Bool // the backlog is not empty; set under mu

	// Failures in a row. Writes have their own count, because a store can
	// answer reads while its writes hang.
	failedReads, hungWrites atomic.Int32

	ctx     context.Context // ends with Close, and with it the mending
	cancel  context.CancelFunc
	mending sync.WaitGroup

	mu      sync.Mutex
	backlog backlog
	suspect string // the key of the last failure, which is the one to probe
	mender  bool   // the mending goroutine is running
}

// New returns a link. It starts no goroutine while the store is healthy.
func New(cfg Config) *Link {
	l := &Link{Config: cfg}
	l.Clock = clock.NewFollower(l.askClock)
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// NewToken returns a random token that is not zero.
func NewToken() store.Token { return store.Token(max(rand.Uint64(), 1)) }

// Down reports whether the breaker is open.
func (l *Link) Down() bool { return l.down.Load() }

// Errors returns how many store calls have failed.
func (l *Link) Errors() uint64 { return l.errors.Load() }

// Read reads records, after replaying any invalidation that is owed to them.
func (l *Link) Read(keys []string) ([]store.Snapshot, error) {
	return bothTries(l, keys, func(ctx context.Context, keys []string) ([]store.Snapshot, error) {
		if err := l.admit(ctx, len(keys), func(i int) string { return keys[i] }); err != nil {
			return nil, err
		}
		return l.read(ctx, keys)
	})
}

// Apply takes steps that grant no lease, after replaying any invalidation that
// is owed to their keys.
func (l *Link) Apply(steps []store.Step) ([]store.Result, error) {
	return bothTries(l, steps, l.admitAndApply)
}

// Acquire is Apply for steps that ask for leases. After ErrStalled the caller
// may try again by ApplyContext, with new tokens: the first try could yet land
// after an invalidation, and would give a revoked token its permit back.
func (l *Link) Acquire(steps []store.Step) ([]store.Result, error) {
	return firstTry(l, steps, l.admitAndApply)
}

// ApplyContext is one try at any steps, for a caller who may give up.
func (l *Link) ApplyContext(ctx context.Context, steps []store.Step) ([]store.Result, error) {
	return inChunks(ctx, l, steps, l.admitAndApply)
}

func (l *Link) admitAndApply(ctx context.Context, steps []store.Step) ([]store.Result, error) {
	if err := l.admit(ctx, len(steps), func(i int) string { return steps[i].Key }); err != nil {
		return nil, err
	}
	return l.apply(ctx, steps)
}

// Renew takes steps even while the breaker is open. Nobody waits for a
// renewal, and one that gets through saves a second load.
func (l *Link) Renew(steps []store.Step) ([]store.Result, error) {
	return inChunks(context.Background(), l, steps, l.apply)
}

// admit says whether a call on these keys may go to the store.
func (l *Link) admit(ctx context.Context, n int, key func(int) string) error {
	if l.Down() {
		return errDown
	}
	if l.owing.Load() {
		return l.replayFirst(ctx, n, key)
	}
	return nil
}

func (l *Link) read(ctx context.Context, keys []string) ([]store.Snapshot, error) {
	sent := time.Now()
	snapshots, err := l.Store.Read(ctx, store.Query{Cache: l.Cache, Keys: keys})
	if err == nil && len(snapshots) != len(keys) {
		err = fmt.Errorf("it returned %d records for %d keys", len(snapshots), len(keys))
	}
	if err == nil {
		l.follow(ctx, sent, len(keys), func(i int) (string, time.Time) { return keys[i], snapshots[i].Now })
	}
	return snapshots, l.observe(ctx, &l.failedReads, keys[0], err)
}

func (l *Link) apply(ctx context.Context, steps []store.Step) ([]store.Result, error) {
	sent := time.Now()
	results, err := l.Store.Apply(ctx, store.Batch{Cache: l.Cache, From: l.Instance, Steps: steps})
	if err == nil && len(results) != len(steps) {
		err = fmt.Errorf("it returned %d results for %d steps", len(results), len(steps))
	}
	if err == nil {
		l.follow(ctx, sent, len(steps), func(i int) (string, time.Time) { return steps[i].Key, results[i].Now })
	}
	return results, l.observe(ctx, &l.hungWrites, steps[0].Key, err)
}
