package sim

// P16: invalidation is no stampede.

import "slices"

// spared reports whether the cache cancelled a load before any timeout.
func (l *load) spared() bool { return l.cutShort.at < min(l.begin.at+l.on.LoadTimeout, l.on.aborted) }

func (l *load) unprotected() bool { return l.trigger != nil && l.trigger.unprotected || l.tangled() }

func (f *fleet) checkVoidLoads(l *load) {
	for _, key := range l.keys {
		others := 0
		for _, other := range f.loads {
			if other.on == l.on && other.begin.before(l.begin) && other.runsAt(l.begin) && !other.unprotected() && slices.Contains(other.keys, key) {
				others++
			}
		}
		if others >= 2 && !l.unprotected() {
			f.violate("P16", "%v loads %s at %v beside %d other loads", l.on, key, l.begin, others)
		}
		// A caller who was still waiting would get an error that nothing accounts for.
		if l.spared() && !f.mayBeVoid(l, key) {
			f.violate("P16", "the load at %v was cancelled, though it was valid for %s", l.begin, key)
		}
	}
	if l.spared() && len(l.keys) == 1 && l.offer.end.at < l.cutShort.at {
		f.violate("P16", "the load at %v was cancelled after its offer", l.begin)
	}
}

// mayBeVoid reports whether a load's key was invalidated, or its lease lost, by
// the time that it was cancelled. A notice may come late.
func (f *fleet) mayBeVoid(l *load, key string) bool {
	from, to := l.begin.at-f.tripTime(), l.cutShort.at
	if f.LateNotices > 0 {
		from = 0
	}
	return f.upsetsOf(key, from, to) > 0 || l.on.troubled(from, to) || f.storeLeapt(from, to)
}

// behindTwoLoads reports whether a call's MaxWait ran out while its instance ran
// two loads of the key. It then waits for the next as for a slot.
func (f *fleet) behindTwoLoads(c *call, key string) bool {
	running := 0
	for _, l := range f.loads {
		if l.on == c.on && !l.unprotected() && slices.Contains(l.keys, key) &&
			l.begin.at <= c.end.at && c.begin.at <= l.over()+f.tripTime() {
			running++
		}
	}
	return f.waitsEnd() && running >= 2
}
