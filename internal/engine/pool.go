package engine

// Config.BatchWait: calls of LoadMany out of flights that began apart.

import (
	"container/list"
	"slices"
	"time"

	"github.com/herdless/herdless/internal/flight"
	"github.com/herdless/herdless/internal/limit"
)

// pool has the flights that are ready to load, and may share a call with any
// other. It asks for a slot when MaxBatch of them have gathered, or after
// BatchWait. A call gets its flights only with its slot, so that a wait in the
// queue gathers too, and callers pass background work that came before them.
//
// Engine.mu guards it. None of its flights has a lease.
type pool struct {
	engine *Engine
	lobby  *Call // stands as the call of each flight, until it has a real one

	lines    [limit.Nested + 1]list.List // of *place, by rank, the oldest first
	places   map[*Flight]*list.Element
	gathered []*Flight // those that have not been told of a queue; some may have left
	queued   int       // those that have

	claims  []claim     // each is for MaxBatch flights; the highest rank is first
	window  *time.Timer // runs while there are more flights than the claims are for
	due     bool        // those are to gather no longer
	planned bool        // settle is on the agenda
}

// place is a flight's place in the pool.
type place struct {
	flight *Flight
	rank   limit.Rank
	queued bool
}

// claim is a call that is queued for a slot, and has no flights yet.
type claim struct {
	call *Call
	rank limit.Rank
}

// newPool returns nil without Config.BatchWait.
func newPool(e *Engine) *pool {
	if e.cfg.BatchWait == 0 {
		return nil
	}
	return &pool{engine: e, lobby: &Call{engine: e}, places: map[*Flight]*list.Element{}}
}

// takes reports whether an order's flights go through the pool. Warm makes and
// paces batches of its own.
func (p *pool) takes(o *Order) bool {
	return p != nil && !o.Apart && o.outer == nil && o.cause != CauseWarm
}

func (p *pool) has(f *Flight) bool { return p != nil && f.call == p.lobby }

// hasKeyOf reports whether another flight of f's key is here, as Unprotected
// allows. One call cannot load a key twice.
func (p *pool) hasKeyOf(f *Flight) bool {
	for other := range p.engine.flights.of(f.key) {
		if p.has(other) {
			return true
		}
	}
	return false
}

func (p *pool) add(f *Flight) {
	f.call, p.places[f] = p.lobby, p.lines[f.rank].PushBack(&place{flight: f, rank: f.rank})
	p.gathered = append(p.gathered, f)
	p.plan()
	p.engine.signal(f, flight.Gathering)
}

func (p *pool) placeOf(f *Flight) *place {
	at, _ := p.places[f].Value.(*place)
	return at
}

func (p *pool) remove(f *Flight) {
	at := p.placeOf(f)
	p.lines[at.rank].Remove(p.places[f])
	delete(p.places, f)
	if at.queued {
		p.queued--
	}
	f.call = nil
	p.plan()
}

// promote moves a flight to the line of the caller who has just joined it.
func (p *pool) promote(f *Flight) {
	if at := p.placeOf(f); f.rank > at.rank {
		p.lines[at.rank].Remove(p.places[f])
		at.rank, p.places[f] = f.rank, p.lines[f.rank].PushBack(at)
		p.plan()
	}
}

// hurry ends the gathering.
func (p *pool) hurry() {
	p.due = true
	p.plan()
}

func (p *pool) plan() {
	if !p.planned {
		p.planned = true
		p.engine.agenda.jobs = append(p.engine.agenda.jobs, job{kind: settlePool})
	}
}

// settle brings the claims into line with the flights, after any change to either.
func (p *pool) settle() {
	p.planned = false
	p.adjustClaims()
	p.claimSlots()
	p.timeWindow()
	p.joinQueue()
}

// unclaimed returns how many flights no claim is for. It is negative if the last
// claim has room.
func (p *pool) unclaimed() int { return len(p.places) - len(p.claims)*p.engine.cfg.MaxBatch }

// rankOfClaim returns the highest rank among the flights that the nth claim is for.
func (p *pool) rankOfClaim(n int) limit.Rank {
	ahead, rank := n*p.engine.cfg.MaxBatch, limit.Nested
	for ; rank > limit.Background && ahead >= p.lines[rank].Len(); rank-- {
		ahead -= p.lines[rank].Len()
	}
	return rank
}

