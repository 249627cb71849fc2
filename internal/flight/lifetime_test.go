package flight

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

const sec = time.Second

func TestStages(t *testing.T) {
	for _, tc := range []struct {
		swr, sie, now time.Duration
		want          Stage
	}{
		{0, 0, 10*sec - 1, Fresh},
		{0, 0, 10 * sec, Expired},
		{5 * sec, 20 * sec, 10 * sec, StaleWhileRevalidate},
		{5 * sec, 20 * sec, 15 * sec, StaleIfError},
		{5 * sec, 20 * sec, 30*sec - 1, StaleIfError},
		{5 * sec, 20 * sec, 30 * sec, Expired},
		{20 * sec, 5 * sec, 29 * sec, StaleWhileRevalidate},
		{20 * sec, 5 * sec, 30 * sec, Expired},
	} {
		if got := StageAfter(tc.now-10*sec, tc.swr, tc.sie); got != tc.want {
			t.Errorf("%+v: got stage %d", tc, got)
		}
	}
}

func TestXFetchDrawIsExponential(t *testing.T) {
	const draws, delta = 100_000, 100 * time.Millisecond
	rng := rand.New(rand.NewPCG(1, 2))
	times := Times{Expires: time.Minute, Delta: delta}
	for _, beta := range []float64{0.5, 1, 2} {
		for _, remaining := range []time.Duration{delta / 10, delta, 3 * delta, 30 * delta} {
			hits := 0.0
			for range draws {
				if times.RefreshesEarly(times.Expires-remaining, beta, 1-rng.Float64()) {
					hits++
				}
			}
			p := math.Exp(-float64(remaining) / (float64(delta) * beta))
			if sigma := math.Sqrt(p * (1 - p) / draws); math.Abs(hits/draws-p) > 4*sigma+1e-6 {
				t.Errorf("β %v, %v left: %.5f of draws refresh, want %.5f", beta, remaining, hits/draws, p)
			}
		}
	}
}

func TestRefreshTimes(t *testing.T) {
	for _, tc := range []struct{ delta, lead, early, ahead time.Duration }{
		{0, 0, 100 * sec, 95 * sec},
		{sec, 0, 80 * sec, 93 * sec},
		{sec, 30 * sec, 80 * sec, 70 * sec},
		{sec, 99 * sec, 80 * sec, 10 * sec},
		{sec, 500 * sec, 80 * sec, 93 * sec},
		{10 * sec, 0, 50 * sec, 75 * sec},
		{60 * sec, 0, 60 * sec, 25 * sec},
		{200 * sec, 30 * sec, 100 * sec, 100 * sec},
	} {
		times := Times{Expires: 100 * sec, Delta: tc.delta}
		if early, ahead := times.EarlyWindow(1), times.RefreshAheadAt(tc.lead, 0); early != tc.early || ahead != tc.ahead {
			t.Errorf("%+v: got early %v, ahead %v", tc, early, ahead)
		}
	}
	times := Times{Expires: 100 * sec, Delta: sec}
	if times.RefreshAheadAt(0, 1e6) >= times.RefreshAheadAt(0, 2) {
		t.Error("a key with more readers is not refreshed sooner")
	}
}
