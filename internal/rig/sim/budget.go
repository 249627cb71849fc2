package sim

// A Budget, and its way to the store.

import (
	"context"
	"slices"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/coord/patience"
	"github.com/herdless/herdless/store"
)

// budgetPrefix keeps a budget's records apart from the cache's.
const budgetPrefix = "budget/"

// pause is a call of Budget.Pause.
type pause struct {
	span
	on    *instance
	lasts time.Duration
	err   error
}

func (in *instance) newBudget() *herdless.Budget {
	if !in.budgeted() {
		return nil
	}
	cfg := herdless.BudgetConfig{Name: "origin", Loads: in.BudgetLoads, Rate: in.BudgetRate}
	if in.Store && in.sabotage != noSharedBudget {
		cfg.Store = in.budgetStore()
	}
	budget, err := herdless.NewBudget(cfg)
	if err != nil {
		panic(err)
	}
	return budget
}

func (in *instance) budgetStore() store.Store {
	w := budgetWire{in.wire}
	switch {
	case in.Notices && in.Patient:
		return struct {
			*budgetRadio
			patience.Marker
		}{budgetRadio: &budgetRadio{budgetWire: w}}
	case in.Notices:
		return &budgetRadio{budgetWire: w}
	case in.Patient:
		return struct {
			budgetWire
			patience.Marker
		}{budgetWire: w}
	default:
		return w
	}
}

func (in *instance) pauseBudget(d time.Duration) {
	<-in.ready
	p := &pause{on: in, lasts: d}
	in.note(in, func(m moment) { p.begin = m }, "Pause for %v begins", d)
	var err error
	if in.sabotage != noPause {
		err = in.budget.Pause(context.Background(), d)
	}
	in.note(in, func(m moment) { p.end, p.err, in.pauses = m, err, append(in.pauses, p) }, "Pause returns %v", err)
}

// closeBudget follows the cache's Close, so no load can hold it up.
func (in *instance) closeBudget(ctx context.Context) {
	if err := in.budget.Close(ctx); err != nil {
		in.violate("P12", "the budget of %v did not close: %v", in, err)
	}
}

// budgetWire has the faults of the cache's wire. Its calls are recorded apart, as
// their failures are no exception to the cache's promises.
type budgetWire struct{ *wire }

func (w budgetWire) Read(ctx context.Context, q store.Query) ([]store.Snapshot, error) {
	keys := slices.Clone(q.Keys)
	return carryBudget(ctx, w, reads, func() (snapshots []store.Snapshot) {
		for _, key := range keys {
			snapshots = append(snapshots, w.backend.mem.read(budgetPrefix+key))
		}
		return snapshots
	})
}

func (w budgetWire) Apply(ctx context.Context, b store.Batch) ([]store.Result, error) {
	steps := slices.Clone(b.Steps)
	return carryBudget(ctx, w, writes, func() (results []store.Result) {
		for _, step := range steps {
			results = append(results, w.backend.budgetStep(b.From, step))
		}
		w.note(w.on, nil, "    budget: %v", applyLog{steps, results})
		return results
	})
}

// carryBudget makes a call. arrive is the backend's part, and is called under busy.
func carryBudget[R any](ctx context.Context, w budgetWire, kind traffic, arrive func() R) (reply R, err error) {
	began := w.now()
	ctx, stop := w.heedSilence(ctx, kind)
	defer stop()
	alone := func() R {
		w.backend.busy.Lock()
		defer w.backend.busy.Unlock()
		return arrive()
	}
	var answer R
	if err := w.roundTrip(ctx, &exchange{kind: kind}, func() { answer = alone() }, func() { alone() }); err != nil {
		w.on.noteBudgetTrouble(began, err)
		return reply, silenceOr(ctx, err)
	}
	w.locked(func() { w.budgetCall = max(w.budgetCall, w.now()-began) })
	return answer, nil
}

// noteBudgetTrouble records a failed call. The trouble lasts for as long as the
// budget then says that it is cut off, which takes it a few tries to decide.
func (in *instance) noteBudgetTrouble(began time.Duration, err error) {
	var i int
	in.note(in, func(m moment) {
		i = len(in.budgetTroubles)
		in.budgetTroubles = append(in.budgetTroubles, span{moment{m.seq, began}, never})
	}, "    a call of the budget fails: %v", err)
	in.strays.Go(func() {
		<-in.ready
		for over := false; !over; {
			time.Sleep(storeTimeout)
			cutOff := in.budget.Stats().CutOff
			in.locked(func() {
				// A later trouble carries on from this one.
				over = !cutOff || in.closing.end != never || i < len(in.budgetTroubles)-1
				in.budgetTroubles[i].end = moment{len(in.lines), in.now()}
			})
		}
	})
}

// budgetStep takes a step and sends its notice. It needs busy.
func (b *backend) budgetStep(from string, step store.Step) store.Result {
	notice := store.Notice{Event: step.Op.Event(), Key: step.Key, From: from}
	step.Key = budgetPrefix + step.Key
	if b.sabotage == noReturn && step.Op == store.Release {
		return store.Result{Status: store.Done, Now: b.mem.now()}
	}
	if b.sabotage == noReturn {
		step.TTL = time.Hour
	}
	result := b.mem.apply(from, step)
	if notice.Event != 0 && result.Status == store.Done {
		for _, r := range b.budgetRadios {
			if r.cuts.Load() == 0 && !r.dice.percent(r.LostNotices) {
				r.receive(notice)
			}
		}
	}
	return result
}

// budgetRadio is a budgetWire with notices, which may be lost without a warning.
type budgetRadio struct {
	budgetWire
	receive func(store.Notice)
}

func (r *budgetRadio) Subscribe(_ string, receive func(store.Notice)) (stop func()) {
	b := r.backend
	b.busy.Lock()
	defer b.busy.Unlock()
	r.receive, b.budgetRadios = receive, append(b.budgetRadios, r)
	receive(store.Notice{Event: store.Listening})
	return func() {
		b.busy.Lock()
		defer b.busy.Unlock()
		b.budgetRadios = slices.DeleteFunc(b.budgetRadios, func(other *budgetRadio) bool { return other == r })
	}
}
