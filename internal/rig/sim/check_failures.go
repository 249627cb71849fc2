package sim

// P4: whom a failure may reach, with what error, and for how long.

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/herdless/herdless"
)

const (
	firstBackoff = 100 * ms
	longestPause = 5 * time.Minute // by RetryAfter

	// sharedAfter is how many instances must fail with a LocalFailure for the
	// fleet to share it.
	sharedAfter = 3
)

// checkFailure looks for a load to account for an ErrLoadFailed.
func (f *fleet) checkFailure(c *call, a answer) {
	promise, reasons := "answer", []string{"no failure accounts for it"}
	for _, v := range f.versionsFor(c.on, a.key) {
		if !v.failedBy(c.end.at) {
			continue
		}
		broken := f.forbidsFailure(c, a, v)
		if broken == nil {
			return
		}
		promise, reasons = broken.promise, append(reasons, fmt.Sprintf("v%d %s", v.id, broken.text))
	}
	f.violate(promise, "%v got %v: %s", c, a, strings.Join(reasons, "; "))
}

func (v *version) failedBy(at time.Duration) bool {
	return v.load != nil && !v.load.spared() && (v.kind >= failed || !v.load.finished()) && v.load.over() <= at
}

// forbidsFailure says which promise, if any, keeps a failure from a call.
func (f *fleet) forbidsFailure(c *call, a answer, v *version) *violation {
	for _, shared := range sharedErrors {
		if got, want := errors.Is(a.err, shared), errors.Is(v.err, shared); got && !want || want && !got && v.load.finished() {
			return &violation{"SharedErrors", fmt.Sprintf("had the error %q", v.err)}
		}
	}
	if v.on != c.on && v.local && v.load.finished() && f.mostInARow(v) < sharedAfter {
		return &violation{"LocalFailure", "was another instance's own"}
	}
	if c.begin.at > v.load.over()+f.longestBackoff(v)+2*f.tripTime()+f.unseenSteps(c.on, v.load.begin.at-f.tripTime(), c.end.at) {
		return &violation{"P4", "was past its backoff"}
	}
	// Like an absence, a failure has only the tags that were known before the load.
	failure := *v
	failure.kind, failure.life = absent, herdless.Lifetime{}
	// A failure ends every wait for its load, unless the instance knew that to be void.
	waited := v.on == c.on && c.begin.at <= v.load.over()+f.tripTime()
	// While the store fails, even a Strict instance goes on with the backoff that it knows.
	unchecked := f.storeFailed(c) && c.on.strict
	for _, w := range f.writes {
		knew := w.on == c.on || w.heardBy(c, slices.Concat([]string{"", v.key}, v.tags))
		if (knew || !waited && !unchecked) && f.removed(w, c, a, &failure) {
			return &violation{"P4", "was reset by " + w.String()}
		}
	}
	return nil
}

// longestBackoff takes every failure so far to have doubled the backoff.
func (f *fleet) longestBackoff(v *version) time.Duration {
	backoff := firstBackoff / 2
	for _, other := range f.versionsFor(v.on, v.key) {
		if other.failedBy(v.load.over()) {
			backoff = min(2*backoff, 5*time.Second)
		}
	}
	return max(backoff, v.pause)
}

// mostInARow counts the instances whose LocalFailures may have led up to one.
func (f *fleet) mostInARow(v *version) int {
	blamed := map[*instance]bool{}
	for _, other := range f.versionsFor(v.on, v.key) {
		switch l := other.load; {
		case l == nil || v.load.end.before(l.end):
		case other.local:
			blamed[other.on] = true
		case other.kind == present && l.finished() && f.undisturbed(v.key, l.asked()-f.tripTime(), v.load.end.at):
			clear(blamed)
		}
	}
	return len(blamed)
}

// surelyShared reports whether a LocalFailure ends a row that is long enough.
func (f *fleet) surelyShared(v *version) bool {
	blamed := map[*instance]bool{}
	versions := f.versionsFor(v.on, v.key)
	for _, other := range slices.Backward(versions[:slices.Index(versions, v)+1]) {
		if !other.local || !other.load.finished() {
			return false
		}
		blamed[other.on] = true
		if len(blamed) == sharedAfter {
			return f.undisturbed(v.key, other.load.asked()-f.tripTime(), v.load.end.at+f.tripTime())
		}
	}
	return false
}

// cutsBackoff reports whether a load came too soon after the one before it failed.
func (f *fleet) cutsBackoff(l *load, last *version) bool {
	if last.kind < failed || !last.load.finished() || !last.load.end.before(l.begin) ||
		last.local && last.on != l.on && !f.surelyShared(last) {
		return false
	}
	return l.begin.at+tick < last.loaded+max(firstBackoff*4/5, last.pause) &&
		f.undisturbed(last.key, min(last.load.asked(), l.asked())-f.tripTime(), l.begin.at)
}
