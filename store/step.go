package store

import (
	"slices"
	"time"
)

// Op is a kind of step.
type Op uint8

// The steps. Each comment names the fields of [Step] that the step uses.
const (
	// Acquire grants the lease Token for TTL. It is Changed if the newest
	// value is not Seen, and Held if another lease, not Orphan, is running.
	Acquire Op = iota + 1
	// Seize is a Delete that also grants the lease Token for TTL.
	Seize
	// Renew moves the deadline of the lease Token to TTL from now, or is Lost.
	Renew
	// Commit stores Value and ends the lease Token, or is Lost.
	Commit
	// Release ends the lease Token, or is Lost.
	Release
	// Delete removes the values, the lease and the mark. The key stays
	// announced for at least Announce.
	Delete
	// Expire ends the TTL of every value and removes the lease.
	Expire
	// Pin gives the record a mark unless it has one, and keeps the mark for at
	// least TTL. A new mark's ID is made of Token and the time, so that a Pin
	// which is sent again after a Delete does not bring the old mark back.
	Pin
	// Tick is a Pin that also adds one to the mark's count.
	Tick
	// Date sets the stamp of the mark Token to Stamp, or is Lost.
	Date
)

// Step is one atomic change to one record. Durations are whole microseconds.
type Step struct {
	Op       Op
	Key      string
	Token    Token
	Seen     Token
	Orphan   Token
	TTL      time.Duration
	Announce time.Duration
	Value    Value // its ID is ignored: Token takes its place
	Stamp    Stamp
}

// Status says how a step ended. Only Done changes the record.
type Status uint8

// The ways in which a step can end.
const (
	Done     Status = iota + 1
	Held            // another holder has the lease
	Changed         // the caller has not seen the newest value
	Lost            // the lease or mark is no longer there
	TooLarge        // the value of a Commit is over the store's limit
)

// Result is the outcome of a step.
type Result struct {
	Status Status
	Now    time.Time // the store's clock
	Lease  Lease     // as the step left it
	Mark   Mark      // as the step left it
}

// Apply returns the record as the step leaves it, when the instance from takes
// it at the time now. It does not modify r. Size limits are left to the store.
func (s Step) Apply(r Record, from string, now time.Time) (Record, Result) {
	now = now.Truncate(time.Microsecond)
	r = r.At(now)
	status := s.change(&r, from, now)
	return r, Result{Status: status, Now: now, Lease: r.Lease, Mark: r.Mark}
}

func (s Step) change(r *Record, from string, now time.Time) Status {
	lease := Lease{Token: s.Token, Holder: from, Since: now, Deadline: now.Add(s.TTL)}
	holds := s.Token != 0 && r.Lease.Token == s.Token

	switch s.Op {
	case Acquire:
		switch {
		case holds: // taken twice
		case r.Newest() != s.Seen:
			return Changed
		case r.Lease.Deadline.After(now) && r.Lease.Token != s.Orphan:
			return Held
		default:
			r.Lease = lease
		}
	case Renew:
		if !holds {
			return Lost
		}
		r.Lease.Deadline = lease.Deadline
	case Commit:
		if slices.ContainsFunc(r.Values, func(v Value) bool { return v.ID == s.Token }) {
			return Done // taken twice
		}
		if !holds {
			return Lost
		}
		r.Values, r.Lease = s.committed(r.Values), Lease{}
	case Release:
		if !holds {
			return Lost
		}
		r.Lease = Lease{}
	case Delete, Seize:
		*r = Record{Announced: r.Announced}
		if s.Announce > 0 {
			r.Announced = later(r.Announced, now.Add(s.Announce))
		}
		if s.Op == Seize {
			r.Lease = lease
		}
	case Expire:
		r.Values, r.Lease = expired(r.Values, now), Lease{}
	case Pin, Tick:
		if r.Mark.ID == 0 {
			r.Mark.ID = s.Token>>32<<32 | Token(uint32(now.UnixMicro())) | 1
		}
		if s.Op == Tick {
			r.Mark.Stamp.Count++
		}
		r.Mark.Until = later(r.Mark.Until, now.Add(s.TTL))
	case Date:
		if s.Token == 0 || r.Mark.ID != s.Token {
			return Lost
		}
		r.Mark.Stamp = s.Stamp
	default:
		return Lost
	}
	return Done
}

// committed puts the step's value first, in place of the one in its slot.
func (s Step) committed(old []Value) []Value {
	values := []Value{s.Value}
	values[0].ID = s.Token
	for _, v := range old {
		if v.Slot != s.Value.Slot && len(values) < MaxValues {
			values = append(values, v)
		}
	}
	return values
}

func expired(old []Value, now time.Time) []Value {
	values := slices.Clone(old)
	for i, v := range values {
		if v.Expires.After(now) {
			values[i].Expires = now
		}
	}
	return values
}
