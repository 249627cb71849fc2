package store

import (
	"slices"
	"time"
)

const (
	// MaxKeyLen is the length of the longest key that a store must accept.
	MaxKeyLen = 8<<10 + 16

	// MaxValues is how many values a record holds before the oldest goes.
	MaxValues = 8

	// LeaseGrace is how long a lapsed lease stays in its record. Until then,
	// or until another takes over, its holder can still renew it and commit.
	LeaseGrace = 30 * time.Second
)

// Token is a random number that identifies a lease, the value written under
// that lease, or a mark. Zero means none.
type Token uint64

// Record is all that a store knows about a key. The lease lives beside the
// values, so whatever removes the record also revokes the permit to write it.
//
// Times are on the store's clock, which is the instances' own if the backend
// has none. They are whole microseconds.
type Record struct {
	Values    []Value // newest first, one for each slot
	Lease     Lease
	Mark      Mark
	Announced time.Time // until then, the key may exist whatever a filter says
}

// Value is the outcome of one load.
type Value struct {
	ID      Token     // the lease that it was committed under
	Slot    string    // at most 255 bytes; keeps versions of a program apart
	Expires time.Time // the end of its TTL; only an Expire step looks at it
	Until   time.Time // when the store forgets it
	Data    []byte    // opaque to the store
}

// Lease is the right to load a key, and the permit to write the result.
type Lease struct {
	Token    Token
	Holder   string    // the Batch.From that took it
	Since    time.Time // when it was granted
	Deadline time.Time // when others may take over
}

// Mark is a record's identity, which lasts until the record is deleted. Tags
// are built from marks: an entry is valid while its tags' marks are the ones
// that it was loaded under.
type Mark struct {
	ID    Token
	Stamp Stamp
	Until time.Time // when the store forgets it
}

// Stamp is a reading of a counter. Counts compare only within one epoch.
type Stamp struct {
	Epoch Token
	Count uint64 // below 2^53
}

// At returns the record without the parts that have run out by now.
func (r Record) At(now time.Time) Record {
	over := func(v Value) bool { return !v.Until.After(now) }
	if slices.ContainsFunc(r.Values, over) {
		r.Values = slices.DeleteFunc(slices.Clone(r.Values), over)
	}
	if len(r.Values) == 0 {
		r.Values = nil
	}
	if !r.Lease.Deadline.Add(LeaseGrace).After(now) {
		r.Lease = Lease{}
	}
	if !r.Mark.Until.After(now) {
		r.Mark = Mark{}
	}
	if !r.Announced.After(now) {
		r.Announced = time.Time{}
	}
	return r
}

// Until returns when the last part of the record runs out, which is when the
// store must let go of it. It is the zero time for an empty record.
func (r Record) Until() time.Time {
	until := later(r.Announced, r.Mark.Until)
	if r.Lease.Token != 0 {
		until = later(until, r.Lease.Deadline.Add(LeaseGrace))
	}
	for _, v := range r.Values {
		until = later(until, v.Until)
	}
	return until
}

// Newest returns the ID of the value committed last, or zero if there is none.
func (r Record) Newest() Token {
	if len(r.Values) == 0 {
		return 0
	}
	return r.Values[0].ID
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
