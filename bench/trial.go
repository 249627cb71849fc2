package main

// How one cell of the avalanche table is played and measured.

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/testserver"
)

const (
	largePrefix = "large:" // such keys have the trial's large value

	// A read is slow if it takes this much longer than a load.
	slack = 250 * time.Millisecond

	setupTimeout = time.Minute
)

var datacenter = testserver.Network{Delay: 500 * time.Microsecond, Bandwidth: testserver.Gigabit}

// trial is some traffic, and a fault that begins with it.
type trial struct {
	name      string
	instances int
	largeSize int      // in bytes
	held      []string // keys that the fleet has cached beforehand

	loadTime    time.Duration
	connections int // of the origin; zero is no limit

	reads    []plannedRead // in order
	keys     int           // that may need a load
	patience time.Duration // of each read

	fault     func(context.Context, *stage) // may be nil; the context ends with the last read
	faultEnds time.Duration                 // recovery counts from here

	target string
	met    func(damage) bool
}

type plannedRead struct {
	due      time.Duration
	instance int
	key      string
}

// damage is what the origin and the callers went through in a trial.
type damage struct {
	loads, peak, failed int
	troubleEnded        time.Duration // when the last slow or failed read returned
	troubledToTheEnd    bool          // such a read was among the last tenth sent
}

// stage is one peer's fleet, with a Redis of its own behind a relay.
type stage struct {
	server    *testserver.Server
	wire      *testserver.Proxy
	origin    *meteredOrigin
	instances []instance
}

// newStage returns a fleet that is connected and holds the trial's keys. Only
// then does the relay slow down.
func newStage(tb testing.TB, t trial, p lockingPeer) *stage {
	s := &stage{server: testserver.Redis(tb), origin: newMeteredOrigin(t)}
	s.wire = testserver.NewProxy(tb, s.server)
	ctx, cancel := context.WithTimeout(context.Background(), setupTimeout)
	defer cancel()
	goroutines := 64
	if t.largeSize > 0 {
		goroutines = 2 // more would be a trial of its own
	}
	for i := range t.instances {
		in := p.open(tb, s.wire.Addr, s.origin.load)
		s.instances = append(s.instances, in)
		keys := keyRange(warmPrefix+rand.Text(), 4)
		if i == 0 || p.keepsCopies {
			keys = append(keys, t.held...)
		}
		check(tb, readAll(func(_ context.Context, keys []string) error { return s.read(ctx, i, keys...) }, keys, goroutines))
	}
	s.wire.SetNetwork(datacenter)
	s.origin.begin()
	return s
}

func (s *stage) read(ctx context.Context, instance int, keys ...string) error {
	for _, key := range keys {
		got, err := s.instances[instance].get(ctx, key)
		if err != nil {
			return err
		}
		if got != s.origin.valueOf(key) {
			return errors.New("a read returned the wrong value")
		}
	}
	return nil
}

// play lasts no longer than the traffic and the patience of its last read.
func (t trial) play(tb testing.TB, p lockingPeer) damage {
	s := newStage(tb, t, p)
	// go-redis finishes a call whatever its context says, unless the connection breaks.
	defer time.AfterFunc(t.length()+t.patience, s.wire.Cut).Stop()

	traffic, over := context.WithCancel(context.Background())
	result := make(chan damage, 1)
	go func() {
		defer over()
		result <- t.send(s)
	}()
	if t.fault != nil {
		t.fault(traffic, s)
	}
	d := <-result
	d.loads, d.peak = s.origin.counts()
	return d
}

func (t trial) length() time.Duration { return t.reads[len(t.reads)-1].due }

// send makes each read when it is due, whatever became of the earlier ones, so
// a cache that stalls its callers gets no less traffic.
func (t trial) send(s *stage) (d damage) {
	var mu sync.Mutex // guards d
	var callers sync.WaitGroup
	began := time.Now()
	for _, r := range t.reads {
		due := began.Add(r.due)
		time.Sleep(time.Until(due))
		callers.Go(func() {
			ctx, cancel := context.WithDeadline(context.Background(), due.Add(t.patience))
			defer cancel()
			err := s.read(ctx, r.instance, r.key)
			took := time.Since(due)
			failed := err != nil || took > t.patience
			if !failed && took <= t.loadTime+slack {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			d.troubleEnded = max(d.troubleEnded, r.due+took)
			if failed {
				d.failed++
			}
			// A single burst is over once it is answered.
			if r.due >= t.length()*9/10 && (failed || t.length() > 0) {
				d.troubledToTheEnd = true
			}
		})
	}
	callers.Wait()
	return d
}

// pause reports false if the context ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
