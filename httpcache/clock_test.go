package httpcache

import (
	"net/http"
	"testing"
	"time"
)

// A test cannot step the wall clock, so this one judges what send would record.
func TestAStepOfTheClockDuringARequestAddsNoLifetime(t *testing.T) {
	sent := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for field, offset := range map[string]time.Duration{"Expires": time.Minute, "Last-Modified": -10 * time.Minute} {
		for _, step := range []time.Duration{-time.Hour, 0, time.Hour} {
			now := sent.Add(step)
			f := &fetched{sent: now, received: now, clockStep: step, Response: &http.Response{
				StatusCode: http.StatusOK, Header: http.Header{field: {sent.Add(offset).Format(http.TimeFormat)}},
			}}
			if got := (policy{}).decide(http.Header{}, f).lifetime; got > time.Minute || step == 0 && got != time.Minute {
				t.Errorf("%s gives %v after a step of %v, and a minute without", field, got, step)
			}
		}
	}
}
