package coord

// tripAfter is how many failures in a row open the breaker.
const tripAfter = 3

// traffic is a kind of call. Each has its own run of failures, because a store
// can answer reads while its writes hang.
type traffic uint8

const (
	reads traffic = iota
	writes
)

// reply is how a call of the store ended.
type reply uint8

const (
	answered reply = iota
	refused        // with an error, in time
	silent         // with no answer in time
	slow           // with no answer within MaxStoreWait, from a server that showed life throughout
)

// breaker decides whether the store is worth asking. The zero breaker is closed.
type breaker struct {
	failures [2]int // in a row, for each kind of traffic
	open     bool
}

// after returns the breaker as a call leaves it. Only a probe closes it.
func (b breaker) after(kind traffic, r reply) breaker {
	switch {
	case r == answered, r == slow:
		b.failures[kind] = 0
	case r == refused && kind == writes: // it costs callers nothing, and a full store still has values to read
	default:
		b.failures[kind]++
		b.open = b.open || b.failures[kind] >= tripAfter
	}
	return b
}

// mustProbeWrites reports whether a probe has to try a write as well as a read.
func (b breaker) mustProbeWrites() bool { return b.failures[writes] > 0 }
