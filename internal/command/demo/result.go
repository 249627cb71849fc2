package demo

import (
	"cmp"
	"slices"
	"time"
)

// result is what was measured in one mode.
type result struct {
	mode    mode
	queries []span // by arrival
	answers []answer
	waited  int
	deaf    bool
	rest    time.Duration // the least time between a key's load and its next
}

// concurrency returns the most queries that were open at once in each of n
// steps of time. The last step takes in all that comes later.
func (r result) concurrency(n int, step time.Duration) []int {
	type change struct {
		at time.Duration
		by int
	}
	var changes []change
	for _, q := range r.queries {
		changes = append(changes, change{q.from, +1}, change{max(q.to, q.from+1), -1})
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Or(cmp.Compare(a.at, b.at), a.by-b.by) })

	peaks, open := make([]int, n), 0
	for i := range peaks {
		peaks[i] = open
		for len(changes) > 0 && (i == n-1 || changes[0].at < time.Duration(i+1)*step) {
			open, changes = open+changes[0].by, changes[1:]
			peaks[i] = max(peaks[i], open)
		}
	}
	return peaks
}

func (r result) peak() int { return r.concurrency(1, 0)[0] }

// expiries returns how often a single key had to be loaded, its cold start
// included. A query begins a new round if the first answer of the last round
// has had its rest.
func (r result) expiries() (rounds int) {
	var answered time.Duration
	for _, q := range r.queries {
		if rounds == 0 || q.from-answered >= r.rest {
			rounds, answered = rounds+1, q.to
		}
		answered = min(answered, q.to)
	}
	return rounds
}

// percentile returns the latency that this share of the reads stayed within,
// failed ones included.
func (r result) percentile(percent int) time.Duration {
	latencies := make([]time.Duration, len(r.answers))
	for i, a := range r.answers {
		latencies[i] = a.latency
	}
	slices.Sort(latencies)
	return latencies[(len(latencies)*percent+99)/100-1]
}

func (r result) count(is func(answer) bool) (n int) {
	for _, a := range r.answers {
		if is(a) {
			n++
		}
	}
	return n
}

func (r result) failed() int { return r.count(func(a answer) bool { return a.failed }) }

func (r result) stale() int { return r.count(func(a answer) bool { return a.stale }) }

// answeredFrom returns how many reads were due from then on, and how many of those succeeded.
func (r result) answeredFrom(from time.Duration) (answered, due int) {
	return r.count(func(a answer) bool { return a.due >= from && !a.failed }), r.count(func(a answer) bool { return a.due >= from })
}
