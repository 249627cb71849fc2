package share

// One instance's lots of the places, or of the starts.

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/herdless/herdless/internal/format/budget"
	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/store"
)

const (
	// An instance that is short looks at this many lots in a round.
	minWindow, maxWindow = 32, 512

	// Lots are kept for the peak of the last one or two spans of this length.
	peakSpan = time.Second
	// For this long after a sign that others need lots, spare ones go back at once.
	scarceFor = 5 * time.Second

	// lapse is the TTL of a lease that is to end at once, with no notice.
	lapse = time.Microsecond
)

// stock does no I/O: it says what to read, and then which steps to take.
type stock struct {
	budget  budget.Name
	kind    budget.Kind
	self    string
	total   int
	cooling time.Duration // a lot must stay ours for this long after its last use

	ceiling int // the most that it asks for

	held   map[int]*lot
	unsure map[int]bool // lots that may be in its name, as a step on them got no answer
	hunt

	peaks       [2]int
	peaksSince  time.Time
	scarceUntil time.Time
}

// lot is one that this instance holds.
type lot struct {
	n, size int
	token   store.Token
	since   time.Time
	passed  uint64    // the gate's count when it came; it stays until that has risen
	renewAt time.Time // a third of the way to until
	until   time.Time // the last moment at which it may be used
	lapses  time.Time // on the store's clock

	bid     store.Token // another instance's, if there is one
	leaving bool        // it goes as soon as the loads that are running allow
}

// round is what a stock knows in one round, and the steps that it has planned.
type round struct {
	now   time.Time
	terms terms
	use   limit.Use
	steps []store.Step
	then  []func(store.Result) // for each step; may be nil
}

func (r *round) add(step store.Step, then func(store.Result)) {
	r.steps, r.then = append(r.steps, step), append(r.then, then)
}

// newStock returns nil if there is no limit.
func newStock(name budget.Name, kind budget.Kind, self string, q limit.Quota, cooling time.Duration) *stock {
	if q == limit.Unlimited {
		return nil
	}
	s := &stock{budget: name, kind: kind, self: self, total: q.Limit, cooling: cooling, held: map[int]*lot{}, unsure: map[int]bool{}}
	s.cursor, s.random = rand.N(s.lots()), uint16(rand.Uint32())
	return s
}

func (s *stock) lots() int { return budget.Lots(s.total) }

// useIn returns the stock's part of a gate's usage.
func (s *stock) useIn(u limit.Usage) limit.Use {
	use := u.Places
	if s.kind == budget.Starts {
		use = u.Starts
	}
	use.Wanted = min(use.Wanted, s.ceiling)
	return use
}

func (s *stock) setCeiling(a limit.Allowance) {
	s.ceiling = a.Places.Limit
	if s.kind == budget.Starts {
		s.ceiling = a.Starts.Limit
	}
}

// amounts returns how much the instance holds, and how much of that is staying.
func (s *stock) amounts() (held, staying int) {
	for _, l := range s.held {
		held += l.size
		if !l.leaving {
			staying += l.size
		}
	}
	return held, staying
}

// records returns what to read in this round. plan takes the answers in that order.
func (s *stock) records(use limit.Use) []string {
	s.chooseView(use)
	records := make([]string, 0, len(s.held)+2*len(s.view))
	for _, n := range slices.Sorted(maps.Keys(s.held)) {
		records = append(records, s.budget.Bid(s.kind, n))
	}
	for _, n := range s.view {
		records = append(records, s.budget.Lot(s.kind, n), s.budget.Bid(s.kind, n))
	}
	return records
}

// plan decides which lots to give up, renew, take and bid for.
func (s *stock) plan(r *round, read []store.Snapshot) {
	lots := make([]*lot, len(s.held))
	for i, n := range slices.Sorted(maps.Keys(s.held)) {
		l := s.held[n]
		lots[i], l.bid = l, s.rivalIn(read[i])
		s.checkClock(r, l, read[i].Now)
		if l.bid != 0 {
			s.scarceUntil = r.now.Add(scarceFor)
		}
	}
	// The best bid is first, and lots with none are last, as zero wraps around.
	slices.SortStableFunc(lots, func(a, b *lot) int { return cmp.Compare(a.bid-1, b.bid-1) })
	offers := s.offers(r, read[len(lots):])

	s.notePeak(r)
	s.chooseLeavers(r, lots)
	s.giveUp(r, lots)
	s.renew(r)
	s.seek(r, offers)
}

// checkClock shortens a lot's time if the store's clock has run ahead of ours: it
// was set forward, or this machine has slept.
func (s *stock) checkClock(r *round, l *lot, storeTime time.Time) {
	if ahead := l.until.Sub(r.now) + s.cooling - l.lapses.Sub(storeTime); ahead > 0 {
		l.renewAt, l.until = l.renewAt.Add(-ahead), l.until.Add(-ahead)
	}
}

// running reports whether a record's lease is.
func running(read store.Snapshot) bool {
	return read.Lease.Token != budget.Vacant && read.Lease.Deadline.After(read.Now)
}

// vacate ends a lease with no notice. Had it only lapsed, a step back of the
// store's clock would bring it to life again.
func vacate(record string, token store.Token) store.Step {
	return store.Step{Op: store.Acquire, Key: record, Token: budget.Vacant, Orphan: token, TTL: lapse}
}

// rivalIn returns the token of a record's lease, if that is running and is another
// instance's. One in our own name that we know nothing of came of a lost reply.
func (s *stock) rivalIn(read store.Snapshot) store.Token {
	if read.Lease.Holder == s.self || !running(read) {
		return 0
	}
	return read.Lease.Token
}

