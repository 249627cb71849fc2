package local

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// An entry's reads are counted one by one up to exactReads, and then by
	// sampling, so that the readers of a hot key seldom write to its memory.
	exactReads = 1024
	sampleRate = 32

	// Otter hears of every read until its own counters would be full, and of
	// one in sampleRate after that.
	forwardedReads = 16

	maxReads = 1 << 30
	halfLife = 10 * time.Minute
)

// sampled picks one number in sampleRate, with no period for a loop over keys
// to fall in step with.
func sampled(n uint64) bool { return n*0x9E3779B97F4A7C15 < math.MaxUint64/sampleRate }

// Count records one read of an entry that did not come from Hit, and returns
// the number of its reads.
func (t *Tier[K, V]) Count(e *Entry[K, V]) int { return int(t.count(e, 1)) }

func (t *Tier[K, V]) countSample(e *Entry[K, V]) {
	if e.reads.Load() < exactReads {
		t.count(e, 1)
	} else {
		t.count(e, sampleRate)
	}
}

func (t *Tier[K, V]) count(e *Entry[K, V], reads uint32) uint32 {
	n := e.reads.Add(reads)
	if n > maxReads {
		e.reads.Store(maxReads)
	}
	// The first read is the one that stored the entry, which otter has seen.
	if n == 1 || n > forwardedReads && n%sampleRate >= reads {
		return n
	}
	if e.Absent {
		t.absences.GetIfPresent(e.Key)
	} else {
		t.values.GetIfPresent(e.Key)
	}
	return n
}

// inherit carries the read counts over from the entry that e replaces.
func (e *Entry[K, V]) inherit(old *Entry[K, V]) {
	if e.ID == old.ID && e.Loaded == old.Loaded { // the same load, on new terms
		e.reads.Store(old.reads.Load())
		e.history = old.history
		return
	}
	since := e.Loaded - old.Loaded
	e.history = uint32(min(fade(float64(old.history), since)+fade(float64(old.Reads()), e.Loaded-old.Expires), maxReads) + 0.5)
}

func fade(reads float64, age time.Duration) float64 {
	if age <= 0 {
		return reads
	}
	return reads * math.Exp2(-float64(age)/float64(halfLife))
}

// Hottest returns the keys of the n most read values, the most read first. It
// visits every entry.
func (t *Tier[K, V]) Hottest(n int) []K {
	if n <= 0 {
		return nil
	}
	type ranked struct {
		key  K
		heat float64
	}
	var (
		top   []ranked
		floor float64 // no key at or below it is among the first n
		now   = t.Now()
	)
	trim := func() {
		slices.SortFunc(top, func(a, b ranked) int { return cmp.Compare(b.heat, a.heat) })
		if len(top) >= n {
			top, floor = top[:n], top[n-1].heat
		}
	}
	for key, e := range t.values.All() {
		if heat := e.Heat(now); heat > floor {
			if top = append(top, ranked{key, heat}); len(top)/2 > n {
				trim()
			}
		}
	}
	trim()
	keys := make([]K, len(top))
	for i, r := range top {
		keys[i] = r.key
	}
	return keys
}
