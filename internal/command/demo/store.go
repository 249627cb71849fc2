package demo

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/herdless/herdless/internal/coord"
	"github.com/herdless/herdless/store"
)

// probe checks that the store takes a write, with a record that expires at once.
func probe(ctx context.Context, s store.Store) error {
	call, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	pin := store.Step{Op: store.Pin, Key: "probe", Token: coord.NewToken(), TTL: time.Millisecond}
	if _, err := s.Apply(call, store.Batch{Cache: cacheName(), Steps: []store.Step{pin}}); err != nil && ctx.Err() == nil {
		return fmt.Errorf("herdless: %w", explain(err))
	}
	return ctx.Err()
}

func explain(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the store did not answer within %v", storeTimeout)
	}
	return fmt.Errorf("%w: %w", errStoreFailed, err)
}

// witness keeps a store's first error, which a cache hides from its callers.
type witness struct {
	store.Store
	first atomic.Pointer[error]
}

// watch returns the store to use in place of s.
func (w *witness) watch(s store.Store) store.Store {
	w.Store = s
	switch s := s.(type) {
	case store.LossReporter:
		return struct {
			store.Store
			store.LossReporter
		}{w, s}
	case store.Notifier:
		return struct {
			store.Store
			store.Notifier
		}{w, s}
	}
	return w
}

func (w *witness) Read(ctx context.Context, q store.Query) ([]store.Snapshot, error) {
	snapshots, err := w.Store.Read(ctx, q)
	return snapshots, w.note(err)
}

func (w *witness) Apply(ctx context.Context, b store.Batch) ([]store.Result, error) {
	results, err := w.Store.Apply(ctx, b)
	return results, w.note(err)
}

func (w *witness) note(err error) error {
	if err != nil {
		w.first.CompareAndSwap(nil, new(err))
	}
	return err
}

func (w *witness) cause() error {
	if first := w.first.Load(); first != nil {
		return explain(*first)
	}
	return errStoreFailed
}
