package coord

import (
	"slices"
	"time"

	"github.com/herdless/herdless/internal/format/keys"
	"github.com/herdless/herdless/store"
)

// counterLife is how long the tag counter outlives its last use.
const counterLife = time.Hour

// tagWatch follows the tags of one call of a loader through the store.
//
// Each tag has a record with a random mark. An entry carries the marks of its
// tags, and is valid while they are unchanged. Invalidating a tag deletes its
// record, so eviction can only ever invalidate too much.
//
// A tag that is known before the load has its mark read then. For a tag that
// comes from the loaded value, the question is whether its mark is older than
// the load. A counter answers that:
//
//  1. An invalidation ticks the counter, and then deletes the tag's record.
//  2. A load reads the counter before it begins.
//  3. A mark is dated with a reading taken after the mark was made.
//
// So a mark made after an invalidation that the load has missed bears a later
// date than the load's reading. The price is that a tag's first mark may void
// one load needlessly, if another tag was invalidated while it ran.
type tagWatch struct {
	known   map[string]store.Token
	counter store.Stamp // zero unless tags may come from the value
}

// watchTags notes the state of the known tags, and keeps their records for the
// given time. If late is set, the loaded values may bring further tags.
func (l *Link) watchTags(known []string, late bool, keep time.Duration) (tagWatch, error) {
	var w tagWatch
	if len(known) == 0 && !late {
		return w, nil
	}
	var steps []store.Step
	for _, name := range known {
		steps = append(steps, pin(keys.Tag(name), keep))
	}
	if late {
		steps = append(steps, pin(keys.Counter, counterLife))
	}
	results, err := l.Apply(steps)
	if err != nil {
		return w, err
	}
	w.known = make(map[string]store.Token, len(known))
	for i, name := range known {
		w.known[name] = results[i].Mark.ID
	}
	if late {
		w.counter = reading(results[len(known)])
	}
	return w, nil
}

// finish keeps each tag's record for the given time, and returns the marks of
// those tags that have not been invalidated since the watch began.
func (w *tagWatch) finish(l *Link, keep map[string]time.Duration) (map[string]store.Token, error) {
	if len(keep) == 0 {
		return nil, nil
	}
	names, steps := make([]string, 0, len(keep)), make([]store.Step, 0, len(keep))
	for name, d := range keep {
		names, steps = append(names, name), append(steps, pin(keys.Tag(name), d))
	}
	results, err := l.Apply(steps)
	if err != nil {
		return nil, err
	}
	marks := make(map[string]store.Token, len(keep))
	var undated []store.Step
	for i, name := range names {
		mark := results[i].Mark
		switch before, known := w.known[name]; {
		case known:
			if mark.ID == before {
				marks[name] = mark.ID
			}
		case mark.Stamp.Epoch != w.counter.Epoch:
			undated = append(undated, store.Step{Op: store.Date, Key: keys.Tag(name), Token: mark.ID})
		case mark.Stamp.Count <= w.counter.Count:
			marks[name] = mark.ID
		}
	}
	if len(undated) == 0 {
		return marks, nil
	}
	return marks, w.date(l, undated, marks)
}

// date dates new marks. They are sound if the counter has not moved since the watch began.
func (w *tagWatch) date(l *Link, steps []store.Step, marks map[string]store.Token) error {
	results, err := l.Apply([]store.Step{pin(keys.Counter, counterLife)})
	if err != nil {
		return err
	}
	now := reading(results[0])
	for i, step := range steps {
		steps[i].Stamp = now
		if name, _ := keys.AsTag(step.Key); now == w.counter {
			marks[name] = step.Token
		}
	}
	_, err = l.Apply(steps)
	return err
}

// Marks returns the present marks of these tags. An invalidated tag has none.
func (l *Link) Marks(names []string) (map[string]store.Token, error) {
	if len(names) == 0 {
		return nil, nil
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	storeKeys := make([]string, len(names))
	for i, name := range names {
		storeKeys[i] = keys.Tag(name)
	}
	snapshots, err := l.Read(storeKeys)
	if err != nil {
		return nil, err
	}
	marks := make(map[string]store.Token, len(names))
	for i, name := range names {
		marks[name] = snapshots[i].Mark.ID
	}
	return marks, nil
}

func pin(key string, keep time.Duration) store.Step {
	return store.Step{Op: store.Pin, Key: key, Token: NewToken(), TTL: keep.Truncate(time.Microsecond)}
}

// reading takes the counter's mark as its epoch, so that a counter which was
// evicted and starts again from zero is never compared with the old one.
func reading(counter store.Result) store.Stamp {
	return store.Stamp{Epoch: counter.Mark.ID, Count: counter.Mark.Stamp.Count}
}
