// Package budget defines the records through which a fleet shares a budget. None
// has a value: they are leases, whose tokens carry a few numbers, and marks.
//
//	b:NAME:place:N      lease: lot N of the places; see LotToken
//	b:NAME:place-bid:N  lease: the best claim to be its next holder; see Bid
//	b:NAME:place-free   notices only: a lot that nobody had bid for has come free
//	b:NAME:start…       the same three, for the starts
//	b:NAME:wait:HOLDER  lease: for operators; see Wait
//	b:NAME:census:N     mark: counts the instances seen in the Nth CensusWindow
//	b:NAME:pause        mark: lasts as long as the pause
package budget

import (
	"strconv"
	"strings"
	"time"

	"github.com/herdless/herdless/store"
)

const (
	// Cache is the name under which the records of all budgets are stored.
	Cache = "_herdless.budgets"
	// MaxLots is how many lots the places, or the starts, are divided into at most.
	MaxLots = 1024
	// CensusWindow is counted from 1970, on the store's clock.
	CensusWindow = 2 * time.Second
	// Vacant is the token of a lease on a lot, or of a bid, that has been given up.
	// It counts for nothing, whatever its deadline.
	Vacant store.Token = 1
)

// Kind is the part of a record's name that follows the budget's.
type Kind string

// The kinds of lease that operators see.
const (
	Places Kind = "place"
	Starts Kind = "start"
	Waits  Kind = "wait"
)

// Name is a budget's. Its methods return the names of its records.
type Name string

func (n Name) record(rest string) string { return "b:" + string(n) + ":" + rest }

// Lot names the lease on one lot.
func (n Name) Lot(k Kind, lot int) string { return n.record(string(k) + ":" + strconv.Itoa(lot)) }

// Bid names the bid for one lot.
func (n Name) Bid(k Kind, lot int) string { return n.Lot(k+"-bid", lot) }

// Free names the subject of the notice that a lot has come free.
func (n Name) Free(k Kind) string { return n.record(string(k) + "-free") }

// Wait names the lease that says how an instance waits.
func (n Name) Wait(instance string) string { return n.record(string(Waits) + ":" + instance) }

// Census names the count of instances in the window around t.
func (n Name) Census(t time.Time) string {
	return n.record("census:" + strconv.FormatInt(t.UnixMilli()/CensusWindow.Milliseconds(), 10))
}

// Pause names the mark of a pause.
func (n Name) Pause() string { return n.record("pause") }

// Parse returns the budget and the kind of a record.
func Parse(record string) (_ Name, _ Kind, ok bool) {
	parts := strings.SplitN(record, ":", 4)
	if len(parts) < 3 || parts[0] != "b" {
		return "", "", false
	}
	return Name(parts[1]), Kind(parts[2]), true
}

// Lots returns how many lots that many places, or starts, make.
func Lots(total int) int { return min(total, MaxLots) }

// LotSize returns how many of them one lot has. It never falls as the total rises,
// so instances that disagree on the total stay within the largest.
func LotSize(total, lot int) int { return (total + MaxLots - 1 - lot) / MaxLots }

// LotToken returns the token of a lease on a lot: its size, and 32 random bits.
func LotToken(size int, random uint32) store.Token {
	return store.Token(size)<<32 | store.Token(random)
}

// SizeOf returns the size in a LotToken.
func SizeOf(t store.Token) int { return int(t >> 32) }

// Bid is a claim to a lot that another instance holds.
type Bid struct {
	Standing int  // the lots that the bidder has, or has better bids for; at most MaxLots
	Urgent   bool // one of its loaders is waiting
	Since    time.Time
	Random   uint16
}

// Token returns the token of a bid. The lower of two wins. It has 11 bits for the
// standing, 1 for not being urgent, 36 for the time in milliseconds, 15 random ones
// and a 1. The time wraps every two years, which upsets one round of turns.
func (b Bid) Token() store.Token {
	t := store.Token(b.Standing)<<53 | store.Token(b.Since.UnixMilli()&(1<<36-1))<<16 | store.Token(b.Random) | 1
	if !b.Urgent {
		t |= 1 << 52
	}
	return t
}

// StandingOf returns the standing in the token of a bid.
func StandingOf(t store.Token) int { return int(t >> 53) }

// Wait says how an instance waits for the budget.
type Wait struct {
	Loads   int
	Longest time.Duration // when the lease was taken
}

// Token returns 32 bits for the loads, and 32 for the time in milliseconds.
func (w Wait) Token() store.Token {
	return store.Token(w.Loads)<<32 | store.Token(min(w.Longest.Milliseconds(), 1<<32-1))
}

// WaitOf returns the Wait in a token.
func WaitOf(t store.Token) Wait {
	return Wait{Loads: int(t >> 32), Longest: time.Duration(uint32(t)) * time.Millisecond}
}
