package engine

// What a loader lends out while it waits for another load: its slot, if that is of
// the same cache, and its place, if that load may need one in the same budget.

import (
	"slices"
	"sync"

	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/internal/limit/share"
)

// lending has the budgets that a cache's loads may need, and the loaders that wait
// for those loads. Beside the cache's own budget, they are all that its loaders
// have been seen to wait for. The chain of calls would not tell that, as a loader
// may join a load that somebody else began.
type lending struct {
	mu      sync.Mutex // no other cache's is taken under it
	budgets []*share.Budget
	loans   map[*loan]struct{}
}

// loan is one wait of a loader.
type loan struct {
	outer  *Call
	places []*limit.Slot // of that loader, or of those that led to it
}

// lend begins the wait of a request that a loader has made.
func (e *Engine) lend(req *Request) *loan {
	req.outer.slot.BeginWait()
	e.lending.learn(e.cfg.Budget)
	l := &loan{outer: req.outer}
	for _, budget := range e.lending.add(l) {
		req.outer.engine.lending.learn(budget)
	}
	if req.parent != nil {
		req.parent.slot.Yield()
	}
	return l
}

// takeBack waits for the slot before the place, as every load does.
func (e *Engine) takeBack(req *Request, l *loan) {
	e.lending.remove(l)
	if req.parent != nil {
		req.parent.slot.Resume(req.ctx.Done())
	}
	req.outer.slot.EndWait()
}

// add returns the budgets that are known so far.
func (n *lending) add(l *loan) []*share.Budget {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.loans == nil {
		n.loans = map[*loan]struct{}{}
	}
	n.loans[l] = struct{}{}
	for _, budget := range n.budgets {
		l.borrow(budget)
	}
	return n.budgets
}

func (n *lending) remove(l *loan) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.loans, l)
	for _, slot := range l.places {
		slot.EndBorrow()
	}
}

// learn adds a budget, here and in each cache whose loader is waiting here.
func (n *lending) learn(budget *share.Budget) {
	var waiting []*Engine
	n.mu.Lock()
	if budget != nil && !slices.Contains(n.budgets, budget) {
		n.budgets = append(n.budgets, budget)
		for l := range n.loans {
			l.borrow(budget)
			waiting = append(waiting, l.outer.engine)
		}
	}
	n.mu.Unlock()
	for _, e := range waiting {
		e.lending.learn(budget)
	}
}

func (l *loan) borrow(budget *share.Budget) {
	if lender := l.outer.runningOn(budget); lender != nil {
		lender.slot.Borrow()
		l.places = append(l.places, lender.slot)
	}
}
