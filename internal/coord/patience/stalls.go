package patience

// Delays that are not the server's silence.

import (
	"runtime"
	"sync/atomic"
	"time"
)

// Late reports whether a goroutine that was due to run at that time has had to
// wait for more than a tenth of the timeout.
func Late(due time.Time, timeout time.Duration) bool {
	runtime.Gosched() // a timer jumps the run queue, so go to the back of it
	return time.Since(due) > timeout/10
}

// Stalls remembers how long this process has lately been kept waiting. A host that
// is short of CPU stops one thread at a time, so a caller can be on time while its
// request, or the reply, is held up beside it. The zero Stalls has seen none.
type Stalls struct{ longest Longest }

// stallMemory is for how many limits on silence a stall counts.
const stallMemory = 5

// Check is [Late], and remembers a stall.
func (s *Stalls) Check(due time.Time, silence time.Duration) bool {
	late := Late(due, silence)
	if late {
		s.longest.Note(min(time.Since(due), silence), time.Now(), stallMemory*silence)
	}
	return late
}

// allowance returns what to add to a limit on silence: a stall for the request and
// one for the reply, but never more than the limit itself.
func (s *Stalls) allowance(silence time.Duration, now time.Time) time.Duration {
	return min(2*s.longest.At(now), silence)
}

// Longest is the longest of some recent delays. The zero Longest has had none.
type Longest struct{ delay atomic.Pointer[delay] }

type delay struct {
	length time.Duration
	until  time.Time
}

// Note has a delay count from now, for as long as memory says, unless a longer one
// does. Of two that are noted together, either may count.
func (l *Longest) Note(length time.Duration, now time.Time, memory time.Duration) {
	if length >= l.At(now) {
		l.delay.Store(&delay{length, now.Add(memory)})
	}
}

// At returns the delay that counts now, or zero.
func (l *Longest) At(now time.Time) time.Duration {
	if d := l.delay.Load(); d != nil && now.Before(d.until) {
		return d.length
	}
	return 0
}

// Until returns when the latest delay stops counting.
func (l *Longest) Until() time.Time {
	if d := l.delay.Load(); d != nil {
		return d.until
	}
	return time.Time{}
}
