package share

// How an instance that is short finds lots: it takes free ones, and bids for others.

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/herdless/herdless/internal/format/budget"
	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/store"
)

// hunt is the part of a stock that looks for more.
type hunt struct {
	view     []int // the lots of others that this round reads
	cursor   int   // where the next view begins
	fruitful bool  // the last view had a lot to take, or to expect

	short      bool
	shortSince time.Time
	retryAt    time.Time // zero unless it is short

	since   time.Time           // on the store's clock: when it began to wait for its next lot
	random  uint16              // breaks ties between bids
	bids    map[int]store.Token // by lot
	awaited []int               // the lots whose holders should give way
	overdue time.Time           // if it has bids and no place: when one should have been met
}

// offer is a lot that this instance does not hold, and the bid for it.
type offer struct {
	n        int
	lot, bid store.Snapshot
	holder   string      // empty if it is free
	rival    store.Token // another instance's bid, if there is one
	taken    bool        // this round asks for it
}

// openTo reports whether no better bid than this one stands.
func (o *offer) openTo(bid store.Token) bool { return o.rival == 0 || bid < o.rival }

// chooseView picks the lots that have our bids or may be in our name and, if more
// is wanted, the next few.
func (s *stock) chooseView(use limit.Use) {
	s.view = slices.AppendSeq(slices.Collect(maps.Keys(s.bids)), maps.Keys(s.unsure))
	slices.Sort(s.view)
	s.view = slices.Compact(s.view)
	_, staying := s.amounts()
	if use.Wanted <= staying {
		return
	}
	window := minWindow
	if s.fruitful {
		window = min(max(2*(use.Wanted-staying)/budget.LotSize(s.total, 0), minWindow), maxWindow)
	}
	window += len(s.view)
	for left := s.lots(); left > 0 && len(s.view) < window; left-- {
		s.cursor = (s.cursor + 1) % s.lots()
		if s.held[s.cursor] == nil && s.bids[s.cursor] == 0 && !s.unsure[s.cursor] {
			s.view = append(s.view, s.cursor)
		}
	}
}

// offers makes sense of what was read for the view.
func (s *stock) offers(r *round, read []store.Snapshot) []*offer {
	offers, taken := make([]*offer, len(s.view)), 0
	for i, n := range s.view {
		o := &offer{n: n, lot: read[2*i], bid: read[2*i+1], rival: s.rivalIn(read[2*i+1])}
		if s.rivalIn(o.lot) != 0 {
			o.holder = o.lot.Lease.Holder
		}
		if o.holder != "" || o.rival != 0 {
			taken++
		}
		offers[i] = o
	}
	if taken > 0 && 2*taken >= len(offers) {
		s.scarceUntil = r.now.Add(scarceFor)
	}
	return offers
}

// seek takes and bids for what is lacking.
func (s *stock) seek(r *round, offers []*offer) {
	_, staying := s.amounts()
	wasShort := s.short
	s.short, s.retryAt, s.bids, s.awaited = r.use.Wanted > staying, time.Time{}, map[int]store.Token{}, nil
	if !s.short {
		s.since = time.Time{}
	}
	if s.short && !wasShort {
		s.shortSince = r.now
	}
	if s.short && s.since.IsZero() && len(offers) > 0 {
		s.since = offers[0].lot.Now
	}
	if s.short {
		bid := budget.Bid{Standing: s.standing(), Urgent: r.use.Urgent, Since: s.since, Random: s.random}
		taken := s.takeFree(r, offers, &bid, s.aim(r)-staying)
		lack := r.use.Wanted - staying - taken
		if bid.Standing == 0 && !s.overdue.IsZero() && !r.now.Before(s.overdue) {
			s.bidWithEach(r, offers, bid.Token())
			bid.Standing, lack = 1, lack-1
		}
		s.placeBids(r, offers, &bid, lack)
		s.fruitful = taken > 0 || len(s.awaited) > 0
		s.retryAt = s.whenToRetry(r, offers, taken > 0)
	}
	switch {
	case s.kind != budget.Places || staying > 0 || len(s.bids) == 0:
		s.overdue = time.Time{}
	case s.overdue.IsZero():
		s.overdue = r.now.Add(r.terms.turn() + holdingPause)
	}
	if s.overdue.After(r.now) {
		s.retryAt = earlier(s.retryAt, s.overdue)
	}
	s.tidy(r, offers)
}

// tidy ends the bids and the leases that are in our name, and of no use.
func (s *stock) tidy(r *round, offers []*offer) {
	declined := false
	for _, o := range offers {
		if s.bids[o.n] == 0 && s.isOurs(o.bid) {
			s.withdraw(r, o.n, o.bid.Lease.Token)
			declined = declined || o.holder == "" && !o.taken
		}
		switch {
		case o.taken:
		case s.isOurs(o.lot):
			s.change(r, o.n, s.release(o.n, o.lot.Lease.Token), nil)
		default:
			delete(s.unsure, o.n)
		}
	}
	if declined { // the other bidders have left that lot to us
		s.announceFree(r)
	}
}

func (s *stock) standing() (lots int) {
	for _, l := range s.held {
		if !l.leaving {
			lots++
		}
	}
	return lots
}

