package coord

import (
	"maps"
	"slices"

	"github.com/herdless/herdless/internal/format/keys"
)

const (
	// MaxOutbox is how many failed invalidations are kept. Beyond that they
	// become one Clear.
	MaxOutbox = 10_000

	// maxCleared bounds the keys that are known to be ahead of an unsent Clear.
	// Forgetting one costs a second load of it.
	maxCleared = 100_000

	// maxStuck is how often a store may refuse one cursor, which may have stopped
	// making sense to it, before a Clear starts again.
	maxStuck = 60
)

// outbox holds the invalidations that the store has yet to acknowledge. Each has
// a serial number, so that a replay settles only those that were there when it
// began. The zero outbox is empty.
type outbox struct {
	serial  uint64
	records map[string]uint64
	clear   sweep
	cleared map[string]struct{} // entries that have been deleted ahead of the Clear
}

// sweep is a Clear, and how far it has come.
type sweep struct {
	serial uint64 // zero if there is none
	cursor string
	stuck  int // refusals of that cursor
}

func (o *outbox) size() int { return len(o.records) + int(min(o.clear.serial, 1)) }

// add enters records that are to be deleted.
func (o *outbox) add(records []string) {
	o.serial++
	for _, name := range records {
		if o.records == nil {
			o.records = map[string]uint64{}
		}
		o.records[name] = o.serial
		if len(o.records) > MaxOutbox {
			o.records = nil
			o.addClear("")
			return
		}
	}
}

// addClear enters a Clear that is to go on from the cursor.
func (o *outbox) addClear(cursor string) {
	o.serial++
	if o.clear.serial != 0 {
		cursor = "" // the other may have failed after this one began
	}
	o.clear, o.cleared = sweep{serial: o.serial, cursor: cursor}, nil
}

// due returns, in order, those of the records that must be deleted before they
// are used. An entry that is to be read cannot wait for a Clear to reach it.
func (o *outbox) due(records []string, toRead bool) (due []string) {
	for _, name := range records {
		_, unsent := o.records[name]
		_, cleared := o.cleared[name]
		_, isEntry := keys.AsEntry(name)
		if unsent || toRead && isEntry && o.clear.serial != 0 && !cleared {
			due = append(due, name)
		}
	}
	slices.Sort(due)
	return slices.Compact(due)
}

// all returns every record that is to be deleted, in order.
func (o *outbox) all() []string { return slices.Sorted(maps.Keys(o.records)) }

// deleted notes that the store has deleted records, as of that serial number.
func (o *outbox) deleted(records []string, asOf uint64) {
	aheadOfClear := o.clear.serial != 0 && o.clear.serial <= asOf
	if aheadOfClear && (o.cleared == nil || len(o.cleared) > maxCleared) {
		o.cleared = map[string]struct{}{}
	}
	for _, name := range records {
		if o.records[name] <= asOf {
			delete(o.records, name)
		}
		if aheadOfClear {
			o.cleared[name] = struct{}{}
		}
	}
}

// swept notes how far a replay of a Clear has come.
func (o *outbox) swept(from sweep, cursor string, r reply) {
	switch {
	case o.clear.serial != from.serial: // a later Clear has taken its place
	case r == answered:
		o.clear, o.cleared = sweep{}, nil
	case cursor != from.cursor:
		o.clear.cursor, o.clear.stuck = cursor, 0
	case r == refused && from.stuck+1 >= maxStuck:
		o.clear.cursor, o.clear.stuck = "", 0
	case r == refused:
		o.clear.stuck++
	}
}