func (s *stock) scarce(now time.Time) bool { return now.Before(s.scarceUntil) }

func (s *stock) notePeak(r *round) {
	if r.now.Sub(s.peaksSince) >= peakSpan {
		s.peaks, s.peaksSince = [2]int{0, s.peaks[0]}, r.now
	}
	s.peaks[0] = max(s.peaks[0], r.use.Peak)
}

// aim returns how much to hold. While there is plenty, that is more than is
// wanted now, so that a steady load does not wait for the store.
func (s *stock) aim(r *round) int {
	if s.scarce(r.now) {
		return r.use.Wanted
	}
	peak := max(s.peaks[0], s.peaks[1])
	return min(peak+peak/4, s.ceiling)
}

// chooseLeavers gives a lot to a bidder who has at least two fewer. One who has
// none gets it after a turn, so a fleet may have more instances than lots.
func (s *stock) chooseLeavers(r *round, lots []*lot) {
	staying, _ := s.amounts()
	count, aim := len(lots), s.aim(r)
	for _, l := range lots {
		standing := budget.StandingOf(l.bid)
		hadTurn := r.now.Sub(l.since) >= r.terms.turn() && r.use.Passed > l.passed
		l.leaving = staying-l.size >= aim || l.bid != 0 && (count > standing+1 || standing == 0 && hadTurn)
		if l.leaving {
			staying -= l.size
			count--
		}
	}
}

// giveUp releases those of the leaving lots that the running loads do not need.
func (s *stock) giveUp(r *round, lots []*lot) {
	held, _ := s.amounts()
	unclaimed := false
	for _, l := range lots {
		if !l.leaving || held-l.size < r.use.Used {
			continue
		}
		held -= l.size
		s.drop(l)
		step := s.release(l.n, l.token)
		if l.bid == 0 {
			step, unclaimed = vacate(step.Key, l.token), true
		}
		s.change(r, l.n, step, nil)
	}
	if unclaimed && s.scarce(r.now) {
		s.announceFree(r)
	}
}

func (s *stock) release(n int, token store.Token) store.Step {
	return store.Step{Op: store.Release, Key: s.budget.Lot(s.kind, n), Token: token}
}

func (s *stock) announceFree(r *round) {
	r.add(store.Step{Op: store.Expire, Key: s.budget.Free(s.kind)}, nil)
}

// change adds a step that takes a lot, or gives it up. If that gets no answer, the
// next round looks at the lot.
func (s *stock) change(r *round, n int, step store.Step, then func(store.Result)) {
	s.unsure[n] = true
	r.add(step, func(result store.Result) {
		delete(s.unsure, n)
		if then != nil {
			then(result)
		}
	})
}

func (s *stock) drop(l *lot) {
	delete(s.held, l.n)
	s.since = time.Time{} // to the back of the line
}

// renew renews all the lots when one is due, so that they stay in step.
func (s *stock) renew(r *round) {
	if len(s.held) == 0 || r.now.Before(s.renewAt()) {
		return
	}
	for _, l := range s.held {
		r.add(s.lease(r, store.Renew, l), func(result store.Result) {
			if result.Status == store.Done {
				s.extend(r, l, result)
			} else {
				s.drop(l)
			}
		})
	}
}

// renewAt needs at least one lot.
func (s *stock) renewAt() (at time.Time) {
	for _, l := range s.held {
		at = earlier(at, l.renewAt)
	}
	return at
}

func (s *stock) ttl(t terms) time.Duration {
	return (max(t.LeaseTTL, s.cooling+t.LeaseTTL/3) + t.slack()).Truncate(time.Microsecond)
}

func (s *stock) lease(r *round, op store.Op, l *lot) store.Step {
	return store.Step{Op: op, Key: s.budget.Lot(s.kind, l.n), Token: l.token, TTL: s.ttl(r.terms)}
}

// extend counts from before the step was sent, which is never too late.
func (s *stock) extend(r *round, l *lot, result store.Result) {
	usable := s.ttl(r.terms) - s.cooling
	l.renewAt, l.until, l.lapses = r.now.Add(usable/3), r.now.Add(usable), result.Lease.Deadline
}

// quota returns what the gate may hand out, and when it is to wake the instance.
func (s *stock) quota(now time.Time) limit.Quota {
	if s == nil {
		return limit.Unlimited
	}
	held, staying := s.amounts()
	q := limit.Quota{Limit: staying, WakeIfShort: !s.short && staying < s.ceiling}
	for _, l := range s.held {
		q.Until = earlier(q.Until, l.until)
		if l.leaving || s.scarce(now) && held == staying {
			q.WakeBelow = max(q.WakeBelow, held-l.size+1)
		}
	}
	return q
}

// nextRound returns when the stock needs one, unless it is woken first. It is the
// zero time if the stock needs none.
func (s *stock) nextRound(now time.Time, t terms) time.Time {
	at := s.retryAt
	if len(s.held) > 0 {
		at = earlier(at, earlier(s.renewAt(), now.Add(holdingPause)))
	}
	for _, l := range s.held {
		if end := l.since.Add(t.turn()); l.bid != 0 && !l.leaving && end.After(now) {
			at = earlier(at, end)
		}
	}
	return at
}

// leave gives up all lots and bids. Starts that are cooling lapse when they have.
func (s *stock) leave(r *round) {
	for _, l := range s.held {
		step := s.release(l.n, l.token)
		if r.use.Used > 0 {
			step.Op, step.TTL = store.Renew, s.cooling.Truncate(time.Microsecond)
		}
		r.add(step, nil)
	}
	if len(s.held) > 0 {
		s.announceFree(r)
	}
	for n, token := range s.bids {
		s.withdraw(r, n, token)
	}
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
