package share

import (
	"time"

	"github.com/herdless/herdless/internal/format/budget"
	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/store"
)

// waitLease tells operators that the instance is waiting. Nothing depends on it.
type waitLease struct {
	token   store.Token
	written time.Time
}

func (w *waitLease) plan(r *round, record string, u limit.Usage) {
	switch waiting := u.LongestWait >= holdingPause; {
	case waiting && r.now.Sub(w.written) >= idlePause:
		token := budget.Wait{Loads: u.Waiting, Longest: u.LongestWait}.Token()
		step := store.Step{Op: store.Acquire, Key: record, Token: token, Orphan: w.token, TTL: 3 * idlePause}
		if token == w.token {
			step.Op = store.Renew
		}
		r.add(step, func(result store.Result) { w.token, w.written = result.Lease.Token, r.now })
	case !waiting && w.token != 0:
		r.add(store.Step{Op: store.Renew, Key: record, Token: w.token, TTL: lapse}, nil)
		w.token = 0
	}
}
