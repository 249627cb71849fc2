package store

// Notifier is a Store that tells instances of changes. Without notices,
// waiters poll and local copies are trusted for a shorter time.
type Notifier interface {
	// Subscribe passes the notices of one cache to receive, the subscriber's
	// own among them, until stop is called. It does not wait for the backend.
	//
	// The first notice is Listening or Deaf, as soon as the store knows which.
	// Notices may come late or twice, but a store that may have missed one
	// sends Deaf, and Listening when it is sure to hear them again.
	//
	// Calls to receive do not overlap, and none is made after stop returns.
	// It must not block or call the store.
	Subscribe(cache string, receive func(Notice)) (stop func())
}

// Notice reports a change to a record, or to the subscription.
type Notice struct {
	Event Event
	Key   string // set for Ended, Deleted and Expired
	From  string // the instance that made the change
}

// Event is a kind of notice.
type Event uint8

// The kinds of notice.
const (
	Ended     Event = iota + 1 // a lease was ended by Commit or Release
	Deleted                    // by Delete or Seize
	Expired                    // by Expire
	Cleared                    // by the last page of a Clear
	Listening                  // notices arrive from now on; earlier ones may be lost
	Deaf                       // notices are not arriving
)

// Event returns the notice that a step of this kind sends when it is Done, or
// zero if it sends none. Delete and Expire send theirs for a missing record too.
func (op Op) Event() Event {
	switch op {
	case Commit, Release:
		return Ended
	case Delete, Seize:
		return Deleted
	case Expire:
		return Expired
	default:
		return 0
	}
}
