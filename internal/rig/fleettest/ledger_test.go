package fleettest

// The origin's own record of a crew's loads.

import (
	"errors"
	"slices"
	"sync"
	"time"
)

// ledger counts loads as they arrive, whichever process they come from.
type ledger struct {
	connections chan struct{} // nil if the origin takes any number of loads at once

	mu   sync.Mutex // guards the fields below, and those of every Account
	open int
	seen usage
}

// usage is what the origin has been through.
type usage struct {
	perKey map[string]int
	loads  int           // of keys, so a batch is several
	peak   int           // loader calls at once, running or waiting for a connection
	starts []time.Time   // of loader calls, in order
	busy   time.Duration // the sum of the calls that have ended
}

func (u usage) loadsAKey() float64 { return float64(u.loads) / float64(max(len(u.perKey), 1)) }

// take returns the usage since it was last called.
func (l *ledger) take() usage {
	l.mu.Lock()
	defer l.mu.Unlock()
	u := l.seen
	l.seen = usage{peak: l.open}
	return u
}

// running returns how many loader calls are at the origin now.
func (l *ledger) running() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.open
}

// Account is the ledger as one process reaches it.
type Account struct {
	ledger *ledger
	ends   []func() // for each of the process's loads; each may be called twice
	closed bool
}

// Begin notes a loader call, and returns once it has a connection.
func (a *Account) Begin(keys []string, id *int) error {
	l := a.ledger
	began := time.Now()
	connected, ended := make(chan struct{}), make(chan struct{})
	l.mu.Lock()
	if a.closed {
		l.mu.Unlock()
		return errors.New("the process has gone")
	}
	l.open++
	l.seen.note(keys, l.open)
	*id, a.ends = len(a.ends), append(a.ends, sync.OnceFunc(func() {
		l.open--
		l.seen.busy += time.Since(began)
		close(ended)
	}))
	l.mu.Unlock()

	if l.connections != nil {
		go func() {
			l.connections <- struct{}{}
			close(connected)
			<-ended
			<-l.connections
		}()
		<-connected
	}
	return nil
}

func (u *usage) note(keys []string, open int) {
	if u.perKey == nil {
		u.perKey = map[string]int{}
	}
	for _, key := range keys {
		u.perKey[key]++
	}
	u.loads, u.peak, u.starts = u.loads+len(keys), max(u.peak, open), append(u.starts, time.Now())
}

// End notes that a loader call is over.
func (a *Account) End(id int, _ *struct{}) error {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	a.ends[id]()
	return nil
}

// close ends the loads of a process that has gone.
func (a *Account) close() {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	a.closed = true
	for _, end := range a.ends {
		end()
	}
}

// busiestSecond returns the most loader calls that began within any one second.
func (u usage) busiestSecond() (most int) {
	for i, start := range u.starts {
		end, _ := slices.BinarySearchFunc(u.starts, start.Add(time.Second), time.Time.Compare)
		most = max(most, end-i)
	}
	return most
}
