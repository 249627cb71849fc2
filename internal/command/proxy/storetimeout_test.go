package proxy_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/testserver"
)

func TestARequestWaitsOutTheStoreTimeoutAndThenGoesOn(t *testing.T) {
	t.Parallel()
	const timeout = 1500 * time.Millisecond // six times the default
	redis := testserver.Redis(t)
	origin := newOrigin(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") })
	p := start(t, origin, "--store", redis.URL(), "--store-timeout", timeout.String())
	redis.Freeze()

	began := time.Now()
	r := do(t, "GET", p.URL()+"/page")
	if took := time.Since(began); r.body != "ok" || took < timeout*9/10 {
		t.Errorf("got %d %q after %v, want the origin's answer after %v", r.status, r.body, took, timeout)
	}
}
