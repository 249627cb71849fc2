package coord

// How many claims an instance has under way.
//
// In a cold start every instance finds the same keys free, and all but one of the
// claims for each are in vain. Redis runs all that it has read before it replies to
// any, so a fleet that sends them all at once silences a healthy server. Claims
// therefore start a few at a time. More follow while they are granted, and when one
// loses its race, those that were waiting are put off.

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/herdless/herdless/store"
)

// A burst starts with firstClaims, and each that does not lose makes room for rampUp more.
const firstClaims, rampUp = 16, 3

// ramp admits claims. The zero ramp is idle.
type ramp struct {
	mu       sync.Mutex // guards the fields below
	underWay int        // claims; if there are none, nobody waits
	extra    int        // how many more than firstClaims may be
	waiting  []*waiter
}

type waiter struct {
	claims  int
	insists bool
	verdict chan verdict
}

// verdict ends a wait. The zero verdict admits the claims.
type verdict struct {
	putOff bool
	trip   time.Duration // of the claim that lost
	err    error
}

// enter waits for the claims' turn. If it admits them, leave must follow.
func (r *ramp) enter(claims int, insists bool) verdict {
	r.mu.Lock()
	if len(r.waiting) == 0 && r.hasRoom() {
		r.underWay += claims
		r.mu.Unlock()
		return verdict{}
	}
	w := &waiter{claims, insists, make(chan verdict, 1)}
	r.waiting = append(r.waiting, w)
	r.mu.Unlock()
	return <-w.verdict
}

func (r *ramp) hasRoom() bool { return r.underWay < firstClaims+r.extra }

// leave takes the answers to claims that were admitted. If they have timed out, so
// have those behind them, as nobody is to wait out two timeouts.
func (r *ramp) leave(answers []Lease, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.underWay -= len(answers)
	switch {
	case errors.Is(err, errTimeout), errors.Is(err, errTooSlow):
		r.dismiss(verdict{err: err})
	case slices.ContainsFunc(answers, lostRace):
		r.dismiss(verdict{putOff: true, trip: answers[0].Trip})
	case len(r.waiting) > 0:
		r.extra += rampUp * len(answers)
	}
	for len(r.waiting) > 0 && r.hasRoom() {
		w := r.waiting[0]
		r.waiting, r.underWay = r.waiting[1:], r.underWay+w.claims
		w.verdict <- verdict{}
	}
	if r.underWay == 0 {
		r.extra, r.waiting = 0, nil
	}
}

func lostRace(l Lease) bool { return l.Status == store.Held || l.Status == store.Changed }

// dismiss starts the ramp again, and gives the verdict to all who must take it. It needs mu.
func (r *ramp) dismiss(v verdict) {
	staying := r.waiting[:0]
	for _, w := range r.waiting {
		if v.putOff && w.insists {
			staying = append(staying, w)
		} else {
			w.verdict <- v
		}
	}
	r.extra, r.waiting = 0, staying
}
