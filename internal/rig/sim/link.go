package sim

// The network's bandwidth, a store that freezes, and its signs of life.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/herdless/herdless/internal/coord/patience"
	"github.com/herdless/herdless/store"
)

// packetSize is in bytes. A call that carries less takes no bandwidth.
const packetSize = 1000

// traffic is a kind of store call.
type traffic int

const (
	reads traffic = iota
	writes
)

// exchange is one call of the store. Of its span, only the times are set.
type exchange struct {
	span
	kind           traffic
	records        []string // that it reads
	sent, received []store.Value
	dated          bool // the reply shows the store's clock
	hurried        bool // it has a deadline of its own

	fault    fault
	transfer time.Duration // the part of its length that the values took
	err      error
}

func (x *exchange) showsClock() bool { return x.dated && x.err == nil }

// outage is a time in which the store shows no life. Of its span, only the times are set.
type outage struct {
	span
	on         *instance // nil for the whole fleet
	writesOnly bool
}

func (o outage) stops(in *instance, kind traffic) bool {
	return (o.on == nil || o.on == in) && (kind == writes || !o.writesOnly)
}

// noteOutage records an outage that begins now.
func (h *history) noteOutage(o outage, d time.Duration, format string, args ...any) {
	h.note(o.on, func(m moment) {
		o.span = span{m, moment{at: m.at + d}}
		h.outages = append(h.outages, o)
	}, format, args...)
}

// freeze has the store hold back its calls, or only its writes, for a while.
func (f *fleet) freeze(d time.Duration, writesOnly bool) {
	f.noteOutage(outage{writesOnly: writesOnly}, d, "store freezes for %v; writes only: %v", d, writesOnly)
}

// frozenFor returns how much longer the store holds back a kind of call.
func (f *fleet) frozenFor(kind traffic) (d time.Duration) {
	f.locked(func() {
		for _, o := range f.outages {
			if o.stops(nil, kind) {
				d = max(d, o.end.at-f.now())
			}
		}
	})
	return d
}

// transmit takes values one way. The whole fleet shares one link, on which
// transfers take turns a packet at a time.
func (w *wire) transmit(ctx context.Context, x *exchange, values []store.Value, latency time.Duration) error {
	if err := w.travel(ctx, latency); err != nil || w.PacketTime == 0 {
		return err
	}
	size := 0
	for _, v := range values {
		size += len(v.Data)
	}
	began := w.now()
	defer func() { x.transfer += w.now() - began }()
	for range size / packetSize {
		var wait time.Duration
		w.locked(func() {
			w.linkFree = max(w.linkFree, w.now()) + w.PacketTime
			wait = w.linkFree - w.now()
		})
		if err := w.travel(ctx, wait); err != nil {
			return err
		}
		w.beat(x.kind)
	}
	return nil
}

// beat notes a sign of life, if one can get through.
func (w *wire) beat(kind traffic) {
	if w.cuts.Load() == 0 && w.backend.restarting.Load() == 0 && w.frozenFor(kind) == 0 {
		w.pulses[kind].Beat()
	}
}

// heedSilence returns a context that ends when the store has been silent for as
// long as ctx allows.
func (w *wire) heedSilence(ctx context.Context, kind traffic) (_ context.Context, stop func()) {
	if patience.Of(ctx) == nil || w.sabotage == noSilence {
		return ctx, func() {}
	}
	watched, cancel := context.WithCancelCause(ctx)
	done, over := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(over)
		if err := patience.Wait(ctx, done, watch{w, kind}); errors.Is(err, patience.ErrSilent) {
			cancel(err)
		}
	}()
	return watched, func() {
		close(done)
		<-over
		cancel(nil)
	}
}

// watch is a call as a patience.Watched.
type watch struct {
	*wire
	kind traffic
}

func (w watch) Heard() time.Time { return w.pulses[w.kind].Heard() }

func (w watch) Probe(time.Time) { w.later(2*w.Latency, func() { w.beat(w.kind) }) }

// outageIn reports whether the store showed no life at some time during a call.
func (in *instance) outageIn(x *exchange) bool {
	return slices.ContainsFunc(in.outages, func(o outage) bool { return o.stops(in, x.kind) && o.touches(x.begin.at, x.end.at) })
}
