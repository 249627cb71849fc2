package local

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"
)

const (
	halfLife = 10 * time.Minute

	// maxDeparted is how many popular keys are remembered without their entries.
	maxDeparted = 8192
)

func fade(reads float64, age time.Duration) float64 {
	if age <= 0 {
		return reads
	}
	return reads * math.Exp2(-float64(age)/float64(halfLife))
}

// Heat returns how often the key has been read. Reads fade once the entry that
// answered them has expired.
func (e *Entry) Heat(now Instant) float64 {
	return fade(float64(e.history)+float64(e.reads.Load()), now-e.Expires)
}

// inherit carries the read counts over from the entry that e replaces.
func (e *Entry) inherit(old *Entry) {
	if e.ID == old.ID && e.Loaded == old.Loaded { // the same load, on new terms
		e.reads.Store(old.reads.Load())
		e.history = old.history
		return
	}
	e.setHistory(fade(float64(old.history), e.Loaded-old.Loaded) + fade(float64(old.Reads()), e.Loaded-old.Expires))
}

func (e *Entry) setHistory(reads float64) { e.history = uint32(min(reads, maxReads) + 0.5) }

// departed keeps the heat of popular keys that have lost their entries. A key
// that was read once and then evicted never enters, so no scan can push one out.
type departed struct {
	mu    sync.Mutex // taken under otter's locks; nothing is taken under it
	heats map[Key]heatAt
	floor heatAt // of the coldest key that was kept when it was last full
}

type heatAt struct {
	heat float64
	at   Instant
}

func (h heatAt) by(now Instant) float64 { return fade(h.heat, now-h.at) }

func (d *departed) add(key Key, heat float64, now Instant) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if heat <= d.floor.by(now) {
		return
	}
	if d.heats == nil {
		d.heats = map[Key]heatAt{}
	}
	d.heats[key] = heatAt{heat, now}
	if len(d.heats) < 2*maxDeparted {
		return
	}
	top := ranking{n: maxDeparted}
	for key, h := range d.heats {
		top.offer(key, h.by(now))
	}
	top.trim()
	clear(d.heats)
	for _, r := range top.keys {
		d.heats[r.key] = heatAt{r.heat, now}
	}
	d.floor = heatAt{top.floor, now}
}

// take returns a key's heat, and forgets it.
func (d *departed) take(key Key, clock *Clock) float64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	h, ok := d.heats[key]
	if !ok {
		return 0
	}
	delete(d.heats, key)
	return h.by(clock.Now())
}

// ranking finds the n hottest of the keys offered, in O(n) space.
type ranking struct {
	n     int
	keys  []ranked
	floor float64 // no key at or below it is among them
}

type ranked struct {
	key  Key
	heat float64
}

func (r *ranking) offer(key Key, heat float64) {
	if heat > r.floor {
		r.keys = append(r.keys, ranked{key, heat})
	}
	if len(r.keys)/2 > r.n {
		r.trim()
	}
}

func (r *ranking) trim() {
	slices.SortFunc(r.keys, func(a, b ranked) int { return cmp.Compare(b.heat, a.heat) })
	if len(r.keys) >= r.n {
		r.keys, r.floor = r.keys[:r.n], r.keys[r.n-1].heat
	}
}

// Hottest returns the n most read keys that have, or had, a value; the most
// read first. It visits every entry.
func (t *Tier) Hottest(n int) []Key {
	if n <= 0 {
		return nil
	}
	top, now := ranking{n: n}, t.Now()
	for hash, e := range t.values.all() {
		if heat := e.Heat(now); heat > top.floor {
			top.offer(Key{t.types.key(e), hash}, heat)
		}
	}
	t.departed.mu.Lock()
	for key, h := range t.departed.heats {
		top.offer(key, h.by(now))
	}
	t.departed.mu.Unlock()
	top.trim()

	// A key that departed meanwhile has been offered twice.
	keys, seen := make([]Key, 0, len(top.keys)), make(map[Key]bool, len(top.keys))
	for _, r := range top.keys {
		if !seen[r.key] {
			keys, seen[r.key] = append(keys, r.key), true
		}
	}
	return keys
}
