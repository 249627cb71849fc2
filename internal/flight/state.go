package flight

// State is where a flight is on its way to an answer.
type State uint8

// The states.
const (
	New        State = iota
	Reading          // the store, for the key's record
	Waiting          // for another holder's load, or after a refused lease
	Queued           // for a slot, or for other flights to share one with
	Rechecking       // the store, while it keeps its place in the queue
	Acquiring        // the lease, if it needs one; it has a slot
	Loading          // the loader is running
	Committing       // the result, under the lease; its slot is free again
	Writing          // the value of a Set
	Ended
	states
)

var stateNames = [states]string{
	"New", "Reading", "Waiting", "Queued", "Rechecking", "Acquiring", "Loading", "Committing", "Writing", "Ended",
}

func (s State) String() string { return stateNames[s] }

// InQueue reports whether a flight in this state is waiting for a slot.
func (s State) InQueue() bool { return s == Queued || s == Rechecking }

// AtOrigin reports whether a flight in this state is loading, or has a slot to.
func (s State) AtOrigin() bool { return s == Acquiring || s == Loading }

// hasSlot reports whether a flight in this state has a slot or a place in the queue.
func (s State) hasSlot() bool { return s.InQueue() || s.AtOrigin() }

// Ending is the way in which a flight ended.
type Ending uint8

// The endings.
const (
	// With an entry, which may be an absence.
	Found     Ending = iota + 1 // the store had it at the first read
	Delivered                   // it came to the store while the flight waited
	Loaded                      // by this flight
	Filtered                    // the filter knows that the key does not exist

	// With an error.
	Failed          // this flight's load
	FailedElsewhere // the store has the note of a failed load
	BackingOff      // after a failure that only this instance knows of
	Abandoned       // this flight's load, through no fault of the origin
	StoreDown       // and OnStoreDown allows no load
	WaitTimedOut    // MaxWait ran out behind a holder, and OnWaitTimeout allows no load
	Overloaded      // the queue was full
	QueueTimedOut   // MaxWait ran out in the queue
	Closed          // the cache
	Crashed         // the user's code, outside the loader, panicked or called Goexit

	// With a stale value in place of FallbackLoad.
	StaleForStoreDown
	StaleForWaitTimeout

	// With no answer of its own, so that a caller who needs one tries again.
	Checked     // it has read the store, as it was meant to
	CheckFailed // it could not
	Undecided   // a load with no caller's values found nothing
	Unwanted    // its callers have left
	Merged      // another flight of its key is in the queue, for its callers to join
	Written     // it was a Set
	endings
)

var endingNames = [endings]string{
	"", "Found", "Delivered", "Loaded", "Filtered",
	"Failed", "FailedElsewhere", "BackingOff", "Abandoned", "StoreDown", "WaitTimedOut", "Overloaded", "QueueTimedOut",
	"Closed", "Crashed", "StaleForStoreDown", "StaleForWaitTimeout",
	"Checked", "CheckFailed", "Undecided", "Unwanted", "Merged", "Written",
}

func (e Ending) String() string { return endingNames[e] }

// OfLoad reports whether a load, here or on another instance, caused the ending.
func (e Ending) OfLoad() bool {
	return e == Delivered || e == Loaded || e == Failed || e == FailedElsewhere || e == BackingOff || e == Abandoned
}

// Purpose is what a flight is for.
type Purpose uint8

// The purposes. A key has at most one open flight to load it, and one to check it.
const (
	ToLoad   Purpose = iota // get a value by whatever it takes
	ToCheck                 // only ask the store what it has
	ToBypass                // run an Unprotected load beside another flight
	ToWrite                 // a Set, which has to hear of invalidations as a load does
)

// Mode says where the result of a flight's load goes.
type Mode uint8

// The modes.
const (
	Leased    Mode = iota // to both tiers, under the lease
	LocalOnly             // to this instance's memory
	Uncached              // to the flight's callers only
)
