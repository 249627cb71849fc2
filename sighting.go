package herdless

// Making sense of what the store holds.

import (
	"log/slog"
	"slices"
	"time"

	"github.com/herdless/herdless/internal/clock"
	"github.com/herdless/herdless/internal/local"
	"github.com/herdless/herdless/internal/payload"
	"github.com/herdless/herdless/internal/tags"
	"github.com/herdless/herdless/store"
)

// slots are the places in a record that belong to this Config.Version.
type slots struct{ main, side, note string }

func slotsOf(version string) slots {
	return slots{payload.MainSlot + version, payload.SideSlot + version, payload.NoteSlot + version}
}

// stored is a value of a record, with its payload decoded.
type stored struct {
	payload.Payload
	id             store.Token
	expires, until time.Time
}

// cut reports whether Expire has ended it early.
func (s *stored) cut() bool { return s.expires.Before(s.Expires()) }

// redate moves its dates back by any step that the store's clock has taken since.
func (s *stored) redate(r clock.Reading, steps clock.Steps, known clock.Known) {
	seems := r.Store.Sub(s.Loaded)
	by := known.Correction(seems, steps.Age(s.id, seems, r.Sent)).Truncate(time.Microsecond)
	s.Loaded, s.expires = s.Loaded.Add(-by), s.expires.Add(-by)
	if s.cut() && s.expires.After(r.Store) { // an Expire is always in the past
		s.expires = r.Store
	}
}

// knownAge returns what a flight knows of a stored value's age at the given time.
func knownAge[K comparable, V any](f *flight[K, V], id store.Token, at instant) clock.Known {
	known := clock.Unknown
	switch have := f.base; {
	case have != nil && have.ID == id:
		known.AtLeast, known.AtMost = at-have.Loaded, at-have.Loaded
	case f.looked && !slices.Contains(f.earlier, id):
		known.AtMost = at - f.began
	case have != nil && have.ID != 0 && have.Checked >= have.Loaded: // the store did have that copy
		known.AtMost = at - have.Checked
	}
	return known
}

// revoked reports whether one of its tags no longer has the mark that it had.
func (s *stored) revoked(marks map[string]store.Token) bool {
	return s != nil && slices.ContainsFunc(s.Tags, func(t payload.Tag) bool { return marks[t.Name] != t.Mark })
}

func (s *stored) tagNames() (names []string) {
	if s != nil {
		for _, t := range s.Tags {
			names = append(names, t.Name)
		}
	}
	return names
}

// sighting is one key's record, as far as it concerns this cache.
type sighting[K comparable, V any] struct {
	store.Snapshot
	at    instant // just before the snapshot was taken
	clock clock.Reading

	result *stored      // the newest that decodes and whose tags are valid
	note   *stored      // if it is newer than the result
	slot   string       // where the next result belongs
	entry  *entry[K, V] // the result as a local copy, if one can be made
	tags   []string     // of the result

	noteUntil time.Time   // when the store forgets the note, however old
	garbled   store.Token // the repair in the side slot, if that does not decode either
}

// instant converts from the store's clock. It errs on the early side, so a copy
// is never younger than the original.
func (s *sighting[K, V]) instant(t time.Time) instant { return s.at + t.Sub(s.Now) }

// look reads the flights' records, and those of their tags.
func (c *Cache[K, V]) look(flights []*flight[K, V]) ([]sighting[K, V], error) {
	storeKeys := make([]string, len(flights))
	for i, f := range flights {
		storeKeys[i] = f.storeKey
	}
	at, sent := c.local.Now(), time.Now()
	snapshots, err := c.link.Read(storeKeys)
	if err != nil {
		return nil, err
	}
	received := time.Now()
	sightings := make([]sighting[K, V], len(flights))
	var names []string
	for i, f := range flights {
		s := &sightings[i]
		s.Snapshot, s.at = snapshots[i], at
		s.clock = clock.Reading{Store: s.Now, Sent: sent, Received: received}
		c.decode(f, s)
		names = append(append(names, s.tags...), s.note.tagNames()...)
	}
	marks, err := tags.Marks(c.link, names)
	if err != nil {
		return nil, err
	}
	for i := range sightings {
		s := &sightings[i]
		if s.result.revoked(marks) {
			s.result, s.entry, s.tags = nil, nil, nil
		}
		if s.note.revoked(marks) {
			s.note = nil
		}
	}
	return sightings, nil
}

