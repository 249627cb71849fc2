package redisstore

// Work that takes several round trips, and so cannot go through the pipe.

import (
	"bufio"
	"context"
	"io"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/internal/coord/patience"
	"github.com/herdless/herdless/internal/support/handshake"
)

// maxDetached bounds the goroutines that detached calls leave on a frozen server.
const maxDetached = 8

// detachedCall runs work on a goroutine of its own, and returns when the context
// ends or the server falls silent, even if the work does not. Each round trip
// of the work is a sign of life, as are those that watched reports.
func detachedCall[T any](ctx context.Context, s *Store, watched patience.Watched, work func(context.Context) (T, error)) (T, error) {
	var (
		zero, result T
		err          error
	)
	waiting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	p, done := &progress{Context: waiting, began: time.Now()}, make(chan struct{})
	go func() {
		defer close(done)
		select {
		case s.detached <- struct{}{}:
			defer func() { <-s.detached }()
			result, err = work(p)
		case <-waiting.Done():
			err = waiting.Err()
		}
	}()
	if err := patience.Wait(ctx, done, detachedWork{p, watched}); err != nil {
		return zero, err
	}
	return result, err
}

// detachedWork implements [patience.Watched]. Its server may be nil.
type detachedWork struct {
	progress *progress
	server   patience.Watched
}

func (w detachedWork) Heard() time.Time {
	heard := w.progress.excuse(w.progress.began)
	if w.server == nil {
		return heard
	}
	return later(heard, w.server.Heard())
}

func (w detachedWork) Probe(quietSince time.Time) {
	if w.server != nil {
		w.server.Probe(quietSince)
	}
}

// learnSlots has a Cluster client load its slots. From then on it answers
// MasterForKey from memory, and reloads in the background.
func (s *Store) learnSlots(ctx context.Context) error {
	probing, stop := context.WithCancel(ctx)
	defer stop()
	seeds := &seeds{ctx: probing, store: s, began: time.Now()}
	_, err := detachedCall(ctx, s, seeds, func(ctx context.Context) (*redis.Client, error) {
		return s.cluster.MasterForKey(ctx, s.prefix)
	})
	if err == nil {
		s.knowsSlots.Store(true)
	}
	return err
}

// seeds watches the addresses that a Cluster client was given. Until that knows
// the slots, it shows neither its connections nor which address it is trying.
type seeds struct {
	ctx        context.Context
	store      *Store
	began      time.Time
	handshakes handshake.Log
}

// Heard implements [patience.Watched].
func (s *seeds) Heard() time.Time {
	quietest := time.Now()
	for _, addr := range s.store.cluster.Options().Addrs {
		if heard := s.store.pipe.vitals.of(addr).replies[reads].Heard(); heard.Before(quietest) {
			quietest = heard
		}
	}
	return later(quietest, s.handshakes.Excuse(s.began))
}

// Probe implements [patience.Watched]. One caller at a time has each seed asked
// again and again, for as long as that caller waits.
func (s *seeds) Probe(time.Time) {
	for _, addr := range s.store.cluster.Options().Addrs {
		if v := s.store.pipe.vitals.of(addr); v.greeting.CompareAndSwap(false, true) {
			go s.greet(addr, v)
		}
	}
}

// greet sends PINGs. It gives no password, as a refusal shows life too.
func (s *seeds) greet(addr string, v *vitals) {
	defer v.greeting.Store(false)
	o := s.store.cluster.Options()
	dial := o.Dialer
	if dial == nil {
		dial = redis.NewDialer(&redis.Options{TLSConfig: o.TLSConfig})
	}
	conn, err := s.handshakes.Dial(s.ctx, dial, "tcp", addr)
	if err != nil {
		return
	}
	context.AfterFunc(s.ctx, func() { _ = conn.Close() })
	lines := bufio.NewReader(conn)
	for {
		if _, err := io.WriteString(conn, "*1\r\n$4\r\nping\r\n"); err != nil {
			return
		}
		if _, err := lines.ReadSlice('\n'); err != nil {
			return
		}
		v.replies[reads].Beat()
		time.Sleep(patience.ProbeAfter(patience.Of(s.ctx).Silence) / 2)
	}
}