// takeFree asks for free lots, and returns how much they come to.
func (s *stock) takeFree(r *round, offers []*offer, bid *budget.Bid, lack int) (taken int) {
	for _, o := range offers {
		if taken >= lack || o.holder != "" || !o.openTo(bid.Token()) {
			continue
		}
		l := &lot{n: o.n, size: budget.LotSize(s.total, o.n)}
		l.token = budget.LotToken(l.size, rand.Uint32())
		step := s.lease(r, store.Acquire, l)
		if o.lot.Lease.Holder == s.self || o.lot.Lease.Token == budget.Vacant {
			step.Orphan = o.lot.Lease.Token
		}
		passed := r.use.Passed
		o.taken = true
		s.change(r, o.n, step, func(result store.Result) {
			if result.Status == store.Done {
				l.since, l.passed, s.held[l.n], s.since = time.Now(), passed, l, time.Time{}
				s.extend(r, l, result)
			}
		})
		taken += l.size
		bid.Standing++
	}
	return taken
}

// placeBids bids for lots of those who have the most, for as long as they should
// give way. One bid more tells a holder that what it can spare is wanted.
func (s *stock) placeBids(r *round, offers []*offer, bid *budget.Bid, lack int) {
	wealth := s.wealth(offers, bid.Token())
	for lack > 0 {
		o := s.bestTarget(offers, wealth, bid.Token())
		if o == nil {
			return
		}
		richer := wealth[o.holder] > bid.Standing+1
		s.bidFor(r, o, bid.Token(), richer || bid.Standing == 0 && !hasRivals(offers))
		if !richer && bid.Standing > 0 {
			return
		}
		s.awaited = append(s.awaited, o.n)
		lack -= budget.LotSize(s.total, o.n)
		wealth[o.holder]--
		bid.Standing++
	}
}

// bidWithEach bids for one lot of each holder. The one that was asked may be busy
// with a long load, or dead, while the places of others come free.
func (s *stock) bidWithEach(r *round, offers []*offer, bid store.Token) {
	rest := slices.Clone(offers)
	for o := s.bestTarget(rest, nil, bid); o != nil; o = s.bestTarget(rest, nil, bid) {
		s.bidFor(r, o, bid, false)
		s.awaited = append(s.awaited, o.n)
		rest = slices.DeleteFunc(rest, func(other *offer) bool { return other.holder == o.holder })
	}
}

// wealth estimates how many lots each holder will have, once the better bids are met.
func (s *stock) wealth(offers []*offer, bid store.Token) map[string]int {
	wealth := map[string]int{}
	for _, o := range offers {
		wealth[o.holder]++
	}
	for holder, seen := range wealth {
		wealth[holder] = seen * (s.lots() - len(s.held)) / len(offers)
	}
	for _, o := range offers {
		if !o.openTo(bid) && wealth[o.holder] > budget.StandingOf(o.rival)+1 {
			wealth[o.holder]--
		}
	}
	return wealth
}

// bestTarget prefers a rich holder, then a lot that has our bid, then one that has none.
func (s *stock) bestTarget(offers []*offer, wealth map[string]int, bid store.Token) (best *offer) {
	bestScore := -1
	for _, o := range offers {
		if o.holder == "" || s.bids[o.n] != 0 || !o.openTo(bid) {
			continue
		}
		score := 3 * max(wealth[o.holder], 0)
		switch {
		case s.isOurs(o.bid):
			score += 2
		case o.rival == 0:
			score++
		}
		if score > bestScore {
			best, bestScore = o, score
		}
	}
	return best
}

func (s *stock) isOurs(read store.Snapshot) bool {
	return read.Lease.Holder == s.self && running(read)
}

func hasRivals(offers []*offer) bool {
	return slices.ContainsFunc(offers, func(o *offer) bool { return o.rival != 0 })
}

// bidFor places a bid, or keeps it up. To tell the holder takes a notice, which
// wakes the whole fleet. Instances that take turns do without: the holder sees the
// bid at its next round, and uses the lot until then.
func (s *stock) bidFor(r *round, o *offer, token store.Token, tell bool) {
	s.bids[o.n] = token
	old, ttl := o.bid.Lease, r.terms.bidTTL()
	step := store.Step{Op: store.Acquire, Key: s.budget.Bid(s.kind, o.n), Token: token, TTL: ttl}
	switch {
	case old.Token == token && old.Deadline.Sub(o.bid.Now) > ttl/2:
		return
	case old.Token == token:
		step.Op = store.Renew
	case tell && !s.isOurs(o.bid):
		step.Op = store.Seize
	default:
		step.Orphan = old.Token
	}
	r.add(step, nil)
}

func (s *stock) withdraw(r *round, n int, token store.Token) {
	r.add(vacate(s.budget.Bid(s.kind, n), token), nil)
}

// whenToRetry is soon while there may be free lots that have not been seen.
// Otherwise notices tell of a change, unless it is a lease that lapses.
func (s *stock) whenToRetry(r *round, offers []*offer, tookSome bool) time.Time {
	pause := r.terms.bidTTL() / 3
	switch {
	case tookSome:
		pause = shortestPause
	case len(offers) < s.lots()-len(s.held):
		pause = min(max(r.now.Sub(s.shortSince)/4, shortestPause), pause)
	}
	pause -= rand.N(pause/4 + 1)
	for _, o := range offers {
		switch {
		case o.holder != "":
			pause = min(pause, o.lot.Lease.Deadline.Sub(o.lot.Now))
		case o.rival != 0:
			pause = min(pause, o.bid.Lease.Deadline.Sub(o.bid.Now))
		}
	}
	return r.now.Add(pause)
}

// watched returns the records whose notices call for a round.
func (s *stock) watched() []string {
	var records []string
	for n := range s.held {
		records = append(records, s.budget.Bid(s.kind, n))
	}
	for n := range s.bids {
		records = append(records, s.budget.Lot(s.kind, n), s.budget.Bid(s.kind, n))
	}
	if s.short {
		records = append(records, s.budget.Free(s.kind))
	}
	return records
}
