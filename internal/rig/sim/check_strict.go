package sim

// P14: Strict. What it adds to P2 is in mustKnow.

import (
	"slices"
)

// unconfirmed reports whether a Strict instance had no right to trust its copy
// of a version: within LocalTTL it had neither made it nor heard from the store.
func (f *fleet) unconfirmed(c *call, v *version) bool {
	if !c.on.strict || !f.Store {
		return false
	}
	since := c.begin.at - f.trust(f.mayListen(c))
	if v.on == c.on && v.making().end.at+f.tripTime() >= since {
		return false
	}
	return !slices.ContainsFunc(c.on.replies[v.key], func(r span) bool { return r.begin.at >= since && r.end.at <= c.end.at })
}

// mayListen reports whether notices may have been arriving at any time in a call.
func (f *fleet) mayListen(c *call) bool {
	return f.Notices && !slices.ContainsFunc(c.on.gaps, func(gap span) bool {
		return gap.begin.before(c.begin) && c.end.before(gap.end)
	})
}
