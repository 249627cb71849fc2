package sim

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/herdless/herdless/internal/coord"
	"github.com/herdless/herdless/internal/format/keys"
	"github.com/herdless/herdless/store"
)

// maxCalls is far more store calls than any script needs. It turns a busy loop,
// which would stop the fake clock, into a violation.
const maxCalls = 5000

var errRefused = errors.New("connection refused")

// fault is what becomes of one store call.
type fault string

const (
	healthy   fault = ""
	slow      fault = "slow"
	refused   fault = "refused"
	dropped   fault = "dropped"
	twice     fault = "applied twice"
	replyLost fault = "applied, but its reply is lost"
	overdue   fault = "applied after its timeout"
	stalled   fault = "given up late, by a stalled process"
)

// wire is one instance's way to the backend, and the place where calls go
// wrong. It has no notices; see radio.
type wire struct {
	*fleet
	on    *instance
	cuts  atomic.Int32 // partitions in force
	calls atomic.Int32
}

type writeKey struct{}

func (w *wire) Read(ctx context.Context, q store.Query) ([]store.Snapshot, error) {
	q.Keys = slices.Clone(q.Keys)
	began := w.now()
	snapshots, err := carry(ctx, w, func() ([]store.Snapshot, error) { return w.backend.read(w.on, q) })
	for i := range snapshots {
		w.noteReply(began, q.Keys[i])
	}
	return snapshots, err
}

func (w *wire) Apply(ctx context.Context, b store.Batch) ([]store.Result, error) {
	b.Steps = slices.Clone(b.Steps)
	writer, _ := ctx.Value(writeKey{}).(*write)
	began := w.now()
	results, err := carry(ctx, w, func() ([]store.Result, error) { return w.backend.apply(w.on, writer, b), nil })
	for i, step := range b.Steps[:len(results)] {
		if results[i].Status == store.Done && (step.Op == store.Commit || step.Op == store.Renew) {
			w.noteReply(began, step.Key)
		}
	}
	return results, err
}

// noteReply records a reply that can confirm a copy of a key.
func (w *wire) noteReply(began time.Duration, storeKey string) {
	if key, ok := keys.AsEntry(storeKey); ok {
		w.locked(func() { w.on.replies[key] = append(w.on.replies[key], w.since(began)) })
	}
}

func (w *wire) Clear(ctx context.Context, s store.Sweep) (string, error) {
	writer, _ := ctx.Value(writeKey{}).(*write)
	return carry(ctx, w, func() (string, error) { return w.backend.clear(w.on, writer, s) })
}

// carry takes a call to the backend, and its reply back.
func carry[R any](ctx context.Context, w *wire, arrive func() (R, error)) (reply R, err error) {
	w.on.mustBeOpen("called the store")
	began := w.now()
	defer func() {
		if err != nil {
			w.on.noteTrouble(began, err)
		} else if _, isClear := any(reply).(string); !isClear {
			w.locked(func() { w.on.readings = append(w.on.readings, w.since(began)) })
		}
	}()

	f := w.draw()
	there, back := w.dice.upTo(w.Latency, 2*ms), w.dice.upTo(w.Latency, 2*ms)
	switch f {
	case refused:
		return reply, errRefused
	case stalled:
		delay := pick(w.dice, 0, storeTimeout+w.dice.upTo(600*ms, 10*ms))
		w.strays.Go(func() {
			time.Sleep(delay)
			_, _ = arrive()
		})
		<-ctx.Done()
		if errors.Is(context.Cause(ctx), coord.ErrStalled) {
			time.Sleep(storeTimeout / 8)
		}
		return reply, ctx.Err()
	case overdue:
		delay := storeTimeout + w.dice.upTo(300*ms, 10*ms)
		w.strays.Go(func() {
			time.Sleep(delay)
			_, _ = arrive()
		})
		fallthrough
	case dropped:
		<-ctx.Done()
		return reply, ctx.Err()
	case slow:
		there = w.dice.upTo(30*ms, 10*ms)
		back = 30*ms - there
	}
	if err := w.travel(ctx, there); err != nil {
		return reply, err
	}
	if f == twice {
		_, _ = arrive()
	}
	reply, err = arrive()
	if f == replyLost {
		back = time.Hour
	}
	if err := w.travel(ctx, back); err != nil {
		var none R
		return none, err
	}
	return reply, err
}

func (w *wire) draw() fault {
	calls := w.calls.Add(1)
	if calls == maxCalls {
		w.violate("budget", "%v calls the store in a busy loop", w.on)
	}
	if calls >= maxCalls || w.cuts.Load() > 0 {
		return dropped
	}
	if !w.dice.percent(w.FaultyCalls) {
		return healthy
	}
	f := pick(w.dice, slow, slow, refused, dropped, twice, replyLost, overdue, stalled)
	w.note(w.on, nil, "    a store call is %s", f)
	return f
}

// travel lets time pass or, if there is none to pass, perhaps other goroutines.
func (f *fleet) travel(ctx context.Context, d time.Duration) error {
	if d == 0 {
		for range f.dice.below(3) {
			runtime.Gosched()
		}
		return ctx.Err()
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
