package coord

import (
	"fmt"
	"slices"
	"testing"
)

func TestBreakerOpensAfterThreeFailuresInARow(t *testing.T) {
	// Capitals are reads and small letters writes: a is answered, r refused, s silent.
	for calls, open := range map[string]bool{
		"SS": false, "SSS": true, "RSR": true, "SSASS": false, "SSSA": true,
		"sss": true, "sAsAs": true, "ssass": false, "SsSs": false, "rrrrr": false, "srsrs": true,
	} {
		var b breaker
		for _, call := range calls {
			kind := map[bool]traffic{true: reads, false: writes}[call < 'a']
			b = b.after(kind, map[rune]reply{'a': answered, 'r': refused, 's': silent}[call|0x20])
		}
		if b.open != open {
			t.Errorf("%s: open = %v", calls, b.open)
		}
	}
}

func TestReplaySettlesOnlyWhatWasThereWhenItBegan(t *testing.T) {
	var o outbox
	o.add([]string{"k:a", "k:b"})
	records, serial := o.all(), o.serial
	o.add([]string{"k:b"})
	o.deleted(records, serial)
	if got := o.all(); !slices.Equal(got, []string{"k:b"}) {
		t.Errorf("%q are left", got)
	}
}

func TestEntryIsDeletedOnceAheadOfEachUnsentClear(t *testing.T) {
	var o outbox
	want := func(toRead bool, due string) {
		t.Helper()
		if got := fmt.Sprint(o.due([]string{"k:a", "t:tag", "c"}, toRead)); got != due {
			t.Errorf("%s are due, want %s", got, due)
		}
	}
	want(true, "[]")
	o.addClear("page 7")
	want(false, "[]")
	want(true, "[k:a]")
	before := o.serial
	o.deleted([]string{"k:a"}, before)
	want(true, "[]")
	o.addClear("page 9")
	o.deleted([]string{"k:a"}, before)
	want(true, "[k:a]")
}

func TestClearKeepsItsPlaceUnlessThatIsInDoubt(t *testing.T) {
	for name, tc := range map[string]struct {
		then   func(o *outbox)
		cursor string
		size   int
	}{
		"it comes further": {func(o *outbox) { o.swept(o.clear, "9", refused) }, "9", 1},
		"it ends":          {func(o *outbox) { o.swept(o.clear, "9", answered) }, "", 0},
		"another fails while it is replayed": {func(o *outbox) {
			replaying := o.clear
			o.addClear("8")
			o.swept(replaying, "9", answered)
		}, "", 1},
		"the store is silent for long": {func(o *outbox) {
			for range 2 * maxStuck {
				o.swept(o.clear, "7", silent)
			}
		}, "7", 1},
		"the store refuses the cursor for long": {func(o *outbox) {
			for range maxStuck {
				o.swept(o.clear, "7", refused)
			}
		}, "", 1},
	} {
		var o outbox
		o.addClear("7")
		tc.then(&o)
		if o.clear.cursor != tc.cursor || o.size() != tc.size {
			t.Errorf("%s: cursor %q, size %d", name, o.clear.cursor, o.size())
		}
	}
}