// adjustClaims gives up the claims that no flight is left for, and has the others
// keep up with their flights' ranks.
func (p *pool) adjustClaims() {
	for last := len(p.claims) - 1; p.unclaimed() <= -p.engine.cfg.MaxBatch; last-- {
		p.claims[last].call.slot.Release()
		p.claims = slices.Delete(p.claims, last, last+1)
	}
	for n := range p.claims {
		if c, rank := &p.claims[n], p.rankOfClaim(n); rank > c.rank {
			c.rank = rank
			c.call.slot.Promote(rank)
		}
	}
}

// claimSlots asks for a slot for each call that has gathered enough.
func (p *pool) claimSlots() {
	e := p.engine
	due := p.due || p.lines[limit.Nested].Len() > 0 // a loader is waiting, with a lease and a timeout running
	for p.unclaimed() >= e.cfg.MaxBatch || p.unclaimed() > 0 && due {
		c, rank := &Call{engine: e, merged: true}, p.rankOfClaim(len(p.claims))
		slot, held := e.limiter.Claim(rank, 0, c) // joinQueue counts the keys
		c.slot = slot
		switch {
		case held:
			p.fill(c)
			c.takeTurn()
		case slot != nil:
			p.claims = append(p.claims, claim{c, rank})
		default: // the queue is full, at least for this rank
			last, _ := p.lines[p.lowestRank()].Back().Value.(*place)
			e.signal(last.flight, flight.QueueFull)
		}
	}
}

func (p *pool) lowestRank() (rank limit.Rank) {
	for p.lines[rank].Len() == 0 {
		rank++
	}
	return rank
}

// timeWindow sees to it that no flight goes without a claim for more than BatchWait.
func (p *pool) timeWindow() {
	switch gathering := p.unclaimed() > 0; {
	case gathering && p.window == nil:
		p.openWindow()
	case !gathering && p.window != nil:
		p.window.Stop()
		p.window = nil
	}
	p.due = false
}

func (p *pool) openWindow() {
	e := p.engine
	var window *time.Timer
	window = time.AfterFunc(e.cfg.BatchWait, func() {
		e.mu.Lock()
		defer e.unlock()
		if p.window == window { // or it was stopped too late
			p.hurry()
		}
	})
	p.window = window
}

// joinQueue tells the new flights that no slot is free, if that is known. The
// first claim stands for all of the pool's keys in the queue's count.
func (p *pool) joinQueue() {
	if len(p.places) == 0 {
		p.gathered = nil
	}
	if len(p.claims) == 0 {
		return
	}
	slot, gathered := p.claims[0].call.slot, p.gathered
	p.gathered = nil
	for _, f := range gathered {
		switch {
		case !p.has(f) || p.placeOf(f).queued:
		case slot.Resize(p.queued, f.rank) <= 0:
			p.engine.signal(f, flight.QueueFull)
		default:
			p.placeOf(f).queued = true
			p.queued++
			p.engine.signal(f, flight.SlotBusy)
		}
	}
	slot.Resize(p.queued, limit.Background)
}

// granted fills a call whose turn has come, unless its claim was given up meanwhile.
func (p *pool) granted(c *Call) {
	if n := slices.IndexFunc(p.claims, func(other claim) bool { return other.call == c }); n >= 0 {
		p.claims = slices.Delete(p.claims, n, n+1)
		p.fill(c)
	}
}

// fill gives a call that has its slot the flights that are first in line. It
// serves many callers, so it has the context values of none.
func (p *pool) fill(c *Call) {
	c.order = &Order{Many: true, values: noValues.Context}
	for rank := len(p.lines) - 1; rank >= 0; rank-- {
		for line := &p.lines[rank]; line.Len() > 0 && len(c.flights) < p.engine.cfg.MaxBatch; {
			first, _ := line.Front().Value.(*place)
			f := first.flight
			p.remove(f)
			f.call, c.flights = c, append(c.flights, f)
		}
	}
	c.members, c.seated = len(c.flights), len(c.flights)
	p.gathered = slices.DeleteFunc(p.gathered, func(f *Flight) bool { return !p.has(f) })
}

// causeOf returns the most urgent of the causes of a merged call's flights.
func causeOf(flights []*Flight) Cause {
	cause := CauseAhead
	for _, f := range flights {
		cause = min(cause, f.batch.order.cause)
	}
	return cause
}
