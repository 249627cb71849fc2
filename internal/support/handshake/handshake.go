// Package handshake keeps the time that connecting takes from counting as a
// server's silence.
//
// A step that was answered is excused, but it is no sign of life: a frozen
// server's kernel goes on accepting connections, and a server whose writes hang
// still shakes hands.
package handshake

import (
	"context"
	"net"
	"net/http/httptrace"
	"slices"
	"sync"
	"time"
)

// remembered is more handshakes than a store has under way with one server.
const remembered = 128

// Dialer makes a connection.
type Dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// Log is the latest handshakes with one server. The zero Log is empty.
type Log struct {
	mu     sync.Mutex // guards latest, and the fields of each
	latest []*Handshake
}

// Handshake is the making of one connection.
type Handshake struct {
	log     *Log
	began   time.Time
	excused time.Time // up to when; it may be in the future
}

// Begin notes the start of a handshake.
func (l *Log) Begin() *Handshake {
	h := &Handshake{log: l, began: time.Now()}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.latest) == remembered {
		l.latest = slices.Delete(l.latest, 0, 1)
	}
	l.latest = append(l.latest, h)
	return h
}

// Answered notes the end of a step.
func (h *Handshake) Answered() { h.excuse(0) }

// excuse covers the handshake so far, and for some time to come.
func (h *Handshake) excuse(ahead time.Duration) {
	h.log.mu.Lock()
	defer h.log.mu.Unlock()
	h.excused = time.Now().Add(ahead)
}

// Excuse moves the start of a silence on by the time that one handshake has since
// spent on answered steps. Handshakes do not add up, so a stream of new
// connections cannot hide a silence. l may be nil.
func (l *Log) Excuse(silentSince time.Time) time.Time {
	if l == nil {
		return silentSince
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var longest time.Duration
	silence := time.Since(silentSince)
	for _, h := range l.latest {
		if h.excused.After(silentSince) {
			longest = max(longest, min(h.excused.Sub(silentSince), silence)-max(h.began.Sub(silentSince), 0))
		}
	}
	return silentSince.Add(longest)
}

// Dial logs a dial that is somebody else's code. If that uses a [net.Dialer], its
// lookup and its TCP handshake show. What follows does not, and TLS 1.2 takes two
// round trips, so one of them is excused unseen.
func (l *Log) Dial(ctx context.Context, dial Dialer, network, addr string) (net.Conn, error) {
	h := l.Begin()
	conn, err := dial(Trace(ctx, h.excuse), network, addr)
	if err == nil {
		h.Answered()
	}
	return conn, err
}

// Trace returns a context with which a [net.Dialer] reports each step that
// succeeds, and the round trip to the server if the step shows that.
func Trace(ctx context.Context, answered func(roundTrip time.Duration)) context.Context {
	var started sync.Map // by address, as several may be tried at once
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		DNSDone: func(lookup httptrace.DNSDoneInfo) {
			if lookup.Err == nil {
				answered(0)
			}
		},
		ConnectStart: func(_, addr string) { started.Store(addr, time.Now()) },
		ConnectDone: func(_, addr string, err error) {
			if start, ok := started.Load(addr); ok && err == nil {
				answered(time.Since(start.(time.Time)))
			}
		},
	})
}
