package sim

// Offer: what loaders do with it, and who may get what they offer.

import (
	"context"
	"slices"
	"time"

	"github.com/herdless/herdless"
)

// A loader offers the negated id of its version, and then this, which must not count.
const secondOffer = -1 << 30

// offerAfter has a loader offer a value while it runs, or after it has returned.
func (in *instance) offerAfter(ctx context.Context, delay time.Duration, v *version) {
	in.strays.Go(func() {
		time.Sleep(delay)
		in.note(in, func(m moment) { v.load.offer = span{m, never} }, "  load of %v offers v%d", v.load.keys, v.id)
		if in.sabotage != noOffer {
			herdless.Offer(ctx, -v.id)
		}
		in.note(in, func(m moment) { v.load.offer.end = m }, "  has offered v%d", v.id)
		herdless.Offer(ctx, secondOffer)
	})
}

// checkOffered judges an answer that a loader gave to Offer.
func (f *fleet) checkOffered(c *call, a answer) {
	v := f.version(-a.value)
	if v == nil || v.key != a.key || v.load == nil || !v.load.offer.begin.before(c.end) {
		f.violate("Offer", "%v got %v, which was no loader's first offer", c, a)
		return
	}
	switch l := v.load; {
	case l.on != c.on || len(l.keys) > 1 || !c.takesOffers():
		f.violate("Offer", "%v got %v, which was not offered to it", c, a)
	case l.offer.begin.at > l.over():
		f.violate("Offer", "%v got %v, which was offered after the load", c, a)
	case c.begin.at > l.over()+f.tripTime():
		f.violate("Offer", "%v got %v, which was kept after the load", c, a)
	}
	// An offer has no lifetime, and has its tags whatever the load comes to.
	offered := *v
	offered.kind, offered.life = present, herdless.Lifetime{}
	for _, w := range f.writes {
		if f.removed(w, c, a, &offered) {
			f.violate("P2", "%v got %v: it was removed by %v", c, a, w)
		}
	}
}

func (c *call) takesOffers() bool {
	return slices.Contains([]string{"Get", "GetEntry", "GetOrLoad", "Reload"}, c.method)
}

// checkOfferIsPrompt holds that an offer ends the waits for its load: that of
// the first caller, and of those who come while the instance trusts the load.
func (f *fleet) checkOfferIsPrompt(c *call) {
	if !c.takesOffers() || c.unprotected || c.inside != nil {
		return
	}
	for _, v := range f.versionsOf(c.keys[0]) {
		l := v.load
		if l == nil || l.on != c.on || len(l.keys) > 1 || !l.runsAt(l.offer.end) || !l.runsAt(c.begin) {
			continue
		}
		due := max(l.offer.end.at, f.freeToJoin(c, l)) + 2*f.tripTime()
		if c.end.at <= due || due >= l.over() || !f.undisturbed(v.key, min(l.asked(), c.begin.at)-f.tripTime(), due) {
			continue
		}
		if c.begin.at+f.tripTime() <= l.begin.at+f.leastTrust() || !f.Store {
			f.violate("Offer", "%v was still waiting at %v, though v%d was on offer", c, due, v.id)
		}
	}
}

// freeToJoin returns when a call was free to wait for a load. If it came first,
// it may have joined an earlier load of its instance's that was voided later.
func (f *fleet) freeToJoin(c *call, l *load) time.Duration {
	free := c.begin.at
	for _, v := range f.versionsOf(c.keys[0]) {
		earlier := v.load
		if earlier != nil && earlier.on == c.on && earlier.begin.before(l.begin) && c.begin.before(l.begin) && earlier.runsAt(c.begin) {
			free = max(free, earlier.over()+f.tripTime())
		}
	}
	return free
}
