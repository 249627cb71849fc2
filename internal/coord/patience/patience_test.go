package patience_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/coord/patience"
	"github.com/herdless/herdless/internal/rig/bubble"
)

const ms = time.Millisecond

// server answers a probe after a round trip, until it freezes.
type server struct {
	patience.Pulse
	trip    time.Duration
	freezes time.Time
}

func (s *server) Probe(time.Time) {
	if time.Now().Add(s.trip).Before(s.freezes) {
		time.AfterFunc(s.trip, s.Beat)
	}
}

func TestWaitMeasuresSilence(t *testing.T) {
	for name, tc := range map[string]struct {
		trip, freezes, answers time.Duration
		want                   error
		took                   time.Duration
	}{
		"a frozen server costs the limit":          {0, 0, time.Hour, patience.ErrSilent, 200 * ms},
		"a distant one may take its time":          {140 * ms, time.Hour, 3 * time.Second, nil, 3 * time.Second},
		"but not past the deadline":                {ms, time.Hour, time.Hour, context.DeadlineExceeded, 5 * time.Second},
		"the limit counts from the last heartbeat": {10 * ms, 130 * ms, time.Hour, patience.ErrSilent, 320 * ms},
	} {
		bubble.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			began, done := time.Now(), make(chan struct{})
			defer time.AfterFunc(tc.answers, func() { close(done) }).Stop()
			err := patience.Wait(&patience.Context{Context: ctx, Silence: 200 * ms}, done, &server{trip: tc.trip, freezes: began.Add(tc.freezes)})
			if took := time.Since(began); !errors.Is(err, tc.want) || took != tc.took {
				t.Errorf("%s: %v after %v", name, err, took)
			}
		})
	}
}

func TestARecentStallLengthensTheLimit(t *testing.T) {
	for name, tc := range map[string]struct{ stall, ago, took time.Duration }{
		"a tenth of the limit is no stall":  {20 * ms, 0, 200 * ms},
		"a stall counts twice":              {30 * ms, 0, 260 * ms},
		"but at most doubles the limit":     {time.Minute, 0, 400 * ms},
		"and is forgotten before very long": {time.Minute, time.Second, 200 * ms},
	} {
		bubble.Test(t, func(t *testing.T) {
			limit := &patience.Context{Context: t.Context(), Silence: 200 * ms, Stalls: new(patience.Stalls)}
			limit.Stalls.Check(time.Now().Add(-tc.stall), limit.Silence)
			time.Sleep(tc.ago)
			began := time.Now()
			err := patience.Wait(limit, nil, &server{})
			if took := time.Since(began); !errors.Is(err, patience.ErrSilent) || took != tc.took {
				t.Errorf("%s: %v after %v", name, err, took)
			}
		})
	}
}

// countingServer counts how often it is looked at.
type countingServer struct {
	server
	looks atomic.Int64
}

func (s *countingServer) Heard() time.Time {
	s.looks.Add(1)
	return s.server.Heard()
}

func TestALineHasOneCallOnWatch(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		const calls, freezes = 1000, 3 * time.Second
		s := &countingServer{server: server{trip: ms, freezes: time.Now().Add(freezes)}}
		var line patience.Line
		var callers sync.WaitGroup
		wait := func(silence, atLeast, atMost time.Duration) {
			callers.Go(func() {
				began := time.Now()
				err := line.Wait(&patience.Context{Context: t.Context(), Silence: silence}, nil, s)
				if took := time.Since(began); !errors.Is(err, patience.ErrSilent) || took < atLeast || took > atMost {
					t.Errorf("with a limit of %v: %v after %v", silence, err, took)
				}
			})
		}
		wait(time.Minute, time.Minute, time.Minute+freezes) // another cache's call holds up none of these
		for range calls {
			wait(200*ms, freezes, freezes+200*ms)
		}
		time.Sleep(freezes + 100*ms)
		wait(200*ms, 200*ms, 200*ms) // a latecomer has its own full limit
		callers.Wait()
		if looks := s.looks.Load(); looks > 2*calls {
			t.Errorf("%d looks for %d calls", looks, calls)
		}
	})
}
