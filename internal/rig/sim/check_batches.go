package sim

// P19: separate reads share a call. That a miss waits no longer than BatchWait is in dueBy.

import (
	"slices"

	"github.com/herdless/herdless"
)

// merged reports whether a load's keys may have come from several reads. Such a
// load has no trigger, and its cause is that of only some of its keys.
func (l *load) merged() bool { return l.on.BatchWait > 0 && l.trigger == nil }

// tangled reports whether a load is a second one of its key, for a loader that
// the first may be waiting for. It is not kept, as if it were Unprotected.
func (l *load) tangled() bool {
	c := l.trigger
	if l.on.BatchWait == 0 || c == nil || c.inside == nil {
		return false
	}
	return slices.ContainsFunc(l.on.loads, func(first *load) bool {
		reading := slices.ContainsFunc(first.yields, func(y span) bool { return y.begin.before(l.begin) && c.begin.before(y.end) })
		return first != l && first.on == l.on && slices.Contains(first.keys, c.keys[0]) && reading
	})
}

// askers returns the calls that can have led to a load of a key.
func (f *fleet) askers(l *load, key string) []*call {
	switch {
	case l.trigger != nil:
		return []*call{l.trigger}
	case !l.merged():
		return nil
	}
	return slices.DeleteFunc(slices.Clone(f.calls), func(c *call) bool {
		return c.on != l.on || l.begin.before(c.begin) || !slices.Contains(c.keys, key)
	})
}

// merges reports whether a call's misses may share a load with others'.
func (c *call) merges() bool {
	return c.inside == nil && slices.Contains([]string{"Get", "GetEntry", "GetMany", "Reload"}, c.method)
}

func (f *fleet) checkBatch(l *load) {
	if f.BatchWait == 0 {
		return
	}
	if !l.merged() {
		if l.trigger.merges() {
			f.violate("P19", "the load at %v has the values of %v, and serves no other read", l.begin, l.trigger)
		}
		return
	}
	if !l.many || l.scratch || l.tenant != nil {
		f.violate("P19", "the merged load at %v is not a call of LoadMany with no values", l.begin)
	}
	if len(l.keys) == 1 && l.cause == herdless.CauseMiss && !slices.ContainsFunc(f.askers(l, l.keys[0]), (*call).merges) {
		f.violate("P19", "the load at %v is merged, though only reads that keep apart had asked for it", l.begin)
	}
	// A full call goes at once. A small MaxBatch may have been reached by keys whose leases were then refused.
	for _, first := range f.loads {
		if f.MaxBatch == 0 && first.on == l.on && first.merged() && first.begin.before(l.begin) {
			f.checkGathered(first, l)
			f.checkNotLeftOut(first, l)
		}
	}
}

// checkGathered holds that the reads within one BatchWait do not make two calls,
// unless Close or a loader's read has cut the wait short.
func (f *fleet) checkGathered(first, second *load) {
	from := first.begin.at - f.tripTime()
	hurried := second.on.closing.begin.before(second.begin) || slices.ContainsFunc(f.calls, func(c *call) bool {
		return c.on == second.on && c.inside != nil && c.touches(from, second.begin.at)
	})
	if second.begin.at < from+f.BatchWait && !hurried {
		f.violate("P19", "the loads at %v and %v began within one BatchWait", first.begin, second.begin)
	}
}

// checkNotLeftOut holds that a miss which was waiting when a call got its slot
// is not left for a later call.
func (f *fleet) checkNotLeftOut(first, second *load) {
	for _, key := range second.keys {
		for _, c := range f.askers(second, key) {
			if !c.merges() || c.begin.at+3*f.tripTime() >= first.begin.at || c.end.before(second.begin) || len(c.keys) > 1 {
				continue
			}
			// Until then it may have been waiting for a load, or have had a value to check.
			made := slices.ContainsFunc(f.versionsOf(key), func(v *version) bool { return v.making().begin.before(second.begin) })
			alone := !slices.ContainsFunc(f.askers(second, key), func(other *call) bool { return !other.merges() })
			if !made && alone && f.undisturbed(key, 0, second.begin.at) && f.Rebuild == 0 {
				f.violate("P19", "%v was left out of the load at %v, for that at %v", c, first.begin, second.begin)
			}
		}
	}
}
