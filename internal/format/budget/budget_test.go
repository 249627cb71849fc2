package budget_test

import (
	"slices"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/format/budget"
	"github.com/herdless/herdless/store"
)

var moment = time.UnixMilli(1_800_000_001_234)

// Two releases share a budget through these names and tokens, so they never change.
func TestGoldenNames(t *testing.T) {
	const db = budget.Name("db")
	for want, got := range map[string]string{
		"_herdless.budgets":     budget.Cache,
		"b:db:place:7":          db.Lot(budget.Places, 7),
		"b:db:start:0":          db.Lot(budget.Starts, 0),
		"b:db:place-bid:7":      db.Bid(budget.Places, 7),
		"b:db:start-free":       db.Free(budget.Starts),
		"b:db:wait:host/1/ab":   db.Wait("host/1/ab"),
		"b:db:census:900000000": db.Census(moment),
		"b:db:pause":            db.Pause(),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if name, kind, ok := budget.Parse(db.Wait("a:b")); name != db || kind != budget.Waits || !ok {
		t.Errorf("parsed %q, %q, %v", name, kind, ok)
	}
	if _, _, ok := budget.Parse("k:db:place:7"); ok {
		t.Error("a cache's record was parsed")
	}
}

func TestGoldenTokens(t *testing.T) {
	wait := budget.Wait{Loads: 5, Longest: 1500 * time.Millisecond}
	for want, got := range map[store.Token]store.Token{
		0x00000003_0000abcd: budget.LotToken(3, 0xabcd),
		0x00000005_000005dc: wait.Token(),
		0x0053185c_54d21235: budget.Bid{Standing: 2, Since: moment, Random: 0x1234}.Token(),
		0x8003185c_54d20001: budget.Bid{Standing: budget.MaxLots, Urgent: true, Since: moment}.Token(),
	} {
		if got != want {
			t.Errorf("got %#x, want %#x", got, want)
		}
	}
	if budget.SizeOf(budget.LotToken(3, 1)) != 3 || budget.WaitOf(wait.Token()) != wait {
		t.Error("a token does not give back what went in")
	}
}

func TestBidsGoByStandingThenUrgencyThenAge(t *testing.T) {
	var tokens []store.Token
	for _, b := range []budget.Bid{
		{Urgent: true, Since: moment.Add(time.Hour)},
		{Since: moment, Random: 0xffff},
		{Since: moment.Add(time.Millisecond)},
		{Standing: 1, Urgent: true, Since: moment.Add(-time.Hour)},
	} {
		tokens = append(tokens, b.Token())
		if got := budget.StandingOf(b.Token()); got != b.Standing {
			t.Errorf("standing = %d, want %d", got, b.Standing)
		}
	}
	if !slices.IsSorted(tokens) {
		t.Errorf("out of order: %x", tokens)
	}
}

func TestLotsAddUpAndNeverShrink(t *testing.T) {
	for _, total := range []int{1, 20, 1023, 1024, 1025, 5000, 1_000_000_000} {
		sum := 0
		for lot := range budget.Lots(total) {
			size := budget.LotSize(total, lot)
			if sum += size; size < 1 || size > budget.LotSize(total+1, lot) {
				t.Fatalf("lot %d of %d has %d", lot, total, size)
			}
		}
		if sum != total {
			t.Errorf("the lots of %d come to %d", total, sum)
		}
	}
}
