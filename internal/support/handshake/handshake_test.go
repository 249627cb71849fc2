package handshake_test

import (
	"context"
	"net"
	"net/http/httptrace"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/internal/support/handshake"
)

const trip = 150 * time.Millisecond

func wantExcused(t *testing.T, log *handshake.Log, since time.Time, want time.Duration) {
	t.Helper()
	if got := log.Excuse(since).Sub(since); got != want {
		t.Errorf("%v is excused, want %v", got, want)
	}
}

func TestOnlyAnsweredStepsAreExcused(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		log, began := new(handshake.Log), time.Now()
		h := log.Begin()
		time.Sleep(trip)
		wantExcused(t, log, began, 0)
		h.Answered()
		time.Sleep(trip)
		wantExcused(t, log, began, trip)
		h.Answered()
		time.Sleep(time.Hour)
		wantExcused(t, log, began, 2*trip)
		wantExcused(t, log, began.Add(trip), trip)
		wantExcused(t, log, began.Add(3*trip), 0)
	})
}

func TestHandshakesDoNotAddUp(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		log, began := new(handshake.Log), time.Now()
		for range 1000 {
			h := log.Begin()
			time.Sleep(trip)
			h.Answered()
		}
		wantExcused(t, log, began, trip)
	})
}

func TestADialIsExcusedOneUnseenRoundTrip(t *testing.T) {
	for name, c := range map[string]struct{ afterConnect, want time.Duration }{
		"plain TCP":                {0, trip},
		"TLS 1.2":                  {2 * trip, 3 * trip},
		"TLS with a frozen server": {time.Hour, 2 * trip},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				log, began := new(handshake.Log), time.Now()
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				_, _ = log.Dial(ctx, func(ctx context.Context, network, addr string) (net.Conn, error) {
					trace := httptrace.ContextClientTrace(ctx)
					trace.ConnectStart(network, addr)
					time.Sleep(trip)
					trace.ConnectDone(network, addr, nil)
					wantExcused(t, log, began, trip)
					time.Sleep(c.afterConnect)
					return nil, ctx.Err()
				}, "tcp", "server")
				time.Sleep(time.Hour)
				wantExcused(t, log, began, c.want)
			})
		})
	}
}
