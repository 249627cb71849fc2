package flight

import "testing"

func TestValidity(t *testing.T) {
	var (
		then    = Moment{At: 10 * sec, Epoch: 5}
		v       = Confirmed(then)
		usual   = Trust{HasStore: true, LocalTTL: sec}
		off     = Trust{HasStore: true}
		gap     = Trust{HasStore: true, LocalTTL: sec, RecheckEpoch: 6}
		down    = Trust{HasStore: true, LocalTTL: sec, StoreDown: true}
		strict  = Trust{HasStore: true, LocalTTL: sec, StoreDown: true, Strict: true, RecheckEpoch: 6}
		soon    = Moment{At: 10*sec + 1, Epoch: 6}
		late    = Moment{At: 11 * sec, Epoch: 5}
		assumed = func(v Validity, now Moment, t Trust) Validity { v, _ = v.WithoutStore(now, t); return v }
	)
	for _, tc := range []struct {
		name   string
		v      Validity
		caller Moment
		trust  Trust
		want   bool
	}{
		{"nobody may have what has no validity", Validity{}, then, Trust{}, false},
		{"a confirmation lasts for LocalTTL", v, soon, usual, true},
		{"and no longer", v, late, usual, false},
		{"with no store it lasts", v, late, Trust{}, true},
		{"a caller who was there needs no LocalTTL", v, then, off, true},
		{"one who came later in the same tick does", v, Moment{then.At, 6}, off, false},
		{"a gap in the notices ends it", v, soon, gap, false},
		{"but not for a caller who came before the gap", v, Moment{soon.At, 5}, gap, true},
		{"while the store is down, any copy will do", v, late, down, true},
		{"unless the cache is Strict", v, late, strict, false},
		{"which still serves within LocalTTL, gap or not", v, soon, strict, true},
		{"an invalidated tag rules out later callers", v.VoidFrom(6), soon, down, false},
		{"but not earlier ones", v.VoidFrom(6), then, usual, true},
		{"a result that had ended is not for a later caller", Certain().Until(then.At), soon, down, false},
		{"one failed call excuses the callers who were there", assumed(v, late, usual), late, usual, true},
		{"but no later ones, as the store may be back", assumed(v, late, usual), Moment{late.At + 1, 5}, usual, false},
		{"and nobody under Strict", assumed(v, late, strict), late, strict, false},
	} {
		if got := tc.v.Allows(tc.caller, tc.trust); got != tc.want {
			t.Errorf("%s: got %v", tc.name, got)
		}
	}
}

func TestEpochsOrderTwoConfirmationsWithinOneTick(t *testing.T) {
	first, second := Moment{At: sec, Epoch: 1}, Moment{At: sec, Epoch: 2}
	if !Confirmed(second).NewerThan(first) || Confirmed(first).NewerThan(second) {
		t.Error("the earlier confirmation could replace the later")
	}
}

var (
	getter   = Caller{Wish: Get, CanLoad: true}
	checked  = Caller{Wish: Get, CanLoad: true, Checked: true}
	reloader = Caller{Wish: Reload, CanLoad: true}
	warmer   = Caller{Wish: Warm, CanLoad: true}
	peeker   = Caller{Wish: Peek}

	fresh        = Copy{Stage: Fresh, Allowed: true}
	revalidating = Copy{Stage: StaleWhileRevalidate, Allowed: true}
	ifError      = Copy{Stage: StaleIfError, Allowed: true}
	tooOld       = Copy{Stage: Fresh, Allowed: true, TooOld: true}
	noEntry      = Copy{Stage: Expired, Allowed: true}
)

func unconfirmed(c Copy) Copy { return Copy{Stage: c.Stage} }

func TestJoin(t *testing.T) {
	for _, tc := range []struct {
		name    string
		caller  Caller
		scene   func(*Scene)
		want    Verdict
		refusal Refusal
	}{
		{"a miss loads", getter, func(*Scene) {}, JoinLoad, 0},
		{"a copy that needs only a check does not wait for a running load", getter,
			func(s *Scene) { s.Local, s.Loading = unconfirmed(fresh), true }, JoinCheck, 0},
		{"nor does a fallback that is too old for this caller", getter,
			func(s *Scene) { s.Fallback, s.Loading = unconfirmed(ifError), true }, JoinCheck, 0},
		{"a caller checks once", checked, func(s *Scene) { s.Local = unconfirmed(fresh) }, JoinLoad, 0},
		{"a Reload does not check what it has turned down", reloader, func(s *Scene) { s.Local = tooOld }, JoinLoad, 0},
		{"a Peek asks the store", peeker, func(*Scene) {}, JoinCheck, 0},
		{"and joins no load", Caller{Wish: Peek, Checked: true}, func(s *Scene) { s.Loading = true }, Fail, NothingCached},
		{"a caller with no loader may join one", Caller{Checked: true}, func(s *Scene) { s.Loading = true }, JoinLoad, 0},
		{"but cannot start one", Caller{Checked: true}, func(*Scene) {}, Fail, NoLoader},
		{"a cycle that merging may have made is bypassed", getter, func(s *Scene) { s.Cycle, s.Tangled = true, true }, Bypass, 0},
		{"no stale value hides a cycle", getter, func(s *Scene) { s.Cycle, s.Local = true, ifError }, Fail, Cycle},
		{"Unprotected passes a running load", Caller{CanLoad: true, Unprotected: true}, func(s *Scene) { s.Loading = true }, Bypass, 0},
		{"and a backoff", Caller{CanLoad: true, Unprotected: true}, func(s *Scene) { s.BackingOff = true }, JoinLoad, 0},
		{"a backoff fails at once", getter, func(s *Scene) { s.BackingOff = true }, Fail, InBackoff},
		{"or serves the stale copy", getter, func(s *Scene) { s.BackingOff, s.Local = true, ifError }, ServeFallback, InBackoff},
		{"which the store may have to confirm", getter, func(s *Scene) { s.BackingOff, s.Local = true, unconfirmed(ifError) }, JoinLoad, 0},
		{"or to supply", getter, func(s *Scene) { s.BackingOff, s.StoreCovers = true, true }, JoinLoad, 0},
	} {
		scene := Scene{HasStore: true, Local: NoCopy, Fallback: NoCopy}
		tc.scene(&scene)
		if got, refusal := tc.caller.Join(scene); got != tc.want || refusal != tc.refusal {
			t.Errorf("%s: got verdict %d and refusal %d", tc.name, got, refusal)
		}
	}
}