// decode fills in a sighting from its snapshot.
func (c *Cache[K, V]) decode(f *flight[K, V], s *sighting[K, V]) {
	s.slot = c.slots.main
	if i := slices.IndexFunc(s.Values, func(v store.Value) bool { return v.Slot == c.slots.note }); i >= 0 {
		s.noteUntil = s.Values[i].Until
	}
	var side store.Token
	for _, v := range s.Values {
		if v.Slot != c.slots.main && v.Slot != c.slots.side && v.Slot != c.slots.note {
			continue
		}
		p, err := payload.Decode(v.Data)
		found := &stored{Payload: p, id: v.ID, expires: v.Expires, until: v.Until}
		if err == nil {
			found.redate(s.clock, c.link.Clock.Steps(), knownAge(f, v.ID, s.at))
		}
		switch {
		case err != nil:
		case p.Kind == payload.Failed || p.Kind == payload.Abandoned:
			s.note = found
			continue
		default:
			if err = c.adopt(f, s, found); err == nil {
				s.slot = v.Slot
				return
			}
		}
		c.log.Log(slog.LevelWarn, "herdless: a stored entry does not decode, and is taken for a miss; "+
			"change Config.Version when the value type changes", c.keyAttr(f.key), slog.Any("error", err))
		switch v.Slot {
		case c.slots.main:
			s.slot = c.slots.side
		case c.slots.side:
			side = v.ID
		}
	}
	if s.slot == c.slots.side {
		s.garbled = side
	}
}

// standsUnder reports whether an Unshared result can vouch for a value that this
// instance loaded without a lease. It cannot if it expired first, perhaps by an
// Expire during that load, or if it lacks one of the value's tags.
func standsUnder[K comparable, V any](own *entry[K, V], r *stored, expires instant) bool {
	return own.Loaded <= expires && !slices.ContainsFunc(own.Tags, func(cell *tags.Cell) bool {
		return !slices.ContainsFunc(r.Tags, func(t payload.Tag) bool { return t.Name == cell.Name() })
	})
}

// adopt makes a stored result the sighting's, unless its value does not decode.
func (c *Cache[K, V]) adopt(f *flight[K, V], s *sighting[K, V], r *stored) error {
	life := Lifetime{r.TTL, r.StaleWhileRevalidate, r.StaleIfError, r.Retain}
	if s.note != nil && s.note.Permanent {
		life.StaleWhileRevalidate, life.StaleIfError = 0, 0
	}
	times := local.Times{Loaded: min(s.instant(r.Loaded), s.at), Checked: s.at, Delta: r.Delta}
	times.Expires = min(s.instant(r.expires), times.Loaded+r.TTL)

	e := &entry[K, V]{Key: f.key, ID: r.id, Times: times}
	switch have := f.base; {
	case have != nil && r.Kind == payload.Unshared && !standsUnder(have, r, times.Expires):
		e = nil
	case have != nil && have.ID == r.id:
		e.Value, e.Weight, e.Loaded = have.Value, have.Weight, have.Loaded
		if e.Expires = min(e.Expires, have.Loaded+r.TTL); r.Kind == payload.Unshared {
			// The value is this instance's own, and so are its terms.
			e.Expires, e.Terms = min(e.Expires, have.Expires), have.Terms
		}
	case r.Kind == payload.Unshared:
		e = nil
	case r.Kind == payload.Present:
		err := guard(func() (err error) {
			if e.Value, err = c.cfg.Codec.Unmarshal(r.Body); err == nil {
				e.Weight = c.weigh(f.key, e.Value)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if e != nil && e.Terms == nil {
		e.Terms = c.termsOf(life, r.Kind == payload.Absent)
	}
	s.result, s.entry, s.tags = r, e, r.tagNames()
	return nil
}
