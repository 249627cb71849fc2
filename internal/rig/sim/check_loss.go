package sim

// P17: a store that loses its data. checkSpread has the rest.

import (
	"slices"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/coord/clock"
	"github.com/herdless/herdless/internal/format/keys"
)

// rescues reports whether an instance keeps its copies through a loss.
func (in *instance) rescues() bool { return in.ReportsLosses && !in.strict }

// rescueTime is how long after a loss is noticed a copy can be fresh.
func (p *plan) rescueTime() time.Duration { return p.trust(true) }

// checkNoBurst holds that no caller waits for a load while its instance has a
// copy that only a loss has touched.
func (f *fleet) checkNoBurst(l *load) {
	if len(f.losses) == 0 || !l.on.rescues() || l.cause != herdless.CauseMiss && l.cause != herdless.CauseWarm ||
		l.unprotected() || l.trigger != nil && l.trigger.method == "Reload" || len(f.steps) > 0 {
		return
	}
	for _, key := range l.keys {
		// The trace of an invalidation from before the copy may be taken for a later one's.
		written := slices.ContainsFunc(f.upsets, func(u *upset) bool { return !u.loss && u.hits(key) && u.begin.before(l.begin) })
		for _, v := range f.versionsFor(l.on, key) {
			if written || v.kind != present || l.begin.at+f.tripTime() >= v.expires() {
				continue
			}
			held := f.holdsSince(l.on, v, l.begin.at-tick)
			i := slices.IndexFunc(f.losses, func(lost *loss) bool { return lost.at > held })
			if i >= 0 && held < l.asked() && f.losses[i].before(l.begin) && l.begin.at < f.losses[i].at+f.rescueTime() {
				f.violate("P17", "%s is loaded at %v for a caller, though %v had v%d", key, l.begin, l.on, v.id)
			}
		}
	}
}

// outlivesStore says what is wrong, if anything, with serving a version that the
// store has dropped with no invalidation.
func (f *fleet) outlivesStore(c *call, a answer, v *version) string {
	if v.gone == never.at || c.begin.at <= v.gone+f.trust(f.mayListen(c)) || f.mayGoUnchecked(c) {
		return ""
	}
	noticed, proved := f.lastNoticed(c, v), slices.ContainsFunc(f.lossesKnown(c, v), v.restsOn)
	switch ends := noticed + f.rescueTime(); {
	case !proved:
		return "had gone from the store, with no loss to rescue it"
	case c.begin.at <= ends:
		return ""
	case a.hasEntry && !a.stale, c.begin.at > ends+v.staleIfError(), !f.mayServeStale(c, v.key):
		return "had been rescued only until " + ends.String()
	}
	return ""
}

// restsOn reports whether a loss took a version's record, or that of one of its tags.
func (v *version) restsOn(l *loss) bool {
	return l.covers(keys.Entry(v.key)) ||
		slices.ContainsFunc(slices.Concat(v.tags, v.late), func(tag string) bool { return l.covers(keys.Tag(tag)) })
}

// lossesKnown returns the losses for which a call's instance can have rescued a version.
func (f *fleet) lossesKnown(c *call, v *version) []*loss {
	return slices.DeleteFunc(slices.Clone(f.losses), func(l *loss) bool {
		noticed, ok := l.noticed[c.on]
		return !ok || !c.on.rescues() || c.end.before(noticed) || noticed.at < v.making().begin.at-f.tripTime()
	})
}

func (f *fleet) lastNoticed(c *call, v *version) (at time.Duration) {
	for _, l := range f.lossesKnown(c, v) {
		at = max(at, l.noticed[c.on].at)
	}
	return at
}

// traceLost reports whether a call's instance can have rescued a version because
// the store lost all that a write had left of these names. That is not promised.
func (f *fleet) traceLost(w *write, names []string, c *call, v *version) bool {
	if len(f.lossesKnown(c, v)) == 0 {
		return false
	}
	// A leap of the store's clock ends traces early, and a step back can hide it.
	if slices.ContainsFunc(f.steps, func(s clockStep) bool {
		return s.on == nil && s.by > clock.Tolerance && w.begin.at <= s.at && s.at <= c.end.at && !f.saw(c.on, s)
	}) {
		return true
	}
	for _, name := range names {
		record := keys.Entry(name)
		switch w.method {
		case "Clear":
			record = keys.Cleared
		case "InvalidateTags":
			record = keys.Tag(name)
		}
		if !f.lostSince(w, record, c) && !f.evicted(name, w.begin.at, c.end.at) {
			return false
		}
	}
	return true
}

// lostSince reports whether the store lost a record between a write and a call.
func (f *fleet) lostSince(w *write, record string, c *call) bool {
	return slices.ContainsFunc(f.losses, func(l *loss) bool { return l.covers(record) && w.begin.before(l.moment) && l.before(c.end) })
}

// evicted reports whether the store evicted a key's record between two times.
func (f *fleet) evicted(key string, from, to time.Duration) bool {
	return slices.ContainsFunc(f.upsets, func(u *upset) bool {
		return u.eviction && key != "" && u.key == key && u.touches(from, to)
	})
}
