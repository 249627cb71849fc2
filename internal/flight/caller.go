package flight

// Wish is the kind of call that a caller makes.
type Wish uint8

// The wishes.
const (
	Get    Wish = iota
	Reload      // a value younger than some age
	Warm        // a fresh value, which it will not use
	Peek        // whatever the tiers have, with no load
)

// Uses reports whether the caller uses the value, which makes the call a read
// for the statistics and for the value's popularity.
func (w Wish) Uses() bool { return w == Get || w == Reload }

// Caller is one call's wish for one key, and how far it has come.
type Caller struct {
	Wish        Wish
	CanLoad     bool // it has a loader, and is no Peek
	Unprotected bool
	Checked     bool // a flight has asked the store for it already
}

// Copy is an entry as one caller sees it. If there is none, it is [NoCopy].
type Copy struct {
	Stage   Stage
	Allowed bool // see [Validity.Allows]
	TooOld  bool // for this Reload
}

// NoCopy stands for no entry.
var NoCopy = Copy{Stage: Expired}

// Verdict is what a caller does next.
type Verdict uint8

// The verdicts.
const (
	ServeResult   Verdict = iota + 1 // that its flight ended with
	ServeFallback                    // the local copy, or the flight's best old entry
	ServeOffer                       // what the loader has offered
	Fail                             // with the error that applies
	Retry                            // from the local tier on
	KeepWaiting                      // until the flight changes
	WaitPatiently                    // the same, but only until StaleWait is over
	JoinCheck                        // the key's flight to check the store, which it may have to start
	JoinLoad                         // the key's flight to load it, likewise
	Bypass                           // that flight, with one of its own
)

// Refusal is why a caller is not let near the origin.
type Refusal uint8

// The refusals.
const (
	NothingCached Refusal = iota + 1 // and it is a Peek
	Cycle                            // the load would wait for itself
	NoLoader
	InBackoff
)

// Takes reports whether the caller is content with a copy while a better one
// could be had.
func (c Caller) Takes(e Copy) bool { return e.Allowed && c.wouldTake(e) }

func (c Caller) wouldTake(e Copy) bool {
	return !e.TooOld && (e.Stage == Fresh || e.Stage == StaleWhileRevalidate && c.Wish.Uses())
}

// OrFail says whether a copy stands in for an error.
func (c Caller) OrFail(e Copy) Verdict {
	if e.Allowed && (e.Stage == Fresh || e.Stage <= StaleIfError && c.Wish != Warm) {
		return ServeFallback
	}
	return Fail
}

// wouldCheck reports whether an entry might serve the caller if the store confirmed it.
func (c Caller) wouldCheck(e Copy) bool { return !c.Checked && !e.Allowed && e.Stage <= StaleIfError }

// Scene is what a caller finds when the local tier cannot answer it.
type Scene struct {
	HasStore bool
	Local    Copy

	Loading  bool // the key has an open flight to load it
	Fallback Copy // that flight's, if it has read the store
	Cycle    bool // the caller is a loader that the key's load needs
	Tangled  bool // but perhaps only because unrelated keys were merged into one call

	BackingOff  bool
	StoreCovers bool // the store has a stale value to serve during the backoff
}

// Join says which flight a caller joins. If there is a refusal too, the verdict
// says whether the local copy stands in for it.
func (c Caller) Join(s Scene) (Verdict, Refusal) {
	switch {
	// A copy that only lacks a confirmation needs no load, so its readers must
	// not end up waiting for one.
	case s.HasStore && !c.Checked && (c.wouldTake(s.Local) || c.wouldCheck(s.Fallback) || !c.CanLoad):
		return JoinCheck, 0
	case c.Wish == Peek:
		return c.OrFail(s.Local), NothingCached
	case s.Tangled && c.CanLoad: // a true cycle shows again in the bypass, which is not merged
		return Bypass, 0
	case s.Cycle:
		return Fail, Cycle
	case s.Loading && c.Unprotected && c.CanLoad:
		return Bypass, 0
	case s.Loading:
		return JoinLoad, 0
	case !c.CanLoad:
		return c.OrFail(s.Local), NoLoader
	// Unless the store may have a stale value for it, which a flight would find.
	case s.BackingOff && !c.Unprotected && (s.Local.Allowed || s.Local.Stage == Expired && !s.StoreCovers):
		return c.OrFail(s.Local), InBackoff
	default:
		return JoinLoad, 0
	}
}

// Progress is what a waiting caller knows of its flight and of itself.
type Progress struct {
	Fallback Copy
	HasRead  bool // the flight is past its first read of the store, and does not end with it
	Offered  bool // the loader has offered a value that this caller may have

	Strict      bool
	Cancelled   bool // the caller's context was
	Deadline    bool // of the caller's context has passed
	HasPatience bool // StaleWait is not Off
	Impatient   bool // and it is over
}

// Wait says what a caller does while its flight runs.
func (c Caller) Wait(p Progress) Verdict {
	old := p.Fallback
	switch {
	case p.Cancelled: // it wants no answer
		return Fail
	case p.Deadline: // a copy whose check is taking too long is better than nothing
		old.Allowed = old.Allowed || !p.HasRead && !p.Strict
		return c.OrFail(old)
	case p.Offered:
		return ServeOffer
	case p.HasRead && c.wouldCheck(old):
		return Retry
	case c.Takes(old):
		return ServeFallback
	case !old.Allowed || old.Stage != StaleIfError || !c.Wish.Uses() || !p.HasPatience:
		return KeepWaiting
	case p.Impatient:
		return ServeFallback
	default:
		return WaitPatiently
	}
}

// Conclude says what a caller does when its flight has ended. The result is
// Allowed or not even if the flight ended with no entry.
//
// A caller keeps its time of arrival when it tries again. So it is never too
// late for a flight that began after it, and cannot go round for ever.
func (c Caller) Conclude(ending Ending, result, fallback Copy) Verdict {
	if !result.Allowed {
		return Retry
	}
	switch ending {
	case Found, Filtered:
		if result.TooOld && c.CanLoad {
			return Retry
		}
		return ServeResult
	case Delivered:
		return ServeResult
	case Loaded:
		// This caller was entitled to the stale value, so serve that even if the
		// refresh finished first.
		if c.Wish == Get && fallback.Allowed && fallback.Stage == StaleWhileRevalidate {
			return ServeFallback
		}
		return ServeResult
	case Checked:
		if c.settlesFor(result) {
			return ServeResult
		}
		return Retry
	case CheckFailed:
		switch {
		case fallback.Allowed && c.settlesFor(fallback):
			return ServeFallback
		case c.CanLoad:
			return Retry
		}
		return Fail
	case Undecided, Unwanted, Merged, Written:
		return Retry
	case StaleForStoreDown, StaleForWaitTimeout:
		// If it has turned the stale value down, or that has run out, the fallback is due after all.
		if c.Wish == Reload || c.Wish == Get && c.OrFail(fallback) == Fail {
			return Retry
		}
	}
	if c.wouldCheck(fallback) {
		return Retry
	}
	return c.OrFail(fallback)
}

// settlesFor reports whether a check that found this entry answers the caller.
func (c Caller) settlesFor(e Copy) bool {
	e.TooOld = e.TooOld && c.CanLoad
	return c.wouldTake(e) || c.Wish == Peek && e.Stage <= StaleIfError
}
