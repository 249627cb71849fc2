package memcachestore_test

import (
	"testing"

	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/storetest"
)

func TestConformanceBehindTwemproxy(t *testing.T) {
	t.Parallel()
	proxy := testserver.Twemproxy(t)
	storetest.Run(t, func(t *testing.T) store.Store { return open(t, proxy.URL()) })
}

func TestInvalidationAndOversizeValueBehindTwemproxy(t *testing.T) {
	t.Parallel()
	proxy := testserver.Twemproxy(t)
	a, b := instance(t, proxy, "a", patience), instance(t, proxy, "b", patience)
	get(t, a, "k")
	must(t, a.Invalidate(t.Context(), "k"))
	if get(t, b, "k") != "b" {
		t.Error("the value outlives its invalidation")
	}
	if got := put(t, open(t, proxy.URL()), "large", "", make([]byte, 2<<20)); got != store.TooLarge {
		t.Errorf("a value over the limit has the status %v, want TooLarge", got)
	}
}
