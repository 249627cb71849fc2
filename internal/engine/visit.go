package engine

// Requests to the origin that are no loads, but count against the budget.

import (
	"context"
	"sync"
	"time"

	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/internal/limit/share"
)

// Visit is a request that a front end sends to the origin by itself, such as an
// HTTP POST. It has a place and a start as a load does, and like a loader it lends
// its place to the reads that it leads to. A nil Visit is that of a cache with no
// budget, and its methods do nothing.
type Visit struct {
	call    Call    // with no flights
	request Request // which has borrowed from the loaders that led to it
	loan    *loan   // nil if there are none
	release func()
	ended   sync.Once
}

// turn is closed when a visit's slot is granted.
type turn chan struct{}

func (t turn) Granted() { close(t) }

// CountVisitsAsLoads makes visits share Config.MaxLoads with the loads. Call it
// before the first read.
func (e *Engine) CountVisitsAsLoads() { e.visits = e.limiter }

// Visit waits for the budget, and fails as a read that waits for it would.
func (e *Engine) Visit(ctx context.Context) (*Visit, error) {
	if e.cfg.Budget == nil {
		return nil, nil
	}
	v := &Visit{request: Request{ctx: ctx}}
	req := &v.request
	req.outer = CallOf(ctx)
	e.mu.Lock()
	req.parent, req.lender = req.outer.runningIn(e), req.outer.runningOn(e.cfg.Budget)
	e.mu.Unlock()

	granted := make(turn)
	slot, held := e.visits.Claim(max(req.rank(), limit.Caller), 1, granted)
	if slot == nil {
		e.stats.overloads.Add(1)
		return nil, e.Error(ErrOverloaded)
	}
	v.release = slot.Release
	v.begin(e, slot, &req.Order, new(loaderContext))
	v.call.ctx.call.Store(&v.call)
	if req.outer != nil {
		v.loan = e.lend(req)
	}
	var err error
	if !held {
		err = e.awaitTurn(ctx, granted)
	}
	if err == nil && slot.Refused() {
		err = e.Error(ErrClosed, share.ErrClosed)
	}
	if err != nil {
		v.End()
		return nil, err
	}
	slot.Begin()
	return v, nil
}

func (v *Visit) begin(e *Engine, slot *limit.Slot, o *Order, ctx *loaderContext) {
	c := &v.call
	c.engine, c.slot, c.order, c.ctx = e, slot, o, ctx
	c.running, c.flights = true, []*Flight{} // not nil, so that a search for a cycle goes on past it
}

func (e *Engine) awaitTurn(ctx context.Context, granted turn) error {
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(e.cfg.MaxWait):
		e.stats.overloads.Add(1)
		return e.Error(ErrWaitTimeout, ErrOverloaded)
	}
}

// HandOver gives a load's place to a visit, for a response that is still arriving
// when the loader returns. The loader calls it last. A borrowed place is not handed
// over, as the lender needs it back before it can read the response.
func (c *Call) HandOver() *Visit {
	if c == nil || c.engine.cfg.Budget == nil || c.order.lender != nil {
		return nil
	}
	v := &Visit{release: c.slot.KeepPlace()}
	v.begin(c.engine, c.slot, &Order{outer: c.order.outer}, c.ctx)
	c.ctx.call.CompareAndSwap(c, &v.call)
	return v
}

// Context returns ctx for whatever the visit runs.
func (v *Visit) Context(ctx context.Context) context.Context {
	if v == nil {
		return ctx
	}
	return visitContext{ctx, v}
}

type visitContext struct {
	context.Context
	visit *Visit
}

func (ctx visitContext) Value(key any) any {
	if key != (callKey{}) {
		return ctx.Context.Value(key)
	}
	if c := ctx.visit.call.ctx.call.Load(); c != nil {
		return c
	}
	return ctx.visit.request.outer
}

// End gives the place back, and may be called more than once. If a loader has led
// to the visit, End waits until that has its own place again.
func (v *Visit) End() {
	if v == nil {
		return
	}
	v.ended.Do(func() {
		c := &v.call
		c.ctx.call.Store(nil)
		c.engine.mu.Lock()
		c.running = false
		c.engine.mu.Unlock()
		v.release()
		if v.loan != nil {
			c.engine.takeBack(&v.request, v.loan)
		}
	})
}