func TestWait(t *testing.T) {
	for _, tc := range []struct {
		name     string
		caller   Caller
		progress Progress
		want     Verdict
	}{
		{"with nothing else, a caller waits", getter, Progress{Fallback: NoCopy, HasPatience: true, Impatient: true}, KeepWaiting},
		{"a stale value from the store is served at once", getter, Progress{Fallback: revalidating}, ServeFallback},
		{"but not to Warm", warmer, Progress{Fallback: revalidating}, KeepWaiting},
		{"nor to a Reload that has turned it down", reloader, Progress{Fallback: tooOld}, KeepWaiting},
		{"StaleIfError waits for StaleWait", getter, Progress{Fallback: ifError, HasPatience: true}, WaitPatiently},
		{"and no longer", getter, Progress{Fallback: ifError, HasPatience: true, Impatient: true}, ServeFallback},
		{"unless that is Off", getter, Progress{Fallback: ifError, Impatient: true}, KeepWaiting},
		{"an unconfirmed copy waits for the first read", getter, Progress{Fallback: unconfirmed(ifError)}, KeepWaiting},
		{"after which a late caller asks for itself", getter, Progress{Fallback: unconfirmed(ifError), HasRead: true}, Retry},
		{"a deadline takes a copy that is being checked", getter, Progress{Fallback: unconfirmed(fresh), Deadline: true}, ServeFallback},
		{"but not under Strict", getter, Progress{Fallback: unconfirmed(fresh), Deadline: true, Strict: true}, Fail},
		{"a cancelled caller wants nothing", getter, Progress{Fallback: fresh, Offered: true, Cancelled: true}, Fail},
		{"an offer is newer than a fallback", getter, Progress{Fallback: revalidating, Offered: true}, ServeOffer},
	} {
		if got := tc.caller.Wait(tc.progress); got != tc.want {
			t.Errorf("%s: got verdict %d", tc.name, got)
		}
	}
}

func TestConclude(t *testing.T) {
	for _, tc := range []struct {
		name             string
		caller           Caller
		ending           Ending
		result, fallback Copy
		want             Verdict
	}{
		{"a caller who came too late tries again", getter, Loaded, unconfirmed(fresh), NoCopy, Retry},
		{"even after a failure", getter, FailedElsewhere, NoCopy, ifError, Retry},
		{"a waiter takes a value whose TTL is over", getter, Delivered, noEntry, NoCopy, ServeResult},
		{"a refresh that wins the race does not change a stale hit", getter, Loaded, fresh, revalidating, ServeFallback},
		{"a Reload gets the load", reloader, Loaded, fresh, revalidating, ServeResult},
		{"a Reload turns down an old value from the store", reloader, Found, tooOld, NoCopy, Retry},
		{"but not one that it waited for", reloader, Delivered, tooOld, NoCopy, ServeResult},
		{"a stale value covers a failure", getter, Failed, noEntry, ifError, ServeFallback},
		{"but not for Warm", warmer, Failed, noEntry, ifError, Fail},
		{"the store may yet confirm it", getter, Failed, noEntry, unconfirmed(ifError), Retry},
		{"but is asked only once", checked, Failed, noEntry, unconfirmed(ifError), Fail},
		{"a stale value stands in for a fallback load", getter, StaleForStoreDown, noEntry, ifError, ServeFallback},
		{"unless it has run out meanwhile", getter, StaleForWaitTimeout, noEntry, noEntry, Retry},
		{"or a Reload joined at the last moment", reloader, StaleForStoreDown, noEntry, ifError, Retry},
		{"a check that finds nothing leads to a load", getter, Checked, noEntry, NoCopy, Retry},
		{"a Peek settles for any stale value", peeker, Checked, ifError, NoCopy, ServeResult},
		{"a failed check serves the copy", getter, CheckFailed, noEntry, fresh, ServeFallback},
		{"but not one that a Reload has turned down", reloader, CheckFailed, noEntry, tooOld, Retry},
		{"a failed check is an error if there is no loader", peeker, CheckFailed, noEntry, NoCopy, Fail},
		{"a caller loads what a blind load could not find", getter, Undecided, noEntry, NoCopy, Retry},
	} {
		if got := tc.caller.Conclude(tc.ending, tc.result, tc.fallback); got != tc.want {
			t.Errorf("%s: got verdict %d", tc.name, got)
		}
	}
}
